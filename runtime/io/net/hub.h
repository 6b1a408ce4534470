/* Models on the Hugging Face hub, named hf:OWNER/NAME[@REVISION], in its own clients' cache. */
#pragma once

#include "runtime/base/notice.h"
#include "runtime/io/file.h"

bool pt_hub_is_name(const char *text);                          /* starts with hf: */
bool pt_hub_is_same_model(const char *name, const char *other); /* at any revision */

const char *pt_hub_commit_in(const char *name); /* its revision, if that is a commit; else NULL */

typedef struct {
    const pt_listener *listener;
    bool skips_weights;
    bool needs_tokenizer; /* else a model that is cached but for that will do */
    /* Or NULL. It may refuse the folder when that has only config.json, before the weights are downloaded. */
    pt_status (*check)(void *context, const char *folder);
    void *context;
} pt_hub_request;

/* The commit that a name means now. The cache answers only where the hub doesn't. */
pt_status pt_hub_find_commit(const char *name, const pt_hub_request *request, pt_phrase *commit);
/* Replaces `*folder` with the absolute path of that commit's snapshot, which holds config.json,
 * model.safetensors or an index and its shards, and a language model's tokenizer, chat template and
 * generation_config.json. Of those who share a cache, one asks and downloads. */
pt_status pt_hub_fetch(const char *name, const char *commit, const pt_hub_request *request, char **folder);
