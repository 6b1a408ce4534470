/* A set whose rows are in several files. Each shard is read as a set of its own, and the whole borrows their
 * elements, as if the files had been joined. */
#pragma once

#include "runtime/data/dataset.h"

#define PT_LARGE_DATA (256 * PT_MIB) /* of an array that is never read whole before the first step */

/* Lists the set's sources and files. `ends` gets each source's last file and 1. What a glob or a folder has
 * of the config's other data is left out. */
pt_status pt_shards_list(const pt_data_options *options, pt_sample_set *set, bool is_test,
                         int ends[PT_MOST_SOURCES]);

/* Each source's text is cut into windows by itself. */
pt_status pt_shards_join_inputs(const pt_data_options *options, pt_sample_set *set, const int *ends);
pt_status pt_shards_join_labels(pt_sample_set *set);

/* The shard in which an element or a record lies, or else the set itself. */
const pt_sample_set *pt_shards_find(const pt_sample_set *set, const void *address);
/* The file with an element of the set's inputs or labels. `*index` becomes its number there. */
const char *pt_shards_locate(const pt_sample_set *set, const pt_array *array, int64_t *index);

/* After a row is read. Now and then, it gives the pages of large files back to the system's cache. */
void pt_shards_note_read(const pt_sample_set *set, int64_t row);
void pt_shards_evict(const pt_sample_set *set);

/* For one who reads a set's records in their order: those that were passed leave this process's memory. */
typedef struct {
    const pt_file *storage;
    int64_t evicted;
} pt_record_pass;

const pt_record *pt_shards_pass_to(const pt_sample_set *set, int64_t row, pt_record_pass *pass);
