/* A layer and a data source of your own, under any layout. These print the same losses:
 *
 *     custom_layer
 *     mpirun -np 4 custom_layer
 *     mpirun -np 4 custom_layer parallel.mode=hybrid parallel.stages=2 */
#include <ptrain.h>

#include <math.h>
#include <stdlib.h>

static void check(ptrain_status status) {
    if (status == PTRAIN_OK)
        return;
    fprintf(stderr, "error: %s\n", ptrain_error());
    exit(status);
}

/* PReLU: a negative input is multiplied by a slope, which each feature learns. */
static ptrain_status describe(const ptrain_layer_call *call, ptrain_layer_form *form) {
    return ptrain_layer_add_parameter(form, "slope", PTRAIN_SHAPE(call->input_count), PTRAIN_CONSTANT,
                                      call->options[0]);
}

static float slope_at(const ptrain_layer_call *call, const float *input, int64_t i) {
    return input[i] > 0 ? 1 : call->parameters[0][i % call->input_count];
}

static ptrain_status forward(const ptrain_layer_call *call, const float *input, float *output) {
    for (int64_t i = 0; i < call->rows * call->input_count; i++)
        output[i] = slope_at(call, input, i) * input[i];
    return PTRAIN_OK;
}

static ptrain_status backward_input(const ptrain_layer_call *call, const float *input,
                                    const float *output_gradient, float *input_gradient) {
    for (int64_t i = 0; i < call->rows * call->input_count; i++)
        input_gradient[i] = slope_at(call, input, i) * output_gradient[i];
    return PTRAIN_OK;
}

static ptrain_status backward_parameters(const ptrain_layer_call *call, const float *input,
                                         const float *output_gradient, float *const *gradients) {
    for (int64_t i = 0; i < call->rows * call->input_count; i++)
        gradients[0][i % call->input_count] += fminf(input[i], 0) * output_gradient[i];
    return PTRAIN_OK;
}

/* Three spiral arms. A sample follows from its index alone, so the workers agree on it. */
static ptrain_status read_point(const ptrain_sample_call *call, void *input) {
    double radius = fmod(0.618034 * (double)call->index, 1),
           angle = 2.0944 * (double)(call->index % 3) + 4 * radius;
    ((float *)input)[0] = (float)(radius * cos(angle));
    ((float *)input)[1] = (float)(radius * sin(angle));
    return PTRAIN_OK;
}

static ptrain_status read_arm(const ptrain_sample_call *call, void *label) {
    *(int64_t *)label = call->index % 3;
    return PTRAIN_OK;
}

static ptrain_status show_step(ptrain_run *run, void *context) {
    if (ptrain_worker(context) == 0 && ptrain_run_steps_done(run) % 20 == 0)
        printf("step %3d: loss %.3f\n", (int)ptrain_run_steps_done(run), ptrain_run_metric(run, PTRAIN_LOSS));
    return PTRAIN_OK;
}

int main(int count, char **arguments) {
    ptrain_context *context;
    ptrain_config *config;
    check(ptrain_open(&context));
    check(ptrain_config_open(NULL, &config));
    check(ptrain_config_define_layer(config, &(ptrain_layer){.size = sizeof(ptrain_layer),
                                                             .type = "prelu",
                                                             .options = "slope=0.25",
                                                             .describe = describe,
                                                             .forward = forward,
                                                             .backward_input = backward_input,
                                                             .backward_parameters = backward_parameters}));
    check(ptrain_config_set_source(config, &(ptrain_source){.size = sizeof(ptrain_source),
                                                            .train_count = 6400,
                                                            .test_count = 300,
                                                            .input_rank = 1,
                                                            .input_sizes = (int64_t[]){2},
                                                            .read_input = read_point,
                                                            .read_labels = read_arm}));
    check(ptrain_config_add_layer(config, "fc1", "linear 32"));
    check(ptrain_config_add_layer(config, "act1", "prelu"));
    check(ptrain_config_add_layer(config, "fc2", "linear 32"));
    check(ptrain_config_add_layer(config, "act2", "prelu slope=0.1"));
    check(ptrain_config_add_layer(config, "fc3", "linear 3"));
    check(ptrain_config_set(config, "train.batch_size=64"));
    check(ptrain_config_set(config, "train.lr=0.01"));
    for (int i = 1; i < count; i++)
        check(ptrain_config_set(config, "%s", arguments[i]));

    ptrain_run *run;
    check(ptrain_run_open(context, config, PTRAIN_NO_FOLDER, &run));
    check(ptrain_run_train(run, show_step, context));
    if (ptrain_worker(context) == 0)
        printf("test accuracy %.2f\n", ptrain_run_metric(run, PTRAIN_TEST_ACCURACY));
    ptrain_run_free(run);
    ptrain_config_free(config);
    ptrain_close(context);
    return 0;
}
