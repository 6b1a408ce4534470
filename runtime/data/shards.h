/* A set whose rows are in several files. Each shard is read as a set of its own, and the whole borrows their
 * elements, as if the files had been joined. */
#pragma once

#include "runtime/data/dataset.h"

/* Lists the set's sources and files. `ends` gets each source's last file and 1. What a glob or a folder has
 * of the config's other data is left out. */
pt_status pt_shards_list(const pt_data_options *options, pt_sample_set *set, bool is_test,
                         int ends[PT_MOST_SOURCES]);

/* Each source's text is cut into windows by itself. */
pt_status pt_shards_join_inputs(const pt_data_options *options, pt_sample_set *set, const int *ends);
pt_status pt_shards_join_labels(pt_sample_set *set);

/* The file with an element of the set's inputs or labels. `*index` becomes its number there. */
const char *pt_shards_locate(const pt_sample_set *set, const pt_array *array, int64_t *index);
