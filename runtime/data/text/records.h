/* A JSONL file of records, each a text, a prompt with its completion, or messages. */
#pragma once

#include "runtime/data/dataset.h"

/* Tokenizes the file. The set's rows are the records, and its inputs their hashes. */
pt_status pt_records_read(const pt_dataset *dataset, pt_file *file, pt_sample_set *set);

/* How much of it is trained on, under a context and data.truncate. */
pt_status pt_record_fit(const pt_record *record, int64_t context, bool truncates, int64_t *count);
bool pt_record_learns(const pt_record *record, int64_t count); /* anything in so many of its tokens */
