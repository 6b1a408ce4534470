/* Which samples make up a batch, and reading any part of one. A batch depends on the seed, the step and the
 * origin alone, so workers agree on it without a word. */
#pragma once

#include "runtime/data/dataset.h"

/* How far a run has come in its data before a step. */
typedef struct {
    int64_t step;
    int64_t drawn; /* samples, from all sources of a mixture */
    int source_count;
    struct {
        uint64_t print;
        int64_t samples, draws; /* the latter through all of its epochs */
    } sources[PT_MOST_SOURCES];
} pt_data_position;

typedef struct {
    const pt_dataset *dataset;
    const pt_samples *samples;
    int64_t batch_size;
    bool shuffle, augments;
    bool is_one_batch; /* and gone after it, so nothing may be read ahead */
    bool drops_last;
    const double *probabilities;    /* of the samples' sources, or NULL to take them as one */
    const pt_data_position *origin; /* from which it goes on, or NULL */
} pt_sampler;

typedef struct {
    const pt_sampler *sampler;
    int64_t step, epoch; /* from 0 */
    pt_range
        places; /* in the epoch's order, where the last batch may be short; or in a mixture's endless one */
    bool ends_epoch;
    pt_permutation order;
    int64_t first_position; /* in their text, where its samples are the tokens that a model goes on from */
} pt_batch;

int64_t pt_sampler_steps_per_epoch(const pt_sampler *sampler);
int64_t pt_sampler_steps_for(const pt_sampler *sampler, int64_t epochs); /* by which so many have ended */
pt_batch pt_sampler_batch(const pt_sampler *sampler, int64_t step);

/* Its prints are those of the origin. */
pt_data_position pt_sampler_position(const pt_sampler *sampler, int64_t step);

/* The row of the data's arrays that stands at `index` in the batch. */
int64_t pt_batch_row(const pt_batch *batch, int64_t index);
/* Tokens and class labels are written as int64_t, and all else as float. */
pt_status pt_batch_read_inputs(const pt_batch *batch, pt_range part, void *inputs);
void pt_batch_read_labels(const pt_batch *batch, pt_range part, void *labels);

/* Of packed samples: for each token, the place at which its document starts. */
void pt_batch_read_starts(const pt_batch *batch, pt_range part, int32_t *starts);
void pt_batch_read_lengths(const pt_batch *batch, pt_range part, int32_t *lengths); /* of padded ones */

/* The labels of a whole batch that count, and their weight: what its loss is divided by. */
typedef struct {
    int64_t count;
    double weight;
} pt_label_totals;

pt_label_totals pt_batch_count_labels(const pt_batch *batch, const double *class_weights);
