/* The table of a config's keys. Reading, checking, suggesting and writing all follow from it. */
#pragma once

#include "launch/config/options.h"

typedef enum {
    PT_KEY_INTEGER,  /* int64_t */
    PT_KEY_REAL,     /* double */
    PT_KEY_SIZE,     /* int64_t, of bytes */
    PT_KEY_DURATION, /* double, of seconds */
    PT_KEY_BOOLEAN,  /* bool */
    PT_KEY_CHOICE,   /* an enum */
    PT_KEY_TEXT,     /* char * */
    PT_KEY_PATH,     /* char *: a file to read, made absolute */
    PT_KEY_WORDS,    /* pt_words */
    PT_KEY_REALS,    /* pt_reals */
    PT_KEY_INTEGERS, /* pt_reals of whole numbers */
    PT_KEY_SIZES,    /* pt_reals of bytes */
    PT_KEY_PAIR,     /* double[2] */
    PT_KEY_SHAPE,    /* pt_shape */
} pt_key_kind;

/* What --resume makes of a key's change. Any key of [parallel], [device] and [output] is free. A branch may
 * change what a resume may, and those that say so. */
typedef enum { PT_REFUSES_CHANGE, PT_BRANCHES_ON_CHANGE, PT_NAMES_CHANGE, PT_IGNORES_CHANGE } pt_resume_rule;

typedef struct {
    const char *section, *name;
    pt_key_kind kind;
    size_t offset;        /* in pt_config */
    const char *fallback; /* NULL: the field stays zero */
    pt_bounds bounds;
    const char *const *choices;
    const char *alias, *alias_of;              /* another spelling of one choice */
    bool takes_auto;                           /* which leaves the list empty */
    bool takes_list;                           /* of paths or globs */
    bool names_model;                          /* so it may be hf:OWNER/NAME */
    pt_status (*check)(const pt_words *words); /* or NULL */
    pt_resume_rule on_resume;
} pt_key;

extern const pt_key pt_keys[];
extern const int pt_key_count;
extern const char *const pt_section_names[]; /* in the order of a written config */

/* Refuses an unknown key with the nearest known one. */
pt_status pt_key_find(const char *section, const char *name, const pt_key **key);

/* Parses `text` into the key's field. NULL frees and zeroes the field. */
pt_status pt_key_store(const pt_key *key, pt_config *config, const char *text);

/* False for a key of [model] that the config's preset, or lack of one, doesn't take. */
bool pt_key_suits_model(const pt_key *key, const pt_config *config);
