/* The files of a public data set: found on this machine, or else downloaded into the user's cache. */
#pragma once

#include "runtime/base/notice.h"
#include "runtime/io/file.h"

enum { PT_MOST_PUBLISHED_FILES = 6 };

typedef struct {
    const char *name, *checksum; /* SHA-256 */
} pt_published_file;

/* A list that isn't full ends with a NULL. */
typedef struct pt_publication {
    const char *name;
    const char *sources[3];
    const char *folders[2];    /* in which other tools keep it */
    const char *other_remedy;  /* for want of a network, or NULL */
    int64_t most_bytes;        /* of any download */
    pt_published_file archive; /* a .tar.gz of all files; without one, the sources have each as NAME.gz */
    /* Their checksums are of the unpacked content, since distributions pack the same files anew. */
    pt_published_file files[PT_MOST_PUBLISHED_FILES];
    const struct pt_publication *namesake; /* whose files have the same names, or NULL */
} pt_publication;

/* Gives the checked content of one of its files. The caller closes it, also after a failure. */
pt_status pt_publication_read(const pt_publication *publication, int index, const pt_listener *listener,
                              pt_file *file);
