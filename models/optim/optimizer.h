/* SGD, Adam, AdamW and Muon over this worker's shards of a stage's flat buffers, and the weights' average. */
#pragma once

#include "models/optim/update_table.h"

typedef struct {
    pt_update_rule rule;
    double momentum;
    bool nesterov;
    double betas[2], epsilon;
    double weight_decay;
    double clip_norm; /* 0: none */
    double ema_decay; /* 0: no average is kept */
} pt_optimizer_options;

/* What there is of a parameter. Muon's momentum is its first moment. */
typedef enum {
    PT_WEIGHT_VALUES,
    PT_FIRST_MOMENT,
    PT_SECOND_MOMENT,
    PT_AVERAGE_VALUES,
    PT_STATE_KINDS
} pt_state_kind;

enum {
    PT_TABLE_ALL,        /* for the norm; and without Muon, for the update */
    PT_TABLE_OTHERS,     /* with Muon: those that get AdamW, */
    PT_TABLE_MATRICES,   /* its own, */
    PT_TABLE_DIRECTIONS, /* and their gradients */
    PT_UPDATE_TABLES
};

typedef struct {
    const pt_stage *stage;
    const pt_optimizer_options *options;
    pt_update_table tables[PT_UPDATE_TABLES];
    pt_tensor first_moments, second_moments, average; /* as far as it has them, beside the master weights */
    pt_tensor momentum;                               /* Muon's, which stays on the device */
    pt_tensor state;                                  /* one pt_update_state */

    /* Its owner may lend it these, for a norm that is an exact sum: a row for each optimizer that shares
     * them. */
    pt_tensor digits;
    int own_digits;
} pt_optimizer;

#define PT_FIRST_LOSS_SCALE 65536.0F /* as in PyTorch */

int pt_optimizer_moment_count(const pt_optimizer_options *options); /* for each of most weights */
bool pt_optimizer_keeps(const pt_optimizer_options *options, const pt_parameter *parameter,
                        pt_state_kind kind);

pt_status pt_optimizer_open(pt_optimizer *optimizer, const pt_stage *stage,
                            const pt_optimizer_options *options);
void pt_optimizer_close(pt_optimizer *optimizer);

/* Where it has something of a parameter in fp32, from an element of that one's bucket on. */
float *pt_optimizer_find(const pt_optimizer *optimizer, int node, int parameter, pt_state_kind kind,
                         int64_t element, bool *is_offloaded);

/* On the device; NULL unless the activations are fp16, whose small gradients need it. */
float *pt_optimizer_loss_scale(const pt_optimizer *optimizer);

/* Finds the squared norm of this worker's shards, in doubles on the device. Where they are all that there is,
 * it `begins_step` too; otherwise add the other workers' figures to it, and then begin the step. */
pt_status pt_optimizer_measure(pt_optimizer *optimizer, bool begins_step);
pt_tensor pt_optimizer_squared_norm(const pt_optimizer *optimizer);
pt_status pt_optimizer_begin_step(pt_optimizer *optimizer);

/* Under Muon, this replaces its matrices' gradients with their directions, which are to be orthogonalised
 * where they lie before the update. */
pt_status pt_optimizer_find_directions(pt_optimizer *optimizer);

/* The tables of which an update consists, and the kernel's call for each. */
pt_range pt_optimizer_updated_tables(const pt_optimizer *optimizer);
pt_update pt_optimizer_describe_update(const pt_optimizer *optimizer, int table, pt_range buckets,
                                       double learning_rate);
/* It brings the shards' 16-bit copy up to date too. */
pt_status pt_optimizer_update(pt_optimizer *optimizer, pt_range buckets, double learning_rate);
/* After that, if it keeps an average. That `starts` as the weights themselves. */
pt_status pt_optimizer_average(pt_optimizer *optimizer, pt_range buckets, bool starts);
