/* Writing files that appear whole or not at all: under a temporary name, then synced, then renamed. A file
 * that is replaced keeps its mode and owner. A link is replaced, since its target may be another run's. */
#pragma once

#include "runtime/io/file.h"

typedef struct {
    int64_t bytes;
    uint64_t checksum; /* XXH3, of 64 bits */
} pt_digest;

/* It must stay where it is. Write to `stream`; commit reports any error on the way. */
typedef struct {
    FILE *stream;
    char *path, *temporary_path;
    int descriptor, error;
    struct XXH3_state_s *hash;
    pt_digest digest; /* once it is committed */
} pt_atomic_file;

pt_status pt_atomic_file_open(pt_atomic_file *atomic, const char *path);
pt_status pt_atomic_file_commit(pt_atomic_file *atomic);
void pt_atomic_file_close(pt_atomic_file *atomic); /* discards what wasn't committed */

pt_status pt_file_copy(const char *from, const char *to); /* atomically */
/* For a file that the user has named, which is written through its links. It needn't exist yet. */
pt_path pt_path_behind_links(const char *path);

/* Removes a file, if any. This process's next atomic file of that path takes on its mode and owner. */
pt_status pt_file_retire(const char *path);

/* Whether `name` is what a killed process left of an atomic file for the file `of`. */
bool pt_atomic_file_is_leftover(const char *name, const char *of);
/* PT_FAILED if the file is lost, and PT_REFUSED for an error that may pass, as one of I/O or of rights. */
pt_status pt_digest_of_file(const char *path, pt_digest *digest);
pt_status pt_digest_of_cold_file(const char *path,
                                 pt_digest *digest); /* which it leaves out of the page cache */
