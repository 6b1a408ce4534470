/* The files that make a folder of weights a model for transformers, or an adapter for PEFT. */
#pragma once

#include "launch/config/options.h"

/* clang-format off */
#define PT_FOR_EACH_TOKENIZER_FILE(X) \
    X("tokenizer.json") X("tokenizer_config.json") X("tokenizer.model") X("vocab.json") X("merges.txt") \
    X("vocab.txt") X("added_tokens.json") X("special_tokens_map.json") X("chat_template.jinja")
/* clang-format on */

/* All of it is borrowed, and may be NULL. */
typedef struct {
    pt_model_documents documents;
    const char *tokenizer_folder; /* to copy from */
    const json_t *chat_template;
} pt_model_files;

pt_status pt_model_files_write(const pt_model_files *files, const char *folder);
bool pt_model_files_has_name(const char *name); /* that it may write */
/* A JSON document, or a string's own text. Without `content` it does nothing. */
pt_status pt_model_files_write_one(const char *folder, const char *name, const json_t *content);
