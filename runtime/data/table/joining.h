/* Shards of a table, as one table with the first one's header. */
#pragma once

#include "runtime/data/dataset.h"

pt_status pt_tables_join(const pt_data_options *options, const pt_words *paths, pt_joined_tables *origins,
                         pt_file *joined);

/* Turns the lines that the last error names into those of the shards. Returns `status`. */
pt_status pt_tables_locate(const pt_joined_tables *origins, pt_status status);
