#include "launch/checks/checks.h"
#include "launch/checks/trial.h"

#include <math.h>

#define CHOOSE(trial, options) ((options)[pt_trial_choose(trial, PT_LENGTH(options))])

/* Below, at and past a vector, a warp, a block, and what one thread or one grid takes. */
static int64_t choose_count(pt_trial *trial) {
    static const int64_t counts[] = {0, 1, 3, 32, 1027, 20011};
    int64_t count = CHOOSE(trial, counts);
    trial->description = pt_text_counted(count, "element");
    return count;
}

static pt_status take_floats(pt_trial *trial, int64_t count, double bound, void *pointer) {
    return pt_trial_take(trial, PT_F32, count, -bound, bound, pointer);
}

/* The result goes to a buffer of its own, or over the operand. */
static pt_status take_result(pt_trial *trial, int64_t count, float *operand, float **result) {
    *result = operand;
    if (pt_trial_choose(trial, 2))
        PT_TRY(take_floats(trial, count, NAN, result));
    else
        pt_phrase_append(&trial->description, ", in place");
    return pt_trial_upload(trial);
}

static pt_status check_matmul(pt_trial *trial) {
    static const int64_t sizes[][3] = {{0, 5, 3},  {5, 3, 0},   {1, 1, 1},   {1, 9, 7},
                                       {7, 1, 33}, {33, 10, 1}, {16, 32, 8}, {37, 65, 129}};
    enum { PLAIN, ACCUMULATE, BIAS, RELU, BIAS_AND_RELU, ENDINGS };
    const int64_t *size = CHOOSE(trial, sizes);
    pt_matmul product = {.rows = size[0], .columns = size[1], .depth = size[2]};
    product.transpose_a = pt_trial_choose(trial, 2);
    product.transpose_b = pt_trial_choose(trial, 2);
    int ending = pt_trial_choose(trial, ENDINGS) % (product.depth > 0 ? ENDINGS : BIAS);
    product.accumulate = ending == ACCUMULATE;
    product.relu = ending >= RELU;
    trial->description =
        pt_phrase_of("%d by %d by %d, transposes %d and %d, ending %d", (int)size[0], (int)size[1],
                     (int)size[2], product.transpose_a, product.transpose_b, ending);
    trial->tolerance = 1e-5; /* TF32 would miss this a hundredfold */
    PT_TRY(take_floats(trial, product.rows * product.depth, 1, &product.a));
    PT_TRY(take_floats(trial, product.depth * product.columns, 1, &product.b));
    PT_TRY(take_floats(trial, product.rows * product.columns, product.accumulate ? 1 : NAN, &product.c));
    if (ending == BIAS || ending == BIAS_AND_RELU)
        PT_TRY(take_floats(trial, product.columns, 1, &product.bias));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->matmul(trial->device, &product);
}

static pt_status check_sum_columns(pt_trial *trial) {
    static const int64_t sizes[][2] = {{0, 7}, {4, 0}, {1, 1}, {5, 33}, {3001, 3}, {300, 70}, {19, 1100}};
    const int64_t *size = CHOOSE(trial, sizes);
    bool accumulate = pt_trial_choose(trial, 2);
    trial->description = pt_phrase_of("%d by %d", (int)size[0], (int)size[1]);
    trial->tolerance = 2e-5;
    float *matrix, *sums;
    PT_TRY(take_floats(trial, size[0] * size[1], 1, &matrix));
    PT_TRY(take_floats(trial, size[1], accumulate ? 1 : NAN, &sums));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->sum_columns(trial->device, size[0], size[1], matrix, accumulate, sums);
}

/* Mostly values of an everyday size, and a few at which careless formulas overflow. */
static pt_status take_with_extremes(pt_trial *trial, int64_t count, float **pointer) {
    static const float extremes[] = {0.0F, 1e-20F, -95.0F, 95.0F, -600.0F, 600.0F};
    PT_TRY(take_floats(trial, count, 6, pointer));
    for (int i = 0; i < PT_LENGTH(extremes) && i + 3 < count; i++)
        ((float *)pt_trial_host(trial))[i + 3] = extremes[i];
    return PT_OK;
}

static pt_activation choose_activation(pt_trial *trial) {
    int activation = pt_trial_choose(trial, PT_GELU_TANH + 1);
    pt_phrase_append(&trial->description, ", activation %d", activation);
    return (pt_activation)activation;
}

static pt_status check_activate(pt_trial *trial) {
    int64_t count = choose_count(trial);
    pt_activation activation = choose_activation(trial);
    float *input, *output;
    PT_TRY(take_with_extremes(trial, count, &input));
    PT_TRY(take_result(trial, count, input, &output));
    return trial->kernels->activate(trial->device, activation, count, input, output);
}

static pt_status check_activate_backward(pt_trial *trial) {
    int64_t count = choose_count(trial);
    pt_activation activation = choose_activation(trial);
    float *saved, *gradient, *result;
    PT_TRY(take_with_extremes(trial, count, &saved));
    PT_TRY(take_floats(trial, count, 1, &gradient));
    PT_TRY(take_result(trial, count, gradient, &result));
    return trial->kernels->activate_backward(trial->device, activation, count, saved, gradient, result);
}

static pt_status check_dropout(pt_trial *trial) {
    static const pt_dropout masks[] = {{{1, 2}, 0, 0.25F},
                                       {{3, 1ULL << 40}, 4097, 0.5F},
                                       {{1ULL << 60, 4}, (1LL << 35) + 2, 0.9F},
                                       {{5, 6}, 3, 0.0F},
                                       {{5, 6}, 8, 1.0F}};
    int64_t count = choose_count(trial);
    pt_dropout mask = CHOOSE(trial, masks);
    float *input, *output;
    PT_TRY(take_floats(trial, count, 1, &input));
    PT_TRY(take_result(trial, count, input, &output));
    return trial->kernels->dropout(trial->device, &mask, count, input, output);
}

static pt_status check_add(pt_trial *trial) {
    int64_t count = choose_count(trial);
    float *a, *b, *sum;
    trial->tolerance = 0;
    PT_TRY(take_floats(trial, count, 1, &a));
    PT_TRY(take_floats(trial, count, 1, &b));
    PT_TRY(take_result(trial, count, a, &sum));
    return trial->kernels->add(trial->device, count, a, b, sum);
}

static pt_status check_fill_uniform(pt_trial *trial) {
    int64_t count = choose_count(trial);
    float *values;
    trial->tolerance = 0; /* every back end starts from the same bits */
    PT_TRY(take_floats(trial, count, NAN, &values));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->fill_uniform(trial->device, (pt_random){0x123456789ABCDEF, 7}, 0.3F, count,
                                        values);
}

static pt_status take_totals(pt_trial *trial, pt_loss_totals **totals) {
    PT_TRY(pt_trial_take(trial, PT_F64, sizeof **totals / sizeof(double), 1, 2, totals));
    return pt_trial_upload(trial);
}

static pt_status check_cross_entropy(pt_trial *trial) {
    static const int64_t sizes[][2] = {{0, 10}, {1, 1}, {3, 2}, {131, 10}, {9, 33}, {5, 1031}, {3, 6000}};
    const int64_t *size = CHOOSE(trial, sizes);
    pt_cross_entropy loss = {
        .rows = size[0], .classes = size[1], .weight_sum = (float)size[1], .gradient_scale = 0.5F};
    loss.smoothing = pt_trial_choose(trial, 2) ? 0.1F : 0.0F;
    trial->description =
        pt_phrase_of("%d rows of %d classes, smoothing %g", (int)size[0], (int)size[1], loss.smoothing);
    PT_TRY(take_with_extremes(trial, loss.rows * loss.classes, (float **)&loss.logits));
    for (int64_t i = 0; i < loss.classes && loss.rows > 2; i++) /* a tie, which the first class wins */
        ((float *)pt_trial_host(trial))[2 * loss.classes + i] = 1.5F;
    PT_TRY(pt_trial_take(trial, PT_I64, loss.rows, 0, (double)loss.classes - 1, &loss.labels));
    for (int64_t row = 1; row < loss.rows; row += 5)
        ((int64_t *)pt_trial_host(trial))[row] = PT_IGNORED_LABEL;
    if (loss.rows > 2)
        ((int64_t *)pt_trial_host(trial))[2] = trial->misaligned;
    if (pt_trial_choose(trial, 2)) {
        PT_TRY(pt_trial_take(trial, PT_F32, loss.classes, 0, 2, &loss.class_weights));
        double sum = 0;
        for (int64_t i = 0; i < loss.classes; i++)
            sum += ((float *)pt_trial_host(trial))[i];
        loss.weight_sum = (float)sum;
    }
    if (pt_trial_choose(trial, 2))
        PT_TRY(take_floats(trial, loss.rows * loss.classes, NAN, &loss.gradient));
    PT_TRY(take_totals(trial, &loss.totals));
    return trial->kernels->cross_entropy(trial->device, &loss);
}

static pt_status check_pointwise_loss(pt_trial *trial) {
    pt_pointwise_loss loss = {.count = choose_count(trial), .gradient_scale = 0.25F};
    loss.binary = pt_trial_choose(trial, 2);
    PT_TRY(take_with_extremes(trial, loss.count, (float **)&loss.outputs));
    PT_TRY(pt_trial_take(trial, PT_F32, loss.count, 0, 1, &loss.targets));
    if (pt_trial_choose(trial, 2))
        PT_TRY(take_floats(trial, loss.count, NAN, &loss.gradient));
    PT_TRY(take_totals(trial, &loss.totals));
    return trial->kernels->pointwise_loss(trial->device, &loss);
}

static pt_status check_sum_squares(pt_trial *trial) {
    int64_t count = choose_count(trial);
    float *values;
    double *sum;
    PT_TRY(take_floats(trial, count, pt_trial_choose(trial, 2) ? 1 : 1e25, &values));
    bool accumulate = pt_trial_choose(trial, 2);
    PT_TRY(pt_trial_take(trial, PT_F64, 1, accumulate ? 1 : NAN, accumulate ? 9 : NAN, &sum));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->sum_squares(trial->device, count, values, accumulate, sum);
}

/* Two steps, so that the state's count shows. The state itself is judged by what it does to the weights. */
static pt_status check_update(pt_trial *trial) {
    static const struct {
        pt_update_rule rule;
        float momentum;
        bool nesterov;
        double clip_norm;
    } rules[] = {{PT_ADAMW, 0, false, 0},
                 {PT_ADAM, 0, false, 1},
                 {PT_SGD, 0, false, 100},
                 {PT_SGD, 0.9F, false, 0},
                 {PT_SGD, 0.8F, true, 2}};
    int64_t count = choose_count(trial);
    int choice = pt_trial_choose(trial, PT_LENGTH(rules));
    pt_phrase_append(&trial->description, ", rule %d", choice);
    pt_update update = {.rule = rules[choice].rule,
                        .count = count,
                        .decayed_count = count * 2 / 3,
                        .learning_rate = 0.1F,
                        .weight_decay = 0.2F,
                        .epsilon = 1e-3F,
                        .momentum = rules[choice].momentum,
                        .nesterov = rules[choice].nesterov,
                        .first_rate = 0.1F,
                        .second_rate = 0.01F};
    PT_TRY(take_floats(trial, count, 1, &update.weights));
    PT_TRY(take_floats(trial, count, 1, &update.gradients));
    if (update.rule != PT_SGD || update.momentum > 0)
        PT_TRY(take_floats(trial, count, 0.1, &update.first_moments));
    if (update.rule != PT_SGD)
        PT_TRY(pt_trial_take(trial, PT_F32, count, 0.001, 0.1, &update.second_moments));
    pt_update_state *state;
    PT_TRY(pt_trial_take(trial, PT_F64, sizeof *state / sizeof(double), 0, 0, &state));
    ((pt_update_state *)pt_trial_host(trial))->squared_norm = 25;
    trial->buffers[trial->buffer_count - 1].is_opaque = true;
    update.state = state;
    PT_TRY(pt_trial_upload(trial));
    for (int step = 0; step < 2; step++) {
        PT_TRY(trial->kernels->begin_update(trial->device, rules[choice].clip_norm, 0.9, 0.99, state));
        PT_TRY(trial->kernels->update(trial->device, &update));
    }
    return PT_OK;
}

static const struct {
    const char *name;
    pt_trial_function *function;
} checks[] = {
    {"matmul", check_matmul},
    {"sum_columns", check_sum_columns},
    {"activate", check_activate},
    {"activate_backward", check_activate_backward},
    {"dropout", check_dropout},
    {"add", check_add},
    {"fill_uniform", check_fill_uniform},
    {"cross_entropy", check_cross_entropy},
    {"pointwise_loss", check_pointwise_loss},
    {"sum_squares", check_sum_squares},
    {"update", check_update},
};

/* begin_update is checked with update. */
_Static_assert(sizeof(pt_kernels) == (sizeof checks / sizeof checks[0] + 1) * sizeof(void (*)(void)),
               "every kernel has a check");

int pt_kernel_check_count(void) {
    return PT_LENGTH(checks);
}

const char *pt_kernel_check_name(int index) {
    return checks[index].name;
}

pt_status pt_kernel_check_run(int index, pt_world *world, pt_device *device) {
    PT_TRY_AT(pt_trial_run_all(checks[index].function, world, device), "the kernel %s on %s",
              checks[index].name, device->name);
    return PT_OK;
}
