/* One model's part of the cache that Hugging Face's clients keep:
 *
 *   models--OWNER--NAME/refs/REVISION           holds a commit's hash
 *                       blobs/HASH              a file's content
 *                       snapshots/COMMIT/FILE   a link to a blob
 *                       .no_exist/COMMIT/FILE   empty: the commit has no such file
 *   .locks/models--OWNER--NAME/HASH.lock        held by whoever writes that blob */
#pragma once

#include "runtime/io/net/cache.h"

/* Its names and hashes become paths, so they are checked before they get here. */
typedef struct {
    pt_phrase name, revision;
    pt_phrase commit; /* empty until it is known */
    pt_path folder, locks;
} pt_hub_model;

pt_path pt_hub_home(void);                   /* it may start with ~/, and hold $VARIABLES */
pt_path pt_hub_expand(const char *text);     /* puts their values in */
bool pt_hub_is_plain_name(const char *text); /* of one file or folder, and the same in an address */

/* `text` is what follows "hf:". It finds the commit if the cache knows it, and writes nothing. */
pt_status pt_hub_model_open(pt_hub_model *model, const char *text);
bool pt_hub_is_pinned(const pt_hub_model *model); /* its revision is a commit */
pt_path pt_hub_snapshot(const pt_hub_model *model);
bool pt_hub_has(const pt_hub_model *model, const char *file);
bool pt_hub_lacks(const pt_hub_model *model, const char *file); /* as the hub has said */

/* Makes the folders, waits for other ptrains, and clears up after killed ones. What follows needs it. */
pt_status pt_hub_lock(const pt_hub_model *model, pt_cache_lock *lock);
void pt_hub_lock_blob(const pt_hub_model *model, const char *hash, pt_cache_lock *lock); /* for any client */
pt_path pt_hub_blob(const pt_hub_model *model, const char *hash);
pt_status pt_hub_link(const pt_hub_model *model, const char *file, const char *hash);
pt_status pt_hub_record_lack(const pt_hub_model *model, const char *file);
pt_status pt_hub_record_commit(const pt_hub_model *model, const pt_cache_lock *lock);
