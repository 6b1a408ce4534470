/* A program's layer with two inputs, on the host and on the device's own tensors. */
#include "tests/library/fixtures.h"

#include <string.h>

static ptrain_status multiply(const ptrain_layer_call *call, const float *input, float *output) {
    for (int64_t i = 0; i < call->rows * call->input_count; i++)
        output[i] = input[i] * call->other_inputs[0].values[i];
    return call->other_inputs[0].count == call->input_count ? PTRAIN_OK : ptrain_fail("another shape");
}

static ptrain_status multiply_back(const ptrain_layer_call *call, const float *input,
                                   const float *output_gradient, float *input_gradient) {
    for (int64_t i = 0; i < call->rows * call->input_count; i++) {
        input_gradient[i] = output_gradient[i] * call->other_inputs[0].values[i];
        call->other_inputs[0].gradient[i] = output_gradient[i] * input[i];
    }
    return PTRAIN_OK;
}

/* As a program would on a GPU, where there is one: by CUDA's own call, on the stream that it is given. */
__attribute__((weak)) int cudaMemcpyAsync(void *to, const void *from, size_t bytes, int kind, void *stream);

static ptrain_status copy(const ptrain_layer_call *call, void *to, const void *from) {
    enum { DEVICE_TO_DEVICE = 3 };
    size_t bytes = (size_t)(call->rows * call->input_count) * (call->type == PTRAIN_FP32 ? 4 : 2);
    if (call->gpu >= 0)
        return cudaMemcpyAsync(to, from, bytes, DEVICE_TO_DEVICE, call->stream) == 0 ? PTRAIN_OK
                                                                                     : PTRAIN_FAILED;
    memcpy(to, from, bytes);
    return PTRAIN_OK;
}

static ptrain_status take_second(const ptrain_layer_call *call, const float *input, float *output) {
    return copy(call, output, call->other_inputs[0].values);
}

static ptrain_status take_second_back(const ptrain_layer_call *call, const float *input,
                                      const float *output_gradient, float *input_gradient) {
    return input_gradient ? ptrain_fail("the model's input needs no gradient")
                          : copy(call, call->other_inputs[0].gradient, output_gradient);
}

static const ptrain_layer own_layers[] = {
    {sizeof(ptrain_layer), .type = "times", .forward = multiply, multiply_back, .other_inputs = "gate"},
    {sizeof(ptrain_layer), .type = "second", .forward = take_second, take_second_back, .other_inputs = "of",
     .runs_on_device = true}};

static ptrain_model *take_a_step(const char *layers, const char *settings) {
    ptrain_config *config = make_config(layers, settings);
    ptrain_model *model;
    for (int i = 0; i < PT_LENGTH(own_layers); i++)
        assert_ok(ptrain_config_define_layer(config, &own_layers[i]));
    assert_ok(ptrain_model_open(context, config, PTRAIN_SHAPE(8), &model));
    ptrain_tensor *input = random_tensor(tested, 1, PTRAIN_SHAPE(5, 8)), *output;
    assert_ok(ptrain_model_forward(model, input, PTRAIN_TRAIN, &output));
    assert_ok(ptrain_model_backward(model, output, PTRAIN_RELEASE, NULL));
    assert_ok(ptrain_model_update(model, 0.1));
    ptrain_tensor_free(input);
    ptrain_tensor_free(output);
    ptrain_config_free(config);
    return model;
}

static void compare(const char *own, const char *built_in, const char *settings) {
    ptrain_model *found = take_a_step(own, settings), *expected = take_a_step(built_in, settings);
    assert_same_weights(found, expected, 1e-6);
    ptrain_model_free(found);
    ptrain_model_free(expected);
}

static void both_inputs_get_their_gradients(void **state) {
    compare("a=linear 8; b=linear 8; c=times gate=a; d=times from=input gate=c",
            "a=linear 8; b=linear 8; c=mul with=a; d=mul from=input with=c", "train.optimizer=sgd");
}

static void a_layer_runs_on_the_devices_own_tensors(void **state) {
    compare("a=linear 8; b=second from=input of=a; c=linear 8", "a=linear 8; c=linear 8",
            "train.optimizer=sgd");
    compare("a=linear 8; b=second from=input of=a; c=linear 8", "a=linear 8; c=linear 8",
            "train.optimizer=sgd; train.precision=bf16");
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {cmocka_unit_test(both_inputs_get_their_gradients),
                                       cmocka_unit_test(a_layer_runs_on_the_devices_own_tensors)};
    return cmocka_run_group_tests(tests, open_context, close_context);
}
