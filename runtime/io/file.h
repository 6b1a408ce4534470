/* Reading whole files, and handling paths and folders. */
#pragma once

#include "runtime/text.h"

#include <stdio.h>

/* A file's content. Files are mapped, so that the workers of a host share one copy. */
typedef struct {
    const unsigned char *bytes;
    int64_t size;
    bool mapped;
    uint64_t stamp;         /* differs for another file, or once this one changes; 0 for a pipe */
    struct pt_spill *spill; /* where it is a temporary file */
} pt_file;

/* A gzipped file, known by its content, is unpacked. Messages leave naming the file to the caller. */
pt_status pt_file_read(const char *path, pt_file *file);
pt_status pt_file_read_up_to(const char *path, int64_t most_bytes, pt_file *file); /* or refuses it */
void pt_file_close(pt_file *file);

bool pt_file_exists(const char *path);
bool pt_is_folder(const char *path);
bool pt_is_same_file(const char *a, const char *b);
bool pt_path_has_suffix(const char *path, const char *suffix); /* in any letter case */
pt_status pt_folder_create(const char *path);                  /* with its parents; it may exist */
/* Replaces `*absolute` with `path` as seen from `folder`, or from the current folder if that is NULL. */
pt_status pt_path_resolve(const char *folder, const char *path, char **absolute);

/* Makes the names in a folder outlast a power cut. */
pt_status pt_folder_sync(const char *path);
/* Adds its entries' names, in no order. A folder that isn't there has none. */
pt_status pt_folder_list(const char *path, pt_words *names);

/* Returned by value, as a pt_phrase is. It has room for more than the system takes, so a name that is too
 * long fails there. */
typedef struct {
    char text[4096 + 256];
} pt_path;

pt_path pt_path_in(const char *folder, const char *name);
