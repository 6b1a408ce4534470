#include "launch/selftest/kernels/cases.h"

static const int64_t *choose_matrix(pt_trial *trial) {
    static const int64_t sizes[][2] = {{0, 4},    {1, 1},     {5, 3},    {600, 7}, {21, 132},
                                       {9, 1031}, {1100, 72}, {11, 768}, {3, 4104}};
    const int64_t *size = CHOOSE(trial, sizes);
    trial->description = pt_phrase_of("%d by %d", (int)size[0], (int)size[1]);
    return size;
}

pt_status pt_check_layer_norm(pt_trial *trial) {
    const int64_t *size = choose_matrix(trial);
    pt_layer_norm norm = {
        .type = pt_trial_choose_type(trial), .rows = size[0], .width = size[1], .epsilon = 1e-3F};
    norm.task = (pt_kernel_task)pt_trial_choose(trial, 3);
    norm.is_rms = pt_trial_choose(trial, 2);
    pt_phrase_append(&trial->description, ", task %d, rms %d", norm.task, norm.is_rms);
    trial->tolerance = 2e-5;
    int64_t count = size[0] * size[1];
    bool adds = pt_trial_choose(trial, 2);
    for (int i = 0; i < 2 && adds && norm.task == PT_PASS_FORWARD; i++) /* whose sums need no rounding */
        PT_TRY(pt_take_whole_numbers(trial, trial->type, count, 9 + i, &norm.addends[i]));
    PT_TRY(pt_trial_take(trial, trial->type, count, norm.addends[0] ? NAN : 1, 4, &norm.input));
    PT_TRY(pt_take_values(trial, count, 1, &norm.output_gradient));
    /* A sum's rounding is judged by the results' usual size, which a lone value that may cancel doesn't show.
     */
    bool adds_gradient = adds && norm.task == PT_PASS_BACKWARD_DATA && (count > 1 || !norm.is_rms);
    PT_TRY(pt_take_values(trial, count, adds_gradient ? 1 : NAN, &norm.result));
    norm.gradient_addend = adds_gradient ? norm.result : NULL;
    trial->roundings = adds_gradient;
    PT_TRY(pt_take_floats(trial, norm.width, 2, &norm.weight));
    if (!norm.is_rms)
        PT_TRY(pt_take_floats(trial, norm.width, 1, &norm.bias));
    if (norm.task != PT_PASS_FORWARD || !trial->misaligned)
        PT_TRY(pt_trial_take(trial, PT_F32, 2 * norm.rows, 1, 2, &norm.statistics));
    norm.weight_gradient.accumulate = norm.bias_gradient.accumulate = adds;
    PT_TRY(pt_take_floats(trial, norm.width, adds ? 1 : NAN, &norm.weight_gradient.data));
    if (!(adds && trial->misaligned))
        PT_TRY(pt_take_floats(trial, norm.width, adds ? 1 : NAN, &norm.bias_gradient.data));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->layer_norm(trial->device, &norm);
}

pt_status pt_check_sum_channels(pt_trial *trial) {
    const int64_t *size = choose_matrix(trial);
    pt_channel_sums sums = {pt_trial_choose_type(trial), size[0], size[1]};
    int operands = 1 + pt_trial_choose(trial, 3);
    int64_t count = size[0] * size[1];
    trial->tolerance = 1e-12; /* a variance is a small difference of such sums */
    PT_TRY(pt_trial_take(trial, trial->type, count, 99, 101, &sums.input));
    if (operands > 1)
        PT_TRY(pt_trial_take(trial, trial->type, count, 1, 2, &sums.gradient));
    if (operands > 2) {
        PT_TRY(pt_take_whole_numbers(trial, trial->type, count, 1, &sums.relu_output));
        sums.relu_gradient = (void *)sums.gradient;
        if (size[0] % 2 == 0)
            PT_TRY(pt_take_values(trial, count, NAN, &sums.relu_gradient));
    }
    PT_TRY(pt_trial_take(trial, PT_F64, 2 * size[1], NAN, NAN, &sums.sums));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->sum_channels(trial->device, &sums);
}

enum { MAP_FLOATS = sizeof(pt_channel_map) / sizeof(float) };

pt_status pt_check_batch_norm(pt_trial *trial) {
    pt_batch_norm norm = {
        .channels = pt_choose_count(trial) % 1000, .count = 10, .epsilon = 1e-3F, .share = 0.3};
    norm.task = (pt_kernel_task)pt_trial_choose(trial, 3);
    bool uses_batch = pt_trial_choose(trial, 2) || norm.task == PT_PASS_BACKWARD_WEIGHTS;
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
    if (norm.task == PT_PASS_BACKWARD_WEIGHTS) {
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
    enum { INPUT = 1, GRADIENT = 2, ADDEND = 4, RELU = 8 };
    static const int uses[] = {INPUT | RELU, GRADIENT, INPUT | GRADIENT, INPUT | ADDEND,
                               INPUT | ADDEND | RELU};
    int operands = CHOOSE(trial, uses);
    scaling.relu = operands & RELU;
    trial->roundings = operands & ADDEND ? 2 : 0;
    PT_TRY(pt_take_floats(trial, MAP_FLOATS * scaling.channels, 1, &scaling.maps));
    if (operands & ADDEND)
        PT_TRY(pt_take_values(trial, size[0] * size[1], 1, &scaling.addend));
    if (operands & INPUT)
        PT_TRY(pt_take_values(trial, size[0] * size[1], 1, &scaling.input));
    if (operands & GRADIENT)
        PT_TRY(pt_take_values(trial, size[0] * size[1], 1, &scaling.gradient));
    PT_TRY(pt_take_result(trial, size[0] * size[1], scaling.gradient ? scaling.gradient : scaling.input,
                          &scaling.result));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->scale_channels(trial->device, &scaling);
}
