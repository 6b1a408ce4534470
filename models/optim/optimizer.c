#include "models/optim/optimizer.h"

int pt_optimizer_moment_count(const pt_optimizer_options *options) {
    return options->rule != PT_SGD ? 2 : options->momentum > 0;
}

static pt_status take_moments(const pt_stage *stage, const char *role, pt_tensor *moments) {
    const pt_portion *portion = &stage->flat.portion;
    if (stage->flat.moment_count == 0)
        return PT_OK;
    pt_label label = {PT_FOR_OPTIMIZER, "this shard's", role, PT_LASTING,
                      portion->shard_count > 1 ? NULL : &stage->trained};
    return PT_AT(pt_tensor_zeros(portion->offloads ? portion->host : stage->device, PT_F32,
                                 PT_SHAPE(stage->flat.moment_count), label, moments),
                 "optimizer state");
}

static pt_weight_array masters_of(const pt_stage *stage) {
    return stage->flat.portion.offloads ? PT_HOST_FLOATS : PT_FLOATS;
}

/* From the number of one of the shard's elements to its index in an array. */
static int64_t shift_to(const pt_flat_params *flat, int index, pt_weight_array array) {
    const pt_bucket *bucket = &flat->buckets[index];
    return bucket->arrays[array].first + pt_flat_params_shard(flat, index).first -
           pt_flat_params_held(flat, index, array).first - bucket->moment_offset;
}

static void describe_bucket(const pt_optimizer *optimizer, int index, pt_update_segment *segments) {
    const pt_stage *stage = optimizer->stage;
    const pt_flat_params *flat = &stage->flat;
    const pt_bucket *bucket = &flat->buckets[index];
    pt_range shard = pt_flat_params_shard(flat, index);
    for (int i = 0; i < PT_BUCKET_SEGMENTS; i++) {
        bool is_replicated = i == PT_REPLICATED_DECAYED || i == PT_REPLICATED_UNDECAYED;
        int64_t end = i + 1 < PT_BUCKET_SEGMENTS ? bucket->ends[i] : bucket->count;
        segments[i] = (pt_update_segment){
            .end = bucket->moment_offset + pt_range_overlap(shard, (pt_range){0, end}).count,
            .weight_shift = shift_to(flat, index, masters_of(stage)),
            .gradient_shift = pt_stage_shard_gradients(stage, index) - (float *)stage->gradients.data -
                              bucket->moment_offset,
            .weight_decay = i <= PT_REPLICATED_DECAYED ? (float)optimizer->options->weight_decay : 0,
            .rate_factor = 1,
            .is_duplicate = pt_flat_params_is_copy(flat, index) || (is_replicated && stage->graph->slice > 0),
            .copy_shift = shift_to(flat, index, PT_SHORTS)};
    }
}

static pt_status list_segments(pt_optimizer *optimizer) {
    pt_device *device = optimizer->stage->device;
    int buckets = optimizer->stage->flat.trained_count;
    if (buckets == 0)
        return PT_OK;
    PT_TRY(pt_mirror_open(&optimizer->segments, device, PT_U8,
                          PT_SHAPE(buckets, PT_BUCKET_SEGMENTS * sizeof(pt_update_segment)),
                          (pt_label){PT_FOR_OPTIMIZER, "segments"}));
    for (int bucket = 0; bucket < buckets && !device->backend->is_meta; bucket++)
        describe_bucket(optimizer, bucket, pt_mirror_host_row(&optimizer->segments, bucket));
    return pt_mirror_copy(&optimizer->segments, device, PT_STREAM_COMPUTE, PT_TO_DEVICE,
                          (pt_range){0, buckets});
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
    PT_TRY(list_segments(optimizer));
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

    if (optimizer->stage)
        pt_mirror_close(&optimizer->segments, optimizer->stage->device);
}

pt_tensor pt_optimizer_squared_norm(const pt_optimizer *optimizer) {
    return optimizer->digits.data
               ? optimizer->digits
               : (pt_tensor){&((pt_update_state *)optimizer->state.data)->squared_norm, PT_SHAPE(1), PT_F64};
}

static pt_segment_table table_of(const pt_optimizer *optimizer, pt_range buckets) {
    const pt_flat_params *flat = &optimizer->stage->flat;
    if (buckets.count == 0)
        return (pt_segment_table){0};
    int last = (int)(buckets.first + buckets.count - 1);
    int64_t first = flat->buckets[buckets.first].moment_offset,
            end = flat->buckets[last].moment_offset + pt_flat_params_shard(flat, last).count;
    return (pt_segment_table){{first, end - first},
                              pt_tensor_rows(&optimizer->segments.tensor, buckets).data};
}

static pt_update_start start_of(const pt_optimizer *optimizer) {
    const pt_optimizer_options *options = optimizer->options;
    return (pt_update_start){options->clip_norm,     options->betas[0],
                             options->betas[1],      optimizer->state.data,
                             optimizer->digits.data, (int)optimizer->digits.shape.size[0]};
}

pt_status pt_optimizer_measure(pt_optimizer *optimizer, bool begins_step) {
    const pt_stage *stage = optimizer->stage;
    pt_squares squares = {
        table_of(optimizer, (pt_range){0, stage->flat.trained_count}), stage->gradients.data,
        (double *)pt_optimizer_squared_norm(optimizer).data + (ptrdiff_t)optimizer->own_digits * PT_DIGITS,
        begins_step ? start_of(optimizer) : (pt_update_start){0}, optimizer->digits.data != NULL};
    return stage->device->kernels->sum_squares(stage->device, &squares);
}

pt_status pt_optimizer_begin_step(pt_optimizer *optimizer) {
    pt_device *device = optimizer->stage->device;
    pt_update_start start = start_of(optimizer);
    return device->kernels->begin_update(device, &start);
}

pt_update pt_optimizer_describe_update(const pt_optimizer *optimizer, pt_range buckets,
                                       double learning_rate) {
    const pt_stage *stage = optimizer->stage;
    const pt_optimizer_options *options = optimizer->options;
    return (pt_update){
        .rule = options->rule,
        .table = table_of(optimizer, buckets),
        .weights = stage->weights[masters_of(stage)].data,
        .gradients = stage->gradients.data,
        .first_moments = optimizer->first_moments.data,
        .second_moments = optimizer->second_moments.data,
        .copy_type = stage->graph->type,
        .copy = stage->weights[PT_SHORTS].data,
        .state = optimizer->state.data,
        .learning_rate = (float)learning_rate,
        .epsilon = (float)options->epsilon,
        .momentum = (float)options->momentum,
        .nesterov = options->nesterov,
        .first_rate = (float)(1.0 - options->betas[0]),
        .second_rate = (float)(1.0 - options->betas[1]),
    };
}

pt_status pt_optimizer_update(pt_optimizer *optimizer, pt_range buckets, double learning_rate) {
    pt_device *device = optimizer->stage->device;
    pt_update update = pt_optimizer_describe_update(optimizer, buckets, learning_rate);
    return device->kernels->update(device, &update);
}
