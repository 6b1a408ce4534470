/* Keeps a second run out of a folder. An flock may reach only its own host, so the file .lock also names its
 * holder, who counts up in it as a sign of life. A lock whose holder has died is taken over. */
#pragma once

#include "runtime/io/file.h"

#include <pthread.h>

/* It must stay where it is. */
typedef struct {
    char *folder; /* NULL while it is closed */
    int descriptor;
    int64_t launcher;
    pt_phrase holder;            /* the file's first line, once it is ours */
    struct timespec last_change; /* before that: a look at a finished run leaves no trace */
    pthread_t thread;
    bool has_thread;
    int wake[2]; /* a pipe, on which a byte ends the thread */
} pt_folder_lock;

/* A `launcher` other than 0 names one that ends its workers before it starts others, so its holders count as
 * gone. */
pt_status pt_folder_lock_take(pt_folder_lock *lock, const char *folder, int64_t launcher);
/* Fails if the folder of that name is no longer the one that was locked, or another run has taken it over. */
pt_status pt_folder_lock_check(const pt_folder_lock *lock);
bool pt_folder_lock_is_held_by(const char *folder, const pt_phrase *holder); /* as this host sees it */
void pt_folder_lock_release(pt_folder_lock *lock);
