#include "launch/checks/kernels/cases.h"

static const int64_t *choose_matrix(pt_trial *trial) {
    static const int64_t sizes[][2] = {{0, 4}, {1, 1}, {5, 3}, {600, 7}, {21, 132}, {9, 1031}};
    const int64_t *size = CHOOSE(trial, sizes);
    trial->description = pt_phrase_of("%d by %d", (int)size[0], (int)size[1]);
    return size;
}

pt_status pt_check_layer_norm(pt_trial *trial) {
    const int64_t *size = choose_matrix(trial);
    pt_layer_norm norm = {
        .type = pt_trial_choose_type(trial), .rows = size[0], .width = size[1], .epsilon = 1e-3F};
    norm.task = (pt_kernel_task)pt_trial_choose(trial, 3);
    pt_phrase_append(&trial->description, ", task %d", norm.task);
    trial->tolerance = 2e-5;
    int64_t count = size[0] * size[1];
    PT_TRY(pt_trial_take(trial, trial->type, count, 1, 4, &norm.input));
    PT_TRY(pt_take_values(trial, count, 1, &norm.output_gradient));
    PT_TRY(pt_take_values(trial, count, NAN, &norm.result));
    PT_TRY(pt_take_floats(trial, norm.width, 2, &norm.weight));
    PT_TRY(pt_take_floats(trial, norm.width, 1, &norm.bias));
    if (norm.task != PT_FIND_OUTPUT || !trial->misaligned)
        PT_TRY(pt_trial_take(trial, PT_F32, 2 * norm.rows, 1, 2, &norm.statistics));
    norm.weight_gradient.accumulate = trial->misaligned;
    PT_TRY(pt_take_floats(trial, norm.width, trial->misaligned ? 1 : NAN, &norm.weight_gradient.data));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->layer_norm(trial->device, &norm);
}

pt_status pt_check_sum_products(pt_trial *trial) {
    const int64_t *size = choose_matrix(trial);
    pt_type type = pt_trial_choose_type(trial);
    void *a, *b;
    double *sums;
    trial->tolerance = 1e-12; /* a variance is a small difference of such sums */
    PT_TRY(pt_trial_take(trial, trial->type, size[0] * size[1], 99, 101, &a));
    PT_TRY(pt_trial_take(trial, trial->type, size[0] * size[1], 1, 2, &b));
    PT_TRY(pt_trial_take(trial, PT_F64, 2 * size[1], NAN, NAN, &sums));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->sum_products(trial->device, type, size[0], size[1], a, trial->misaligned ? a : b,
                                        sums);
}

enum { MAP_FLOATS = sizeof(pt_channel_map) / sizeof(float) };

pt_status pt_check_batch_norm(pt_trial *trial) {
    pt_batch_norm norm = {
        .channels = pt_choose_count(trial) % 1000, .count = 10, .epsilon = 1e-3F, .share = 0.3};
    norm.task = (pt_kernel_task)pt_trial_choose(trial, 3);
    bool uses_batch = pt_trial_choose(trial, 2) || norm.task == PT_FIND_WEIGHT_GRADIENT;
    pt_phrase_append(&trial->description, ", task %d, from the batch %d", norm.task, uses_batch);
    if (uses_batch) {
        norm.momentum = 0.2F;
        PT_TRY(pt_trial_take(trial, PT_F64, 4 * norm.channels, 3, 5, &norm.sums));
    }
    PT_TRY(pt_take_floats(trial, norm.channels, 2, &norm.weight));
    PT_TRY(pt_take_floats(trial, norm.channels, 1, &norm.bias));
    PT_TRY(pt_take_floats(trial, norm.channels, 1, &norm.running_mean));
    PT_TRY(pt_trial_take(trial, PT_F32, norm.channels, 0.5, 2, &norm.running_variance));
    pt_gradient gradient;
    PT_TRY(pt_take_gradient(trial, 2 * norm.channels, &gradient));
    if (norm.task == PT_FIND_WEIGHT_GRADIENT) {
        norm.weight_gradient = gradient;
        norm.bias_gradient = (pt_gradient){gradient.data + norm.channels, gradient.accumulate};
    }
    PT_TRY(pt_take_floats(trial, MAP_FLOATS * norm.channels, NAN, &norm.maps));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->batch_norm(trial->device, &norm);
}

pt_status pt_check_scale_channels(pt_trial *trial) {
    const int64_t *size = choose_matrix(trial);
    pt_channel_scaling scaling = {.type = pt_trial_choose_type(trial), .rows = size[0], .channels = size[1]};
    int operands = 1 + pt_trial_choose(trial, 3);
    scaling.relu = operands == 1;
    PT_TRY(pt_take_floats(trial, MAP_FLOATS * scaling.channels, 1, &scaling.maps));
    if (operands & 1)
        PT_TRY(pt_take_values(trial, size[0] * size[1], 1, &scaling.input));
    if (operands & 2)
        PT_TRY(pt_take_values(trial, size[0] * size[1], 1, &scaling.gradient));
    PT_TRY(pt_take_result(trial, size[0] * size[1], scaling.gradient ? scaling.gradient : scaling.input,
                          &scaling.result));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->scale_channels(trial->device, &scaling);
}
