/* Texts to classify, from a table or JSONL. Each is one sample, cut to the model's length and padded. */
#pragma once

#include "runtime/data/dataset.h"

bool pt_passages_recognise(const pt_data_options *options, const char *path, const pt_file *file);
/* Tokenizes one file. The set's rows are the texts, and its inputs their hashes. */
pt_status pt_passages_read(const pt_dataset *dataset, pt_file *file, pt_sample_set *set);
/* Once all of a set's files are read: its labels, or for a prediction, its ids. */
pt_status pt_passages_read_labels(pt_dataset *dataset, pt_sample_set *set);
pt_status pt_passages_choose_shape(pt_dataset *dataset);
void pt_passage_read_tokens(const pt_dataset *dataset, const pt_sample_set *set, int64_t row,
                            int64_t *tokens);
