/* Hashes of all that a run's data hold, and of each row that trains. They may take long, so a thread works
 * them out beside the training. */
#pragma once

#include "runtime/data/dataset.h"

#include <pthread.h>
#include <stdatomic.h>

enum { PT_DATA_ARRAYS = 4 }; /* the training inputs and labels, then the test's */

typedef struct {
    uint64_t stamps[PT_DATA_ARRAYS]; /* of the files' places, sizes and times; 0 where that says nothing */
    uint64_t hashes[PT_DATA_ARRAYS];
    bool is_known;
} pt_content;

/* It must stay where it is. */
typedef struct {
    const pt_dataset *dataset;
    pt_content content;
    bool records_rows;
    pt_row_record rows;
    pthread_t thread;
    bool has_thread;
    atomic_bool has_ended, is_cancelled;
    pt_status status;
    uint64_t path_stamps[PT_DATA_ARRAYS]; /* when the hashes were last known to hold */
} pt_content_reader;

/* The hashes of `earlier`, which may be NULL, are trusted for files that haven't changed. */
void pt_content_begin(pt_content_reader *reader, const pt_dataset *dataset, const pt_content *earlier,
                      bool records_rows);
bool pt_content_await(pt_content_reader *reader, double seconds); /* whether it has ended by then */
/* Waits for `content` and `rows`. What has failed, it tries once more. */
pt_status pt_content_finish(pt_content_reader *reader);
/* Fails if a mapped file has been written to since, so that its hash is another. */
pt_status pt_content_verify(pt_content_reader *reader);
void pt_content_close(pt_content_reader *reader);

pt_status pt_content_hash_row(const pt_dataset *dataset, int64_t row, uint64_t *hash); /* inputs and labels */

/* As pt_content_hash_row, for the window that starts so many tokens later. It mustn't be the last. */
uint64_t pt_content_hash_window(const pt_sample_set *text, int64_t row, int64_t shift);
