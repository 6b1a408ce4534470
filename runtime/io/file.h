/* Reading whole files, and writing files that appear whole or not at all. */
#pragma once

#include "runtime/text.h"

#include <stdio.h>

/* A file's content. Plain files are mapped, so that the workers of a host share one copy. */
typedef struct {
    const unsigned char *bytes;
    int64_t size;
    bool mapped;
} pt_file;

/* A gzipped file, known by its content, is unpacked. Messages leave naming the file to the caller. */
pt_status pt_file_read(const char *path, pt_file *file);
void pt_file_close(pt_file *file);

bool pt_file_exists(const char *path);
bool pt_is_folder(const char *path);
bool pt_is_same_file(const char *a, const char *b);
bool pt_path_has_suffix(const char *path, const char *suffix); /* in any letter case */
pt_status pt_folder_create(const char *path);                  /* with its parents; it may exist */
/* Replaces `*absolute` with `path` as seen from `folder`, or from the current folder if that is NULL. */
pt_status pt_path_resolve(const char *folder, const char *path, char **absolute);

/* A file being written under a temporary name. Write to `stream`; commit reports any error on the way. */
typedef struct {
    FILE *stream;
    char *path, *temporary_path;
} pt_draft;

pt_status pt_draft_open(pt_draft *draft, const char *path);
pt_status pt_draft_commit(pt_draft *draft);
void pt_draft_close(pt_draft *draft); /* discards what wasn't committed */
