/* Models on the Hugging Face hub, named hf:OWNER/NAME or hf:OWNER/NAME@REVISION, in its own clients' cache.
 */
#pragma once

#include "runtime/io/file.h"
#include "runtime/notice.h"

bool pt_hub_is_name(const char *text); /* starts with hf: */
/* Replaces `*folder` with the absolute path of a snapshot that holds config.json, model.safetensors or an
 * index and its shards, and the tokenizer if there is one. What is cached is used, however old. */
pt_status pt_hub_fetch(const char *name, const pt_listener *listener, char **folder);
