/* Reading what users type, and wording numbers and names for them. */
#pragma once

#include "runtime/base/basics.h"
#include "runtime/base/status.h"

/* A short string returned by value, for use within one expression: `pt_text_bytes(size).text`. */
typedef struct {
    char text[512];
} pt_phrase;

/* A list that owns its strings. */
typedef struct {
    char **items;
    int count;
} pt_words;

typedef struct {
    double *items;
    int count;
} pt_reals;

pt_phrase pt_phrase_of(const char *format, ...) PT_PRINTF(1);
void pt_phrase_append(pt_phrase *phrase, const char *format, ...) PT_PRINTF(2);

pt_phrase pt_text_bytes(int64_t bytes);                     /* "1.5 MiB" */
pt_phrase pt_text_milliseconds(double seconds);             /* "0.123 ms", "1,234 ms" */
pt_phrase pt_text_number(int64_t number);                   /* "60,000" */
pt_phrase pt_text_rate(double rate);                        /* "0.125", "60,000" */
pt_phrase pt_text_counted(int64_t count, const char *noun); /* "1 worker", "4 workers" */

/* Replaces the heap string `*text`, which may be NULL, with a formatted one. */
pt_status pt_text_set(char **text, const char *format, ...) PT_PRINTF(2);
char *pt_text_trim(char *text);

pt_status pt_words_add(pt_words *words, const char *start, size_t length);
pt_status pt_words_append(pt_words *words, const char *text);
/* Adds the trimmed, non-empty pieces of `text` between any of `separators`. */
pt_status pt_words_split(pt_words *words, const char *text, const char *separators);
bool pt_word_is_among(const char *word, const char *words);      /* which spaces part */
bool pt_words_match(const pt_words *patterns, const char *name); /* any of them, as globs */
void pt_words_destroy(pt_words *words);

/* Finds the nearest of many words to a misspelt one: zero it, set `typed`, then offer each. */
typedef struct {
    const char *typed;
    const char *nearest;
    int distance;
} pt_spelling;

void pt_spelling_offer(pt_spelling *spelling, const char *word);
bool pt_spelling_is_close(const pt_spelling *spelling);
pt_phrase pt_spelling_hint(const pt_spelling *spelling); /* "; did you mean 'x'?", or nothing */

/* The numbers that a setting takes. */
typedef struct {
    double lowest, highest;
    bool excludes_lowest, excludes_highest;
} pt_bounds;

pt_status pt_parse_real(const char *text, pt_bounds bounds, double *value);
pt_status pt_parse_integer(const char *text, pt_bounds bounds, int64_t *value);
pt_status pt_parse_size(const char *text, int64_t *bytes);      /* "512MiB", "4 GB" */
pt_status pt_parse_duration(const char *text, double *seconds); /* "3h50m", "90s", Slurm's "1-03:50:00" */
pt_status pt_parse_boolean(const char *text, bool *value);
/* `choices` ends with NULL; letter case doesn't matter. */
pt_status pt_parse_choice(const char *text, const char *const *choices, int *index);
