/* A file of data, once it is unpacked: from gzip, or from Parquet into a table or JSONL. */
#pragma once

#include "runtime/data/dataset.h"

pt_status pt_data_file_read(const pt_data_options *options, const char *path, bool is_of_labels,
                            pt_file *file);
