/* Two sub-networks, 100 to 32 and 32 to 10, on two devices (or on one, where there is only one), trained by
 * hand on the loss mean(1 - output). */
#include <ptrain.h>

#include <stdlib.h>

enum { ROWS = 16, OUTPUTS = 10, STEPS = 5 };

static void check(ptrain_status status) {
    if (status == PTRAIN_OK)
        return;
    fprintf(stderr, "error: %s\n", ptrain_error());
    exit(status);
}

static ptrain_model *build_model(ptrain_context *context) {
    ptrain_config *config;
    ptrain_model *model;
    check(ptrain_config_open(NULL, &config));
    check(ptrain_config_add_layer(config, "first", "linear 32"));
    check(ptrain_config_add_layer(config, "second", "linear 10"));
    check(ptrain_config_set(config, "train.optimizer=sgd"));
    check(ptrain_model_open(context, config, PTRAIN_SHAPE(100), &model));
    ptrain_config_free(config);
    return model;
}

static double train_step(ptrain_model *model, const ptrain_tensor *input) {
    ptrain_tensor *output, *gradient;
    check(ptrain_model_forward(model, input, PTRAIN_TRAIN, &output));
    float values[ROWS * OUTPUTS];
    check(ptrain_tensor_read(output, PTRAIN_FP32, values, ROWS * OUTPUTS));
    double loss = 0;
    for (int i = 0; i < ROWS * OUTPUTS; i++)
        loss += (1.0 - values[i]) / (ROWS * OUTPUTS);

    check(ptrain_tensor_full_like(output, -1.0 / (ROWS * OUTPUTS), &gradient)); /* of that loss */
    check(ptrain_model_backward(model, gradient, PTRAIN_RELEASE, NULL));
    check(ptrain_model_update(model, 0.1));
    ptrain_tensor_free(output);
    ptrain_tensor_free(gradient);
    return loss;
}

int main(void) {
    ptrain_context *context;
    check(ptrain_open(&context));
    int last = ptrain_device_count(context) - 1; /* two GPUs, or the CPU and a GPU, or the CPU twice */
    ptrain_model *model = build_model(context);
    check(ptrain_model_place(model, "first", "first", ptrain_device_at(context, last > 0 ? last - 1 : 0)));
    check(ptrain_model_place(model, "second", "second", ptrain_device_at(context, last)));
    printf("%d parameters: the first layer on %s, the second on %s\n",
           (int)ptrain_model_trainable_count(model), ptrain_device_name(ptrain_model_device(model, "first")),
           ptrain_device_name(ptrain_model_device(model, "second")));

    ptrain_tensor *input;
    check(ptrain_tensor_uniform(ptrain_model_device(model, "first"), PTRAIN_FP32, PTRAIN_SHAPE(ROWS, 100), 0,
                                1, 1, &input));
    for (int step = 1; step <= STEPS; step++)
        printf("step %d: loss %.4f\n", step, train_step(model, input));
    ptrain_tensor_free(input);
    ptrain_model_free(model);
    ptrain_close(context);
    return 0;
}
