#include "models/optimizer.h"

int pt_optimizer_moment_count(const pt_optimizer_options *options) {
    return options->rule != PT_SGD ? 2 : options->momentum > 0;
}

static pt_status take_moments(const pt_stage *stage, const char *role, pt_tensor *moments) {
    int shards = stage->packing.portion.shard_count;
    if (stage->packing.trainable_count == 0)
        return PT_OK;
    pt_label label = {PT_FOR_OPTIMIZER, "this shard's", role, PT_LASTING,
                      shards > 1 ? NULL : &stage->trained};
    PT_TRY_AT(pt_tensor_zeros(stage->device, PT_F32, PT_SHAPE(stage->packing.trainable_count / shards), label,
                              moments),
              "optimizer state");
    return PT_OK;
}

pt_status pt_optimizer_open(pt_optimizer *optimizer, const pt_stage *stage,
                            const pt_optimizer_options *options) {
    *optimizer = (pt_optimizer){.stage = stage, .options = options};
    if (options->rule == PT_SGD && options->nesterov && options->momentum == 0)
        return PT_REFUSE("train.nesterov needs a train.momentum above 0");
    if (pt_optimizer_moment_count(options) > 0)
        PT_TRY(take_moments(stage, options->rule == PT_SGD ? "momentum" : "first moment",
                            &optimizer->first_moments));
    if (pt_optimizer_moment_count(options) > 1)
        PT_TRY(take_moments(stage, "second moment", &optimizer->second_moments));
    PT_TRY(pt_tensor_zeros(stage->device, PT_U8, PT_SHAPE(sizeof(pt_update_state)),
                           (pt_label){PT_FOR_OPTIMIZER, "step count and scales", .lifetime = PT_LASTING},
                           &optimizer->state));
    float *loss_scale = pt_optimizer_loss_scale(optimizer);
    return loss_scale ? stage->device->kernels->fill(
                            stage->device, &(pt_fill){PT_CONSTANT, PT_FIRST_LOSS_SCALE}, 1, loss_scale)
                      : PT_OK;
}

float *pt_optimizer_loss_scale(const pt_optimizer *optimizer) {
    return optimizer->stage->graph->type == PT_F16 ? &((pt_update_state *)optimizer->state.data)->loss_scale
                                                   : NULL;
}

void pt_optimizer_close(pt_optimizer *optimizer) {
    pt_tensor_release(&optimizer->first_moments);
    pt_tensor_release(&optimizer->second_moments);
    pt_tensor_release(&optimizer->state);
}

double *pt_optimizer_squared_norm(const pt_optimizer *optimizer) {
    return &((pt_update_state *)optimizer->state.data)->squared_norm;
}

pt_status pt_optimizer_measure(pt_optimizer *optimizer) {
    const pt_stage *stage = optimizer->stage;
    pt_device *device = stage->device;
    double *sum = pt_optimizer_squared_norm(optimizer);
    const pt_packing *packing = &stage->packing;
    PT_TRY(device->backend->zero(device, sum, sizeof *sum));
    for (int bucket = 0; bucket < packing->bucket_count; bucket++) {
        int tie = packing->buckets[bucket].tie;
        if (tie < 0 ||
            pt_portion_holds(&packing->portion, tie)) /* a copy of a tied weight would count twice */
            PT_TRY(device->kernels->sum_squares(device, pt_packing_shard(packing, bucket).count,
                                                pt_stage_shard_gradients(stage, bucket), true, sum));
    }
    return PT_OK;
}

pt_status pt_optimizer_begin_step(pt_optimizer *optimizer) {
    pt_device *device = optimizer->stage->device;
    const pt_optimizer_options *options = optimizer->options;
    return device->kernels->begin_update(device, options->clip_norm, options->betas[0], options->betas[1],
                                         optimizer->state.data);
}

static float *slice(const pt_tensor *flat, int64_t first) {
    return flat->data ? (float *)flat->data + first : NULL;
}

pt_status pt_optimizer_update(pt_optimizer *optimizer, int index, double learning_rate) {
    const pt_stage *stage = optimizer->stage;
    const pt_optimizer_options *options = optimizer->options;
    const pt_bucket *bucket = &stage->packing.buckets[index];
    pt_range shard = pt_packing_shard(&stage->packing, index);
    int64_t offset = pt_packing_shard_offset(&stage->packing, index);
    pt_update update = {
        .rule = options->rule,
        .count = shard.count,
        .decayed_count =
            pt_min(pt_max(bucket->elements.first + bucket->decayed_count - shard.first, 0), shard.count),
        .weights = slice(&stage->weights, shard.first),
        .gradients = pt_stage_shard_gradients(stage, index),
        .first_moments = slice(&optimizer->first_moments, offset),
        .second_moments = slice(&optimizer->second_moments, offset),
        .state = optimizer->state.data,
        .learning_rate = (float)learning_rate,
        .weight_decay = (float)options->weight_decay,
        .epsilon = (float)options->epsilon,
        .momentum = (float)options->momentum,
        .nesterov = options->nesterov,
        .first_rate = (float)(1.0 - options->betas[0]),
        .second_rate = (float)(1.0 - options->betas[1]),
    };
    return stage->device->kernels->update(stage->device, &update);
}
