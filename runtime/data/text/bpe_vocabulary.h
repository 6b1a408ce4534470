/* What a tokenizer's files say. */
#pragma once

#include "runtime/io/file.h"

/* Either the first, or the next two with any of the rest. One that is absent has no bytes. */
typedef struct {
    pt_file tokenizer, vocabulary, merges, added_tokens, settings;
} pt_bpe_files;

typedef struct {
    char *bytes; /* NULL where no token has the id */
    int size;
} pt_bpe_token;

typedef struct {
    int32_t left, right, merged;
} pt_bpe_merge;

/* Is found in the text before that is cut into words. */
typedef struct {
    char *text;
    int32_t id;
    bool is_late; /* "normalized": looked for only between the others */
    bool strips_left, strips_right;
} pt_bpe_added_token;

typedef struct {
    pt_bpe_token *tokens;      /* by id */
    pt_bpe_merge *merges;      /* the earlier go first */
    pt_bpe_added_token *added; /* in the order of their texts */
    int32_t size, merge_count, added_count;
    int32_t byte_ids[256], end_of_text; /* or -1 */
    bool adds_prefix_space;
} pt_bpe_vocabulary;

pt_status pt_bpe_files_read(const char *folder, pt_bpe_files *files);
void pt_bpe_files_close(pt_bpe_files *files);
/* Gives the content of a tokenizer.json of GPT-2's kind, whichever form the files have. */
struct json_t;
pt_status pt_bpe_files_parse(const pt_bpe_files *files, struct json_t **tokenizer);

pt_status pt_bpe_vocabulary_init(pt_bpe_vocabulary *vocabulary, const pt_bpe_files *files);
uint64_t pt_bpe_vocabulary_fingerprint(const pt_bpe_vocabulary *vocabulary);
void pt_bpe_vocabulary_destroy(pt_bpe_vocabulary *vocabulary);

#define PT_BPE_END_OF_TEXT "<|endoftext|>"
