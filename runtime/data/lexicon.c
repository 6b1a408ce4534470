#include "runtime/data/lexicon.h"

#include "runtime/io/unicode.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static int look_up(const json_t *index, const char *text) {
    const json_t *found = json_object_get(index, text);
    return found ? (int)json_integer_value(found) : PT_UNKNOWN_NAME;
}

static pt_status enter(json_t *index, const char *text, int value) {
    return json_object_set_new_nocheck(index, text, json_integer(value)) == 0 ? PT_OK
                                                                              : PT_FAIL("out of host memory");
}

static pt_status spell_out(pt_lexicon *lexicon, const char *name) {
    PT_TRY(lexicon->rule == PT_MATCH_BYTES ? pt_text_set(&lexicon->composed, "%s", name)
                                           : pt_unicode_normalize(name, false, &lexicon->composed));
    return lexicon->rule >= PT_MATCH_CASE ? pt_text_set(&lexicon->key, "%s", lexicon->composed)
                                          : pt_unicode_normalize(name, true, &lexicon->key);
}

static pt_status add_spelling(pt_lexicon *lexicon, int number) {
    PT_GROW(lexicon->spellings, lexicon->spelling_count);
    pt_name_spelling *spelling = &lexicon->spellings[lexicon->spelling_count++];
    *spelling = (pt_name_spelling){.number = number};
    PT_TRY(pt_text_set(&spelling->text, "%s", lexicon->composed));
    return enter(lexicon->by_bytes, spelling->text, lexicon->spelling_count - 1);
}

pt_status pt_lexicon_open(pt_lexicon *lexicon, pt_words *names, pt_case_rule rule, bool grows) {
    *lexicon = (pt_lexicon){names, rule, grows, .by_bytes = json_object(), .by_key = json_object()};
    for (int number = 0; number < names->count; number++) {
        PT_TRY(spell_out(lexicon, names->items[number]));
        PT_TRY(add_spelling(lexicon, number));
        PT_TRY(enter(lexicon->by_key, lexicon->key, number));
    }
    return PT_OK;
}

/* One program writes True where another writes 1. */
static int find_as_boolean(const pt_lexicon *lexicon) {
    static const char *const twins[] = {"false", "0", "true", "1"};
    for (int i = 0; i < PT_LENGTH(twins) && lexicon->rule < PT_MATCH_CASE && lexicon->names->count <= 2; i++)
        if (strcmp(lexicon->key, twins[i]) == 0)
            return look_up(lexicon->by_key, twins[i ^ 1]);
    return PT_UNKNOWN_NAME;
}

static pt_status number_new_spelling(pt_lexicon *lexicon, int *number) {
    pt_words *names = lexicon->names;
    *number = look_up(lexicon->by_key, lexicon->key);
    if (*number != PT_UNKNOWN_NAME)
        return lexicon->rule != PT_FOLD_PLAIN_CASE || (pt_unicode_has_plain_case(lexicon->composed) &&
                                                       pt_unicode_has_plain_case(names->items[*number]))
                   ? PT_OK
                   : PT_REFUSE("'%.60s' and '%.60s' differ only in their case; set data.case to ignore if "
                               "they are one, or to match if they are two",
                               names->items[*number], lexicon->composed);
    if (!lexicon->grows) {
        *number = find_as_boolean(lexicon);
        return PT_OK;
    }
    if (names->count == PT_MAX_NAMES)
        return PT_REFUSE("it has more than %s different values, which is the limit; if they are ids, list "
                         "the column in data.ignore",
                         pt_text_number(PT_MAX_NAMES).text);
    *number = names->count;
    PT_TRY(enter(lexicon->by_key, lexicon->key, *number));
    return pt_words_append(names, lexicon->composed);
}

static pt_status find_spelling(pt_lexicon *lexicon, const char *name, int *place) {
    PT_TRY(spell_out(lexicon, name));
    *place = look_up(lexicon->by_bytes, lexicon->composed);
    if (*place < 0) {
        int number;
        PT_TRY(number_new_spelling(lexicon, &number));
        PT_TRY(add_spelling(lexicon, number));
        *place = lexicon->spelling_count - 1;
    }
    return enter(lexicon->by_bytes, name, *place);
}

pt_status pt_lexicon_find(pt_lexicon *lexicon, const char *name, int *number) {
    int place = look_up(lexicon->by_bytes, name);
    if (place < 0)
        PT_TRY(find_spelling(lexicon, name, &place));
    lexicon->spellings[place].uses++;
    *number = lexicon->spellings[place].number;
    return PT_OK;
}

/* Of equally common ones the first in sorted order wins, so that the order of the rows doesn't matter. */
pt_status pt_lexicon_settle(pt_lexicon *lexicon) {
    if (!lexicon->grows)
        return PT_OK;
    int64_t *most;
    PT_NEW(most, lexicon->names->count);
    for (pt_name_spelling *next = lexicon->spellings; next < lexicon->spellings + lexicon->spelling_count;
         next++) {
        char **name = &lexicon->names->items[next->number], *other = *name;
        if (next->uses < most[next->number] ||
            (next->uses == most[next->number] && strcmp(next->text, other) > 0))
            continue;
        most[next->number] = next->uses;
        *name = next->text;
        next->text = other;
    }
    free(most);
    return PT_OK;
}

uint64_t pt_lexicon_stamp(const pt_lexicon *lexicon, uint64_t seed) {
    int facts[] = {lexicon->rule, lexicon->grows, lexicon->names ? lexicon->names->count : 0};
    uint64_t stamp = XXH3_64bits_withSeed(facts, sizeof facts, seed);
    for (int i = 0; lexicon->names && i < lexicon->names->count; i++)
        stamp = XXH3_64bits_withSeed(lexicon->names->items[i], strlen(lexicon->names->items[i]), stamp);
    return stamp;
}

void pt_lexicon_close(pt_lexicon *lexicon) {
    for (int i = 0; i < lexicon->spelling_count; i++)
        free(lexicon->spellings[i].text);
    free(lexicon->spellings);
    json_decref(lexicon->by_bytes);
    json_decref(lexicon->by_key);
    free(lexicon->composed);
    free(lexicon->key);
    *lexicon = (pt_lexicon){0};
}

typedef struct {
    char *name;
    int number;
    double count;
} entry;

static int compare_entries(const void *a, const void *b) {
    const entry *left = a, *right = b;
    return (left->count == 0) != (right->count == 0) ? (left->count == 0) - (right->count == 0)
                                                     : strcmp(left->name, right->name);
}

static void renumber(pt_words *names, double *counts, entry *entries, int *new_numbers) {
    int total = names->count;
    for (int i = 0; i < total; i++)
        entries[i] = (entry){names->items[i], i, counts ? counts[i] : 1};
    qsort(entries, (size_t)total, sizeof *entries, compare_entries);
    names->count = 0;
    for (const entry *next = entries; next < entries + total; next++) {
        new_numbers[next->number] = next->count > 0 ? names->count : PT_UNKNOWN_NAME;
        if (counts)
            counts[next - entries] = next->count;
        if (next->count > 0)
            names->items[names->count++] = next->name;
        else
            free(next->name);
    }
}

pt_status pt_names_sort(pt_words *names, double *counts, pt_renumbering *renumbering) {
    entry *entries;
    renumbering->count = names->count;
    PT_NEW(renumbering->numbers, names->count);
    PT_NEW(entries, names->count);
    renumber(names, counts, entries, renumbering->numbers);
    free(entries);
    return PT_OK;
}
