/* Brings all forms of a tokenizer's files into one. */
#pragma once

#include "runtime/io/file.h"

#include <jansson.h>

/* The first, or the next two, or the last; with any of the rest. One that is absent has no bytes. */
typedef struct {
    pt_file tokenizer, vocabulary, merges, added_tokens, settings, special_tokens, chat_template, word_pieces;
} pt_bpe_files;

bool pt_bpe_is_in(const char *folder); /* tokenizer.json, vocab.json and merges.txt, or vocab.txt */
pt_status pt_bpe_files_read(const char *folder, pt_bpe_files *files);
void pt_bpe_files_close(pt_bpe_files *files);
uint64_t pt_bpe_files_hash(const pt_bpe_files *files);
/* Gives the content of a tokenizer.json, whichever form the files have; and that of a tokenizer_config.json,
 * in which each special token and the chat template is a string. */
pt_status pt_bpe_files_parse(const pt_bpe_files *files, json_t **tokenizer, json_t **settings);

#define PT_BPE_END_OF_TEXT "<|endoftext|>"
