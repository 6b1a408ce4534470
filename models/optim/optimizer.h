/* SGD, Adam and AdamW over this worker's shards of a stage's flat buffers. */
#pragma once

#include "models/stage.h"
#include "runtime/device/mirror.h"

typedef struct {
    pt_update_rule rule;
    double momentum;
    bool nesterov;
    double betas[2], epsilon;
    double weight_decay;
    double clip_norm; /* 0: none */
} pt_optimizer_options;

typedef struct {
    const pt_stage *stage;
    const pt_optimizer_options *options;
    pt_tensor first_moments, second_moments; /* as far as the rule has them */
    pt_tensor state;                         /* one pt_update_state */

    pt_mirror segments; /* PT_BUCKET_SEGMENTS for each trained bucket's shard */
    /* Its owner may lend it these, for a norm that is an exact sum: a row for each optimizer that shares
     * them. */
    pt_tensor digits;
    int own_digits;
} pt_optimizer;

#define PT_FIRST_LOSS_SCALE 65536.0F /* as in PyTorch */

int pt_optimizer_moment_count(const pt_optimizer_options *options); /* for each weight */

pt_status pt_optimizer_open(pt_optimizer *optimizer, const pt_stage *stage,
                            const pt_optimizer_options *options);
void pt_optimizer_close(pt_optimizer *optimizer);

/* On the device; NULL unless the activations are fp16, whose small gradients need it. */
float *pt_optimizer_loss_scale(const pt_optimizer *optimizer);

/* Finds the squared norm of this worker's shards, in doubles on the device. Where they are all that there is,
 * it `begins_step` too; otherwise add the other workers' figures to it, and then begin the step. */
pt_status pt_optimizer_measure(pt_optimizer *optimizer, bool begins_step);
pt_tensor pt_optimizer_squared_norm(const pt_optimizer *optimizer);
pt_status pt_optimizer_begin_step(pt_optimizer *optimizer);

pt_update pt_optimizer_describe_update(const pt_optimizer *optimizer, pt_range buckets, double learning_rate);
/* It brings the shards' 16-bit copy up to date too. */
pt_status pt_optimizer_update(pt_optimizer *optimizer, pt_range buckets, double learning_rate);
