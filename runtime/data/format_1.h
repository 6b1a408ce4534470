/* Weights and runs of format 1 get their data as they were trained on them: names compared byte by byte,
 * numbers rounded before they are scaled, images without alpha and in 8 bits, and files in a guessed
 * encoding. */
#pragma once

#include "runtime/data/dataset.h"

/* Whether this goes on with a run of format 1, whose files must give the very rows that they gave. */
bool pt_format_1_is_resumed(const pt_dataset *dataset);
/* The encoding that such weights' tables were read in, where that wasn't UTF-8; else NULL. */
const char *pt_format_1_encoding(const pt_dataset *dataset, const pt_file *file);

typedef enum { PT_UNKNOWN_ROWS, PT_SAME_ROWS, PT_OTHER_ROWS } pt_sameness;

/* Whether a table is the one that such weights were trained on, by the mean that they keep of a column. */
pt_sameness pt_format_1_compare_table(const pt_dataset *dataset);
