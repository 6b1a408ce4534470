/* Numbers for names: a column's categories, or the classes. It knows which spellings are one name. */
#pragma once

#include "runtime/base/text.h"

/* data.case. Weights of format 1 were trained on names that were compared byte by byte, without NFC. */
typedef enum { PT_FOLD_PLAIN_CASE, PT_IGNORE_CASE, PT_MATCH_CASE, PT_MATCH_BYTES } pt_case_rule;

enum { PT_UNKNOWN_NAME = -1, PT_MAX_NAMES = 1 << 16 };

typedef struct {
    char *text; /* in NFC */
    int number;
    int64_t uses;
} pt_name_spelling;

typedef struct {
    pt_words *names;
    pt_case_rule rule;
    bool grows;
    pt_name_spelling *spellings;
    int spelling_count;
    struct json_t *by_bytes, *by_key; /* to a place in `spellings`, and to a name's number */
    char *composed, *key;             /* of the name that is being looked up */
} pt_lexicon;

/* If it `grows`, new names are added as they come. */
pt_status pt_lexicon_open(pt_lexicon *lexicon, pt_words *names, pt_case_rule rule, bool grows);
/* Refuses a name whose case leaves open whether it is a known one. */
pt_status pt_lexicon_find(pt_lexicon *lexicon, const char *name, int *number);
/* Gives each new name its commonest spelling. */
pt_status pt_lexicon_settle(pt_lexicon *lexicon);
void pt_lexicon_close(pt_lexicon *lexicon);

uint64_t pt_lexicon_stamp(const pt_lexicon *lexicon, uint64_t seed); /* of all that decides its numbers */

/* A new number for each old one. Without numbers, nothing changes. */
typedef struct {
    int *numbers;
    int count;
} pt_renumbering;

/* Sorts names that are numbered as they came. A name with a count of 0 is dropped; `counts` may be NULL, or
 * else is sorted along. Free the new numbers. */
pt_status pt_names_sort(pt_words *names, double *counts, pt_renumbering *renumbering);
