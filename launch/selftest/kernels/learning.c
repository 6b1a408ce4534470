#include "launch/selftest/kernels/cases.h"

#include <string.h>

static pt_status take_totals(pt_trial *trial, const float **loss_scale, pt_loss_totals **totals) {
    if (trial->type == PT_F16)
        PT_TRY(pt_trial_take(trial, PT_F32, 1, 2, 4, loss_scale));
    PT_TRY(pt_trial_take(trial, PT_F64, sizeof **totals / sizeof(double), 1, 2, totals));
    return pt_trial_upload(trial);
}

pt_status pt_check_cross_entropy(pt_trial *trial) {
    static const int64_t sizes[][2] = {{0, 10}, {1, 1},    {3, 2},    {131, 10},
                                       {9, 33}, {5, 1031}, {3, 6000}, {3, 60001}};
    const int64_t *size = CHOOSE(trial, sizes);
    pt_cross_entropy loss = {.type = pt_trial_choose_type(trial),
                             .rows = size[0],
                             .classes = size[1],
                             .stride = trial->misaligned ? size[1] + 1 : pt_round_up(size[1], 64),
                             .weight_sum = (float)size[1],
                             .gradient_scale = 0.5F};
    int refinement = pt_trial_choose(trial, 3);
    loss.smoothing = refinement > 0 ? 0.1F : 0.0F;
    loss.z_loss = refinement != 1 && trial->misaligned ? 1e-3F : 0.0F;
    trial->description =
        pt_phrase_of("%d rows of %d classes, smoothing %g", (int)size[0], (int)size[1], loss.smoothing);
    PT_TRY(pt_take_with_extremes(trial, loss.rows * loss.stride, &loss.logits));
    for (int64_t i = 0; i < loss.classes && loss.rows > 2; i++) /* a tie, which the first class wins */
        pt_trial_set(trial, 2 * loss.stride + i, 1.5);
    PT_TRY(pt_trial_take(trial, PT_I64, loss.rows, 0, (double)loss.classes - 1, &loss.labels));
    for (int64_t row = 1; row < loss.rows; row += 5)
        ((int64_t *)pt_trial_host(trial))[row] = PT_IGNORED_LABEL;
    if (loss.rows > 2)
        ((int64_t *)pt_trial_host(trial))[2] = trial->misaligned;
    if (refinement == (trial->misaligned ? 0 : 2)) {
        PT_TRY(pt_trial_take(trial, PT_F32, loss.classes, 0, 2, &loss.class_weights));
        double sum = 0;
        for (int64_t i = 0; i < loss.classes; i++)
            sum += ((float *)pt_trial_host(trial))[i];
        loss.weight_sum = (float)sum;
    }
    int destination = pt_trial_choose(trial, 3);
    loss.gradient = destination == 1 ? (void *)loss.logits : NULL;
    if (destination == 2)
        PT_TRY(pt_take_values(trial, loss.rows * loss.stride, NAN, &loss.gradient));
    PT_TRY(take_totals(trial, &loss.loss_scale, &loss.totals));
    return trial->kernels->cross_entropy(trial->device, &loss);
}

/* The middle one of three slices. Labels and the largest logits lie in any of them. */
pt_status pt_check_sliced_cross_entropy(pt_trial *trial) {
    enum { ROWS = 24, SLICES = 3 };
    static const int64_t sizes[] = {1, 5, 1031, 9000};
    int64_t classes = CHOOSE(trial, sizes);
    pt_cross_entropy loss = {pt_trial_choose_type(trial),
                             ROWS,
                             classes,
                             trial->misaligned ? classes + 1 : pt_round_up(classes, 64),
                             .weight_sum = (float)(SLICES * classes),
                             .gradient_scale = 0.5F,
                             .slice = {NULL, true, 1, SLICES, classes, SLICES * classes}};
    loss.smoothing = loss.z_loss = pt_trial_choose(trial, 2) ? 0.1F : 0.0F;
    trial->description =
        pt_phrase_of("a third of %d classes, smoothing %g", (int)(SLICES * classes), loss.smoothing);
    PT_TRY(pt_take_values(trial, ROWS * loss.stride, 2, &loss.logits));
    PT_TRY(pt_trial_take(trial, PT_I64, ROWS, 0, (double)(SLICES * classes) - 1, &loss.labels));
    ((int64_t *)pt_trial_host(trial))[1] = PT_IGNORED_LABEL;
    PT_TRY(pt_trial_take(trial, PT_F32, (int64_t)2 * SLICES * ROWS, 1, 3, &loss.slice.summaries));
    PT_TRY(take_totals(trial, &loss.loss_scale, &loss.totals));
    PT_TRY(trial->kernels->cross_entropy(trial->device, &loss));
    loss.slice.summarises = false;
    loss.gradient = (void *)loss.logits;
    return trial->kernels->cross_entropy(trial->device, &loss);
}

pt_status pt_check_pointwise_loss(pt_trial *trial) {
    pt_pointwise_loss loss = {.count = pt_choose_count(trial), .gradient_scale = 0.25F};
    loss.binary = pt_trial_choose(trial, 2);
    loss.class_weights[0] = pt_trial_choose(trial, 2) ? 1.0F : 0.25F;
    loss.class_weights[1] = pt_trial_choose(trial, 2) ? 1.0F : 1.5F;
    loss.type = pt_trial_choose_type(trial);
    PT_TRY(pt_take_with_extremes(trial, loss.count, &loss.outputs));
    PT_TRY(pt_trial_take(trial, PT_F32, loss.count, 0, 1, &loss.targets));
    if (pt_trial_choose(trial, 2))
        PT_TRY(pt_take_values(trial, loss.count, NAN, &loss.gradient));
    PT_TRY(take_totals(trial, &loss.loss_scale, &loss.totals));
    return trial->kernels->pointwise_loss(trial->device, &loss);
}

static pt_status take_state(pt_trial *trial, pt_update_state start, pt_update_state **state) {
    PT_TRY(pt_trial_take(trial, PT_F64, sizeof start / sizeof(double), 0, 0, state));
    *(pt_update_state *)pt_trial_host(trial) = start;
    trial->buffers[trial->buffer_count - 1].is_opaque = true;
    return PT_OK;
}

/* The floats in a state. */
enum {
    FACTORS =
        (offsetof(pt_update_state, steady_steps) - offsetof(pt_update_state, gradient_scale)) / sizeof(float)
};

static pt_status show_factors(pt_trial *trial, const pt_update_state *state, float *factors) {
    return trial->kernels->convert(trial->device, FACTORS, PT_F32, &state->gradient_scale, PT_F32, factors);
}

enum { ROOM_FOR_SHIFTS = 3 * PT_SEGMENT_ALIGNMENT };

/* Whole segments get a table, in which one is empty; other counts get none. */
static pt_status take_table(pt_trial *trial, int64_t count, pt_segment_table *table) {
    const int64_t unit = PT_SEGMENT_ALIGNMENT, third = count / unit / 3 * unit;
    *table = (pt_segment_table){{0, count}};
    if (count == 0 || count % unit != 0)
        return PT_OK;
    pt_update_segment segments[] = {{unit + third, 0, -unit, 0.2F, 1},
                                    {unit + third, 0, 0, 9, 9},
                                    {unit + 2 * third, unit, 0, 0, 3, .is_duplicate = true},
                                    {unit + count, 2 * unit, unit, 0.1F, 0.5F, .copy_shift = unit}};
    table->elements.first = unit;
    PT_TRY(pt_trial_take(trial, PT_I64, (int64_t)sizeof segments / pt_type_size(PT_I64), 0, 0,
                         &table->segments));
    memcpy(pt_trial_host(trial), segments, sizeof segments);
    trial->buffers[trial->buffer_count - 1].is_opaque = true;
    return PT_OK;
}

pt_status pt_check_sum_squares(pt_trial *trial) {
    int64_t count = pt_choose_count(trial);
    pt_squares squares = {0};
    PT_TRY(take_table(trial, count, &squares.table));
    PT_TRY(pt_take_floats(trial, count + ROOM_FOR_SHIFTS, pt_trial_choose(trial, 2) ? 1 : 1e25,
                          &squares.gradients));
    if (pt_trial_choose(trial, 2)) {
        PT_TRY(pt_trial_take(trial, PT_F64, 1, NAN, NAN, &squares.sum));
        PT_TRY(pt_trial_upload(trial));
        return trial->kernels->sum_squares(trial->device, &squares);
    }
    float *factors;
    squares.start = (pt_update_start){0.5, 0.9, 0.99};
    PT_TRY(take_state(trial, (pt_update_state){NAN, 3, .loss_scale = 8}, &squares.start.state));
    squares.sum = &squares.start.state->squared_norm;
    PT_TRY(pt_take_floats(trial, FACTORS, NAN, &factors));
    PT_TRY(pt_trial_upload(trial));
    PT_TRY(trial->kernels->sum_squares(trial->device, &squares));
    return show_factors(trial, squares.start.state, factors);
}

pt_status pt_check_begin_update(pt_trial *trial) {
    static const pt_update_state starts[] = {
        {25, 3},
        {25, 3, .loss_scale = 8},
        {25, .loss_scale = 8, .steady_steps = PT_STEADY_STEPS_TO_DOUBLE - 1},
        {INFINITY, .loss_scale = 8, .steady_steps = 5},
        {NAN, .loss_scale = 8},
        {NAN},
        {INFINITY, .loss_scale = PT_LEAST_LOSS_SCALE},
        {25, .has_failed = true}};
    pt_update_state *state;
    float *factors;
    PT_TRY(take_state(trial, CHOOSE(trial, starts), &state));
    PT_TRY(pt_take_floats(trial, FACTORS, NAN, &factors));
    PT_TRY(pt_trial_upload(trial));
    for (int step = 0; step < 2; step++)
        PT_TRY(trial->kernels->begin_update(
            trial->device, &(pt_update_start){trial->misaligned ? 0.5 : 0, 0.9, 0.99, state}));
    return show_factors(trial, state, factors);
}

/* Two steps, so that the state's count shows. The state itself is judged by what it does to the weights. */
pt_status pt_check_update(pt_trial *trial) {
    static const struct {
        pt_update_rule rule;
        float momentum;
        bool nesterov;
        double clip_norm;
    } rules[] = {{PT_ADAMW, 0, false, 0},  {PT_ADAM, 0, false, 1},  {PT_SGD, 0, false, 100},
                 {PT_SGD, 0.9F, false, 1}, {PT_SGD, 0.8F, true, 2}, {PT_MUON, 0.9F, true, 2}};
    int64_t count = pt_choose_count(trial);
    int choice = pt_trial_choose(trial, PT_LENGTH(rules));
    pt_phrase_append(&trial->description, ", rule %d", choice);
    pt_update update = {.rule = rules[choice].rule,
                        .copy_type = pt_trial_choose_type(trial),
                        .learning_rate = 0.1F,

                        .epsilon = 1e-3F,
                        .momentum = rules[choice].momentum,
                        .nesterov = rules[choice].nesterov,
                        .first_rate = 0.1F,
                        .second_rate = 0.01F,
                        .is_scaled = choice == 3 && trial->misaligned};
    PT_TRY(take_table(trial, count, &update.table));
    count += ROOM_FOR_SHIFTS;
    if (trial->type != PT_F32 && update.rule != PT_MUON)
        PT_TRY(pt_take_values(trial, count, NAN, &update.copy));
    PT_TRY(pt_take_floats(trial, count, 1, &update.weights));
    PT_TRY(pt_take_floats(trial, count, 1, &update.gradients));
    if (update.rule != PT_SGD || update.momentum > 0)
        PT_TRY(pt_take_floats(trial, count, 0.1, &update.first_moments));
    if (update.rule != PT_SGD)
        PT_TRY(pt_trial_take(trial, PT_F32, count, 0.001, 0.1, &update.second_moments));
    pt_update_state *state;
    bool overflows = choice == 0 && trial->misaligned;
    PT_TRY(take_state(trial, (pt_update_state){overflows ? INFINITY : 25, .loss_scale = overflows}, &state));
    update.state = state;
    PT_TRY(pt_trial_upload(trial));
    for (int step = 0; step < 2; step++) {
        PT_TRY(trial->kernels->begin_update(trial->device,
                                            &(pt_update_start){rules[choice].clip_norm, 0.9, 0.99, state}));
        PT_TRY(trial->kernels->update(trial->device, &update));
    }
    return PT_OK;
}

pt_status pt_check_combine(pt_trial *trial) {
    pt_combination call = {.count = pt_choose_count(trial), .a_factor = 0.7F, .b_factor = -1.5F};
    call.type = pt_trial_choose_type(trial);
    PT_TRY(pt_take_floats(trial, call.count, 1, &call.a));
    if (pt_trial_choose(trial, 2))
        PT_TRY(pt_take_values(trial, call.count, 1, &call.b));
    else
        PT_TRY(pt_trial_take(trial, PT_F64, PT_DIGITS, 0, 0, &call.digits));
    if (call.digits)
        ((double *)pt_trial_host(trial))[6] = 900;
    bool is_in_place = pt_trial_choose(trial, 2);
    call.result_type = is_in_place ? PT_F32 : call.type;
    call.result = (void *)call.a;
    if (!is_in_place)
        PT_TRY(pt_take_values(trial, call.count, NAN, &call.result));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->combine(trial->device, &call);
}
