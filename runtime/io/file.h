/* Reading whole files, and handling paths and folders. */
#pragma once

#include "runtime/base/text.h"

#include <stdio.h>

struct json_t;

/* A file's content. Files are mapped, so that the workers of a host share one copy. */
typedef struct {
    const unsigned char *bytes;
    int64_t size;
    bool mapped;
    uint64_t stamp;         /* differs for another file, or once this one changes; 0 for a pipe */
    struct pt_spill *spill; /* where it is a temporary file, */
    void (*release)(struct pt_spill *spill); /* which this lets go of */
    bool has_known_header;                   /* it is a table that was made from Parquet */
    bool has_descriptor;
    int descriptor;
    int64_t note_bytes; /* after its `size`: see pt_spill_take_notes */
} pt_file;

/* Messages leave naming the file to the caller. */
pt_status pt_file_read(const char *path, pt_file *file);
pt_status pt_file_read_up_to(const char *path, int64_t most_bytes, pt_file *file); /* or refuses it */
pt_status pt_file_read_start(const char *path, int64_t bytes, pt_file *file);      /* nothing of a pipe */
void pt_file_close(pt_file *file);
bool pt_file_holds(const pt_file *file, const void *address);
/* Leaves none of its pages resident. That is faster by a descriptor, which a file keeps while there are
 * plenty. */
void pt_file_read_part(const pt_file *file, int64_t offset, int64_t bytes, void *to);
void pt_file_evict(const pt_file *file); /* from this process's memory. It may be read again. */
/* For one who reads it once through, and has come so far: what was read leaves this process's memory. */
void pt_file_pass(const pt_file *file, const void *place, int64_t *evicted);
bool pt_file_has_byte(const pt_file *file, char byte); /* in such a pass */

/* `*document` is NULL where there is no such file. */
pt_status pt_file_read_json(const char *path, struct json_t **document);

typedef enum { PT_ABSENT, PT_FILE, PT_FOLDER } pt_path_kind;

/* Refuses where the file system gives an error in place of an answer. */
pt_status pt_path_look(const char *path, pt_path_kind *kind);
/* After such an error these take the path for a file, and two for the same, so that reading it decides and
 * nothing replaces it. */
bool pt_file_exists(const char *path);
bool pt_is_folder(const char *path);
bool pt_is_same_file(const char *a, const char *b);
bool pt_path_has_suffix(const char *path, const char *suffix); /* in any letter case */
pt_status pt_folder_create(const char *path);                  /* with its parents; it may exist */
/* Replaces `*absolute` with `path` as seen from `folder`, or from the current folder if that is NULL. */
pt_status pt_path_resolve(const char *folder, const char *path, char **absolute);

/* As rename(2). On NFS that fails if its request is sent again, though it was done. */
int pt_rename(const char *from, const char *to);
int pt_write_all(int descriptor, const char *bytes, size_t size); /* returns an errno, or 0 */
/* Opens /dev/null on those of the descriptors 0 to 2 that are closed, so that no file takes their place. */
void pt_descriptors_fill_standard(void);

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

uint64_t pt_path_stamp(const char *path, int64_t *bytes); /* as in a pt_file; 0 if it is unknown */
