/* Talking to the Hugging Face hub, as the environment tells its own clients to. */
#pragma once

#include "runtime/base/notice.h"
#include "runtime/io/atomic_file.h"
#include "runtime/io/net/hub_cache.h"

typedef struct {
    char *endpoint, *shown_endpoint; /* the latter is for messages */
    const pt_listener *listener;
    char *token; /* or NULL */
    long asking_patience, download_patience;
} pt_hub_client;

/* What the hub says of a file. Both hashes are well formed, if it exists. */
typedef struct {
    bool exists;
    pt_phrase commit, hash;
    int64_t size; /* or 0 */
} pt_hub_file;

const char *pt_hub_offline_variable(void); /* by which the user has asked to stay offline; or NULL */
/* Refuses in that case. */
pt_status pt_hub_client_open(pt_hub_client *client, const pt_hub_model *model, const pt_listener *listener);
void pt_hub_client_close(pt_hub_client *client);

/* Both are about the model's commit, or its revision while that isn't known. */
pt_status pt_hub_ask(const pt_hub_client *client, const pt_hub_model *model, const char *file,
                     pt_hub_file *facts);
/* Fills the atomic file, and checks it against the hash. */
pt_status pt_hub_download(const pt_hub_client *client, const pt_hub_model *model, const char *file,
                          const pt_hub_file *facts, pt_atomic_file *atomic);
