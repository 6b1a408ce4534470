/* Folders of downloads, which many processes fill at once and any of them may die in. */
#pragma once

#include "runtime/io/file.h"

/* The environment's value, unless that is absent or empty. */
const char *pt_variable(const char *variable, const char *fallback);
pt_path pt_cache_folder(const char *name); /* in XDG_CACHE_HOME, or in ~/.cache */

/* A turn at a cache. The system ends it when its process dies. */
typedef struct {
    FILE *file;
    bool is_held;         /* false where the file system has no locks: then everyone goes ahead at once */
    bool follows_failure; /* a holder failed while we waited, and the thread's message is now that one's */
} pt_cache_lock;

void pt_cache_lock_take(pt_cache_lock *lock, const char *path); /* waits for it */
/* Leaves the thread's message for those who wait, so that they needn't each sit through the same timeout. */
void pt_cache_lock_note_failure(pt_cache_lock *lock);
void pt_cache_lock_release(pt_cache_lock *lock);

/* Removes the partial files of killed processes from a folder whose writers all take this lock. */
void pt_cache_sweep(const pt_cache_lock *lock, const char *folder);
/* Writes a file whole or not at all. */
pt_status pt_cache_store(const char *path, const void *bytes, int64_t size);
