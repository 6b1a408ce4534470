/* A model's outputs as a table of answers, in CSV or JSON lines: a row's tags, then classes or values. */
#pragma once

#include "runtime/data/dataset.h"

#include <stdio.h>

typedef struct {
    const pt_dataset *dataset;
    FILE *stream;
    bool is_json;
    pt_words headings;
    int column; /* of the row that is being written */
} pt_answers;

pt_status pt_answers_begin(pt_answers *answers, const pt_dataset *dataset, FILE *stream, bool is_json);
/* Of the first `labels` of a row; a text's last window has fewer than the others. */
pt_status pt_answers_write(pt_answers *answers, int64_t row, const float *outputs, int64_t labels);
void pt_answers_close(pt_answers *answers);
