#include "runtime/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

pt_phrase pt_phrase_of(const char *format, ...) {
    pt_phrase phrase;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(phrase.text, sizeof phrase.text, format, arguments);
    va_end(arguments);
    return phrase;
}

void pt_phrase_append(pt_phrase *phrase, const char *format, ...) {
    size_t used = strlen(phrase->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(phrase->text + used, sizeof phrase->text - used, format, arguments);
    va_end(arguments);
}

pt_phrase pt_text_bytes(int64_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    if (bytes < PT_KIB)
        return pt_phrase_of("%" PRId64 " B", bytes);
    double amount = (double)bytes / 1024;
    int unit = 0;
    for (; amount >= 1024 && unit < PT_LENGTH(units) - 1; unit++)
        amount /= 1024;
    return pt_phrase_of("%.1f %s", amount, units[unit]);
}

pt_phrase pt_text_number(int64_t number) {
    if (number > -1000 && number < 1000)
        return pt_phrase_of("%" PRId64, number);
    return pt_phrase_of("%s,%03d", pt_text_number(number / 1000).text, abs((int)(number % 1000)));
}

pt_phrase pt_text_rate(double rate) {
    return rate >= 100 && rate < 1e18 ? pt_text_number(llround(rate)) : pt_phrase_of("%.3g", rate);
}

pt_phrase pt_text_milliseconds(double seconds) {
    return pt_phrase_of("%s ms", pt_text_rate(1e3 * seconds).text);
}

pt_phrase pt_text_counted(int64_t count, const char *noun) {
    size_t length = strlen(noun);
    bool hisses = noun[length - 1] == 's' || (length > 2 && strcmp(noun + length - 3, "tch") == 0);
    return pt_phrase_of("%s %s%s", pt_text_number(count).text, noun, count == 1 ? "" : hisses ? "es" : "s");
}

pt_status pt_text_set(char **text, const char *format, ...) {
    char *fresh;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&fresh, format, arguments);
    va_end(arguments);
    PT_TRY_ALLOCATION(length >= 0);
    free(*text);
    *text = fresh;
    return PT_OK;
}

char *pt_text_trim(char *text) {
    while (isspace((unsigned char)*text))
        text++;
    for (size_t length = strlen(text); length > 0 && isspace((unsigned char)text[length - 1]); length--)
        text[length - 1] = '\0';
    return text;
}

pt_status pt_words_add(pt_words *words, const char *start, size_t length) {
    PT_GROW(words->items, words->count);
    words->items[words->count] = strndup(start, length);
    PT_TRY_ALLOCATION(words->items[words->count]);
    words->count++;
    return PT_OK;
}

pt_status pt_words_append(pt_words *words, const char *text) {
    return pt_words_add(words, text, strlen(text));
}

pt_status pt_words_split(pt_words *words, const char *text, const char *separators) {
    while (*text) {
        const char *start = text, *end = text + strcspn(text, separators);
        text = *end ? end + 1 : end;
        while (start < end && isspace((unsigned char)*start))
            start++;
        while (start < end && isspace((unsigned char)end[-1]))
            end--;
        if (start < end)
            PT_TRY(pt_words_add(words, start, (size_t)(end - start)));
    }
    return PT_OK;
}

bool pt_word_is_among(const char *word, const char *words) {
    for (size_t length; word && (length = strcspn(words += strspn(words, " "), " ")) > 0; words += length)
        if (strncmp(word, words, length) == 0 && !word[length])
            return true;
    return false;
}

bool pt_words_match(const pt_words *patterns, const char *name) {
    for (int i = 0; i < patterns->count; i++)
        if (fnmatch(patterns->items[i], name, 0) == 0)
            return true;
    return false;
}

void pt_words_destroy(pt_words *words) {
    for (int i = 0; i < words->count; i++)
        free(words->items[i]);
    free(words->items);
    *words = (pt_words){0};
}

/* Insertions, deletions, replacements and swaps of neighbours, ignoring case. */
static int edit_distance(const char *a, const char *b) {
    enum { LONGEST = 48 };
    int rows = (int)strnlen(a, LONGEST), columns = (int)strnlen(b, LONGEST);
    int64_t table[LONGEST + 1][LONGEST + 1] = {{0}};
    for (int i = 0; i <= rows; i++)
        for (int j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                table[i][j] = i + j;
                continue;
            }
            bool differs = strncasecmp(a + i - 1, b + j - 1, 1) != 0;
            table[i][j] = pt_min(pt_min(table[i - 1][j], table[i][j - 1]) + 1, table[i - 1][j - 1] + differs);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                table[i][j] = pt_min(table[i][j], table[i - 2][j - 2] + 1);
        }
    return (int)table[rows][columns];
}

void pt_spelling_offer(pt_spelling *spelling, const char *word) {
    int distance = edit_distance(spelling->typed, word);
    if (!spelling->nearest || distance < spelling->distance) {
        spelling->nearest = word;
        spelling->distance = distance;
    }
}

bool pt_spelling_is_close(const pt_spelling *spelling) {
    return spelling->nearest &&
           2 * (size_t)spelling->distance <=
               (size_t)pt_max((int64_t)strlen(spelling->typed), (int64_t)strlen(spelling->nearest));
}

pt_phrase pt_spelling_hint(const pt_spelling *spelling) {
    return pt_spelling_is_close(spelling) ? pt_phrase_of("; did you mean '%s'?", spelling->nearest)
                                          : (pt_phrase){""};
}

static pt_status check_bounds(const char *text, double value, pt_bounds bounds) {
    if (value < bounds.lowest || (bounds.excludes_lowest && value == bounds.lowest))
        return PT_REFUSE("%s is too small: it must be %s %.16g", text,
                         bounds.excludes_lowest ? "more than" : "at least", bounds.lowest);
    if (value > bounds.highest || (bounds.excludes_highest && value == bounds.highest))
        return PT_REFUSE("%s is too large: it must be %s %.16g", text,
                         bounds.excludes_highest ? "less than" : "at most", bounds.highest);
    return PT_OK;
}

pt_status pt_parse_real(const char *text, pt_bounds bounds, double *value) {
    char *end;
    *value = strtod(text, &end);
    if (end != text && *end == ',')
        return PT_REFUSE("'%s' is not a number: write decimals with a point, and no commas", text);
    if (end == text || *end || !isfinite(*value))
        return PT_REFUSE("'%s' is not a number", text);
    return check_bounds(text, *value, bounds);
}

pt_status pt_parse_integer(const char *text, pt_bounds bounds, int64_t *value) {
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    if (end != text && !*end && errno == 0)
        return check_bounds(text, (double)*value, bounds);
    if (strchr(text, ','))
        return PT_REFUSE("'%s' is not a whole number: write it without commas", text);
    double real; /* 1e4 and 256.0 are whole numbers too */
    PT_TRY(pt_parse_real(text, bounds, &real));
    if (real != floor(real) || fabs(real) > 0x1p53)
        return PT_REFUSE("'%s' is not a whole number that fits 64 bits", text);
    *value = (int64_t)real;
    return PT_OK;
}

pt_status pt_parse_size(const char *text, int64_t *bytes) {
    static const char prefixes[] = "kmgtp";
    char *unit;
    double number = strtod(text, &unit), scale = 1;
    if (unit == text || strspn(text, "+-0123456789.eE") < (size_t)(unit - text))
        return PT_REFUSE("'%s' is not a size, such as 512MiB or 4GB", text);
    unit += strspn(unit, " \t");
    const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;
    const char *rest = prefix ? unit + 1 : unit;
    if (prefix) /* a bare 4G is binary, as Slurm and Docker have it */
        scale = pow(strcasecmp(rest, "b") == 0 ? 1000 : 1024, (double)(prefix - prefixes + 1));
    rest += prefix && tolower((unsigned char)*rest) == 'i';
    if (*rest && strcasecmp(rest, "b") != 0)
        return PT_REFUSE("'%s' has an unknown unit; use B, kB, MB, GB or TB, or KiB, MiB, GiB or TiB", text);
    if (!*unit && number > 0 && number < PT_MIB)
        return PT_REFUSE("'%s' needs a unit, as in %sMiB or %sGiB; write sizes without commas", text, text,
                         text);
    if (!(number * scale >= 1 && number * scale <= 0x1p60))
        return PT_REFUSE("'%s' is out of range: a size is from 1 B to 1024 PiB", text);
    *bytes = llround(number * scale);
    return PT_OK;
}

pt_status pt_parse_boolean(const char *text, bool *value) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1", NULL};
    int index;
    if (pt_parse_choice(text, words, &index) != PT_OK)
        return PT_REFUSE("'%s' is neither true nor false", text);
    *value = index % 2 == 1;
    return PT_OK;
}

pt_status pt_parse_choice(const char *text, const char *const *choices, int *index) {
    pt_spelling spelling = {.typed = text};
    pt_phrase list = {""};
    for (*index = 0; choices[*index]; ++*index) {
        if (strcasecmp(text, choices[*index]) == 0)
            return PT_OK;
        pt_spelling_offer(&spelling, choices[*index]);
        pt_phrase_append(&list, "%s%s", *index > 0 ? ", " : "", choices[*index]);
    }
    return PT_REFUSE("'%s' is not one of %s%s", text, list.text, pt_spelling_hint(&spelling).text);
}

static double seconds_by_units(const char *text) {
    static const char *const units[] = {"d day days", "h hr hour hours", "m min mins minute minutes",
                                        "s sec second seconds"};
    static const double lengths[] = {86400, 3600, 60, 1};
    double seconds = 0, number;
    char unit[9];
    for (int used, next = 0; *text; text += used) {
        if (sscanf(text, "%lf %8[a-zA-Z] %n", &number, unit, &used) != 2 ||
            !(number >= 0)) /* NOLINT(cert-err34-c) */
            return 0;
        for (char *letter = unit; *letter; letter++)
            *letter = (char)tolower((unsigned char)*letter);
        while (next < PT_LENGTH(units) && !pt_word_is_among(unit, units[next]))
            next++;
        if (next == PT_LENGTH(units))
            return 0;
        seconds += number * lengths[next++];
    }
    return seconds;
}

/* A bare number, or one with a single colon, is minutes to Slurm and something else to others. */
pt_status pt_parse_duration(const char *text, double *seconds) {
    int days = 0, hours, minutes, rest, used = 0;
    const char *dash = strchr(text, '-');
    /* NOLINTBEGIN(cert-err34-c): the widths bound them */
    bool is_clock =
        strspn(text, "0123456789:-") == strlen(text) && dash == strrchr(text, '-') &&
        (!dash || (dash > text && sscanf(text, "%4d-%n", &days, &used) == 1 && text + used == dash + 1)) &&
        sscanf(dash ? dash + 1 : text, "%6d:%2d:%2d%n", &hours, &minutes, &rest, &used) == 3 &&
        !(dash ? dash + 1 : text)[used];
    /* NOLINTEND(cert-err34-c) */
    *seconds = is_clock ? ((days * 24.0 + hours) * 60 + minutes) * 60 + rest : seconds_by_units(text);
    return *seconds > 0 && isfinite(*seconds)
               ? PT_OK
               : PT_REFUSE("'%s' is not a length of time, such as 3h50m, 90s or 03:50:00", text);
}
