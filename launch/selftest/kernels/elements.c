#include "launch/selftest/kernels/cases.h"

pt_status pt_check_convert(pt_trial *trial) {
    int64_t count = pt_choose_count(trial);
    pt_type type = pt_trial_choose_type(trial);
    bool widens = pt_trial_choose(trial, 2);
    void *floats, *values;
    trial->tolerance = 0;
    PT_TRY(pt_take_floats(trial, count, widens ? NAN : 1000, &floats));
    PT_TRY(pt_take_values(trial, count, widens ? 1000 : NAN, &values));
    PT_TRY(pt_trial_upload(trial));
    return widens ? trial->kernels->convert(trial->device, count, type, values, PT_F32, floats)
                  : trial->kernels->convert(trial->device, count, PT_F32, floats, type, values);
}

pt_status pt_check_copy_rows(pt_trial *trial) {
    static const int64_t sizes[][3] = {{0, 2, 3}, {1, 1, 1}, {3, 37, 16}, {2, 5, 1030}};
    const int64_t *size = CHOOSE(trial, sizes);
    pt_row_copy copy = {size[0],
                        size[1],
                        size[2],
                        PT_F32,
                        pt_trial_choose_type(trial),
                        .from_strides = {size[2] + 1, size[1] * (size[2] + 1)},
                        .to_strides = {size[0] * size[2] + 3, size[2]}};
    trial->description = pt_phrase_of("%d of %d by %d", (int)size[0], (int)size[1], (int)size[2]);
    trial->tolerance = 0;
    PT_TRY(pt_take_floats(trial, copy.batches * copy.from_strides.batch, 1, &copy.from));
    PT_TRY(pt_take_values(trial, copy.rows * copy.to_strides.row, NAN, &copy.to));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->copy_rows(trial->device, &copy);
}

pt_status pt_check_transpose(pt_trial *trial) {
    static const int64_t sizes[][3] = {{0, 3, 4},    {1, 1, 1},   {5, 3, 49},
                                       {7, 3, 1000}, {2, 70, 33}, {40, 32, 8}};
    const int64_t *size = CHOOSE(trial, sizes);
    pt_type type = pt_trial_choose_type(trial);
    void *input, *output;
    trial->description = pt_phrase_of("%d of %d by %d", (int)size[0], (int)size[1], (int)size[2]);
    PT_TRY(pt_take_values(trial, size[0] * size[1] * size[2], 1, &input));
    PT_TRY(pt_take_values(trial, size[0] * size[1] * size[2], NAN, &output));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->transpose(trial->device, type, size[0], size[1], size[2], input, output);
}

pt_status pt_check_fill(pt_trial *trial) {
    int64_t count = pt_choose_count(trial);
    pt_fill fill = {(pt_distribution)pt_trial_choose(trial, 3), 0.3F, {0x123456789ABCDEF, 7}};
    fill.type = pt_trial_choose_type(trial);
    fill.section = trial->misaligned ? (pt_section){3, 7, 10} : (pt_section){0};
    void *values;
    trial->tolerance = fill.distribution == PT_NORMAL ? 1e-7 : 0; /* logarithms differ in the last bit */
    PT_TRY(pt_take_values(trial, count, NAN, &values));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->fill(trial->device, &fill, count, values);
}

/* Of blocks that the fill has drawn, the last of them in part. */
pt_status pt_check_dequantise(pt_trial *trial) {
    int64_t drawn = pt_choose_count(trial) % 5000, count = pt_round_up(drawn, PT_NF4_BLOCK);
    pt_fill fill = {PT_UNIFORM,       0.3F, {5, 7}, PT_F32, {PT_NF4_BLOCK, (int64_t)2 * PT_NF4_BLOCK, 1000},
                    .quantises = true};
    pt_type type = pt_trial_choose_type(trial);
    void *blocks, *values;
    trial->tolerance = 0;
    PT_TRY(pt_take_floats(trial, pt_nf4_bytes(count) / (int64_t)sizeof(float), NAN, &blocks));
    trial->buffers[trial->buffer_count - 1].is_opaque = true;
    PT_TRY(pt_take_values(trial, count, NAN, &values));
    PT_TRY(pt_trial_upload(trial));
    PT_TRY(trial->kernels->fill(trial->device, &fill, drawn, blocks));
    return trial->kernels->dequantise(trial->device, count, blocks, type, values);
}

pt_status pt_check_add(pt_trial *trial) {
    int64_t count = pt_choose_count(trial);
    pt_type type = pt_trial_choose_type(trial);
    void *a, *b, *sum;
    trial->tolerance = 0;
    PT_TRY(pt_take_values(trial, count, 1, &a));
    PT_TRY(pt_take_values(trial, count, 1, &b));
    PT_TRY(pt_take_result(trial, count, a, &sum));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->add(trial->device, type, count, a, b, sum);
}

pt_status pt_check_add_row(pt_trial *trial) {
    int64_t columns = pt_choose_count(trial) % 5000, rows = 9;
    pt_type type = pt_trial_choose_type(trial);
    void *matrix, *sum;
    float *row;
    trial->tolerance = 0;
    PT_TRY(pt_take_values(trial, rows * columns, 1, &matrix));
    PT_TRY(pt_take_floats(trial, columns, 1, &row));
    PT_TRY(pt_take_result(trial, rows * columns, matrix, &sum));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->add_row(trial->device, type, rows, columns, matrix, row, sum);
}

pt_status pt_check_scale(pt_trial *trial) {
    int64_t count = pt_choose_count(trial);
    pt_type type = pt_trial_choose_type(trial);
    void *input, *output;
    trial->tolerance = 0;
    PT_TRY(pt_take_values(trial, count, 1, &input));
    PT_TRY(pt_take_result(trial, count, input, &output));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->scale(trial->device, type, count, 0.3F, input, output);
}

pt_status pt_check_multiply(pt_trial *trial) {
    enum { FORWARD, TO_A, TO_B, TO_BOTH, TASKS };
    pt_multiplication call = {.count = pt_choose_count(trial) % 5000};
    call.type = pt_trial_choose_type(trial);
    call.applies_silu = pt_trial_choose(trial, 2);
    int task = pt_trial_choose(trial, TASKS);
    pt_phrase_append(&trial->description, ", silu %d, task %d", call.applies_silu, task);
    trial->roundings = call.applies_silu;
    PT_TRY(pt_take_with_extremes(trial, call.count, &call.a));
    PT_TRY(pt_take_values(trial, call.count, 1, &call.b));
    if (task != FORWARD)
        PT_TRY(pt_take_values(trial, call.count, 1, &call.gradient));
    PT_TRY(pt_take_result(trial, call.count, task == FORWARD ? call.a : call.gradient, &call.product));
    call.a_gradient = task & TO_A ? call.product : NULL;
    if (task & TO_B)
        PT_TRY(pt_take_values(trial, call.count, NAN, &call.b_gradient));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->multiply(trial->device, &call);
}

static pt_activation choose_activation(pt_trial *trial) {
    int activation = pt_trial_choose(trial, PT_GELU_TANH + 1);
    pt_phrase_append(&trial->description, ", activation %d", activation);
    return (pt_activation)activation;
}

pt_status pt_check_activate(pt_trial *trial) {
    int64_t count = pt_choose_count(trial);
    pt_activation activation = choose_activation(trial);
    pt_type type = pt_trial_choose_type(trial);
    void *input, *output;
    PT_TRY(pt_take_with_extremes(trial, count, &input));
    PT_TRY(pt_take_result(trial, count, input, &output));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->activate(trial->device, activation, type, count, input, output);
}

pt_status pt_check_activate_backward(pt_trial *trial) {
    int64_t count = pt_choose_count(trial);
    pt_activation activation = choose_activation(trial);
    pt_type type = pt_trial_choose_type(trial);
    void *saved, *gradient, *result;
    PT_TRY(pt_take_with_extremes(trial, count, &saved));
    PT_TRY(pt_take_values(trial, count, trial->type == PT_F16 ? 0.125 : 1,
                          &gradient)); /* which would overflow */
    PT_TRY(pt_take_result(trial, count, gradient, &result));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->activate_backward(trial->device, activation, type, count, saved, gradient, result);
}

pt_status pt_check_dropout(pt_trial *trial) {
    static const pt_dropout masks[] = {{{1, 2}, {0}, 0.25F},
                                       {{3, 1ULL << 40}, {4097, 5, 11}, 0.5F},
                                       {{1ULL << 60, 4}, {(1LL << 35) + 2}, 0.9F},
                                       {{5, 6}, {3}, 0.0F},
                                       {{5, 6}, {8}, 1.0F},
                                       {{7, 8}, {16, 24, 64}, 0.5F}};
    int64_t count = pt_choose_count(trial);
    pt_dropout mask = CHOOSE(trial, masks);
    pt_type type = pt_trial_choose_type(trial);
    void *input, *output;
    PT_TRY(pt_take_values(trial, count, 1, &input));
    PT_TRY(pt_take_result(trial, count, input, &output));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->dropout(trial->device, &mask, type, count, input, output);
}

static pt_status check_lookup(pt_trial *trial, bool goes_back) {
    static const int64_t sizes[][3] = {{0, 4, 3},    {1, 1, 1},       {70, 5, 3}, {200, 33, 150},
                                       {9, 1030, 4}, {700, 264, 300}, {90, 8, 2}}; /* tokens, width, table */
    const int64_t *size = CHOOSE(trial, sizes);
    pt_lookup lookup = {pt_trial_choose_type(trial), size[0], size[1], .has_padding = size[2] % 2 == 1,
                        .padding = 1};
    lookup.slice = (pt_range){size[2] > 100 ? 20 : 0, size[2] > 100 ? 70 : 0};
    void *table, *rows;
    trial->description = pt_phrase_of("%d tokens of width %d", (int)size[0], (int)size[1]);
    trial->tolerance = 0; /* the order of the sums is promised */
    PT_TRY(pt_trial_take(trial, PT_I64, lookup.count, 0, (double)size[2] - 1, &lookup.tokens));
    PT_TRY((goes_back ? pt_take_floats : pt_take_values)(trial, size[2] * lookup.width, 1, &table));
    PT_TRY(pt_take_values(trial, lookup.count * lookup.width, goes_back ? 1 : NAN, &rows));
    PT_TRY(pt_trial_upload(trial));
    return goes_back ? trial->kernels->embed_backward(trial->device, &lookup, rows, table)
                     : trial->kernels->embed(trial->device, &lookup, table, rows);
}

pt_status pt_check_embed(pt_trial *trial) {
    return check_lookup(trial, false);
}

pt_status pt_check_embed_backward(pt_trial *trial) {
    return check_lookup(trial, true);
}
