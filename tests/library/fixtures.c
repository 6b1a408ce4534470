#include "tests/library/fixtures.h"

ptrain_context *context;
ptrain_device *tested, *other;
sabotage faults;

int open_context(void **state) {
    assert_ok(ptrain_open(&context));
    assert_ok(ptrain_device_find(context, tested_device_type(), &tested));
    other = ptrain_device_at(context, tests_a_gpu() && ptrain_device_count(context) > 2 ? 2 : 0);
    assert_ok(ptrain_device_set_default(tested));
    return enter_scratch_folder(state);
}

int close_context(void **state) {
    ptrain_close(context);
    return leave_scratch_folder(state);
}

static void set_each(ptrain_config *config, const char *prefix, const char *list) {
    pt_words words = {0};
    assert_ok(pt_words_split(&words, list, ";"));
    for (int i = 0; i < words.count; i++)
        assert_ok(ptrain_config_set(config, "%s%s", prefix, words.items[i]));
    pt_words_destroy(&words);
}

ptrain_config *make_config(const char *layers, const char *settings) {
    ptrain_config *config;
    assert_ok(ptrain_config_open(NULL, &config));
    assert_ok(ptrain_config_define_layer(config, &wave_layer));
    assert_ok(ptrain_config_set(config, "device.type=%s", tested_device_type()));
    set_each(config, "layers.", layers);
    set_each(config, "", "device.timeout=60; device.threads=1");
    set_each(config, "", settings);
    return config;
}

ptrain_tensor *random_tensor(ptrain_device *device, uint64_t seed, int rank, const int64_t *sizes) {
    ptrain_tensor *tensor;
    assert_ok(ptrain_tensor_uniform(device, PTRAIN_FP32, rank, sizes, -1, 1, seed, &tensor));
    return tensor;
}

float *values_of(const ptrain_tensor *tensor) {
    float *values = calloc((size_t)ptrain_tensor_count(tensor) + 1, sizeof *values);
    assert_ok(ptrain_tensor_read(tensor, PTRAIN_FP32, values, ptrain_tensor_count(tensor)));
    return values;
}

void assert_same_values(ptrain_tensor *found, ptrain_tensor *expected, double tolerance) {
    assert_int_equal(ptrain_tensor_count(found), ptrain_tensor_count(expected));
    float *ours = values_of(found), *theirs = values_of(expected);
    for (int64_t i = 0; i < ptrain_tensor_count(found); i++)
        if (!(fabsf(ours[i] - theirs[i]) <= tolerance))
            stop_test("%s[%d] is %.9g, not %.9g", ptrain_tensor_name(found), (int)i, ours[i], theirs[i]);
    free(ours);
    free(theirs);
    ptrain_tensor_free(found);
    ptrain_tensor_free(expected);
}

void assert_same_weights(ptrain_model *found, ptrain_model *expected, double tolerance) {
    for (int i = 0; i < ptrain_model_parameter_count(expected); i++) {
        ptrain_tensor *ours, *theirs;
        assert_ok(ptrain_model_parameter(found, ptrain_model_parameter_name(expected, i), &ours));
        assert_ok(ptrain_model_parameter(expected, ptrain_model_parameter_name(expected, i), &theirs));
        assert_same_values(ours, theirs, tolerance);
    }
}

int64_t counter_of(ptrain_device *device, ptrain_counter counter) {
    int64_t bytes;
    assert_ok(ptrain_memory_bytes(device, counter, &bytes));
    return bytes;
}

static ptrain_status fail_if(bool fails, const char *what) {
    return !fails ? PTRAIN_OK : faults.silently ? -1 : ptrain_fail("%s was sabotaged", what);
}

enum { WIDTH, GAIN };
enum { WEIGHT, PHASE };

static ptrain_status describe_wave(const ptrain_layer_call *call, ptrain_layer_form *form) {
    int64_t width = (int64_t)call->options[WIDTH];
    ptrain_layer_set_output(form, PTRAIN_SHAPE(width));
    ptrain_layer_add_parameter(form, "weight", PTRAIN_SHAPE(width, call->input_count), PTRAIN_NORMAL, 0.3);
    return ptrain_layer_add_parameter(form, "phase", PTRAIN_SHAPE(width), PTRAIN_UNIFORM, 1);
}

static double angle_of(const ptrain_layer_call *call, const float *input, int64_t output) {
    int64_t row = output / call->output_count, unit = output % call->output_count;
    double angle = call->parameters[PHASE][unit];
    for (int64_t i = 0; i < call->input_count; i++)
        angle += input[row * call->input_count + i] * call->parameters[WEIGHT][unit * call->input_count + i];
    return angle;
}

static ptrain_status wave_forward(const ptrain_layer_call *call, const float *input, float *output) {
    for (int64_t i = 0; i < call->rows * call->output_count; i++) {
        int64_t place = call->first_row + i / call->output_count;
        output[i] = (float)(call->options[GAIN] * sin(angle_of(call, input, i)) +
                            (call->is_training && call->options[GAIN] != 1) * 0.1 *
                                sin((double)(place + 7 * call->step)));
    }
    return fail_if(faults.forward && call->step >= faults.from_step, "forward");
}

static float angle_gradient(const ptrain_layer_call *call, const float *input, const float *gradient,
                            int64_t i) {
    return (float)(gradient[i] * call->options[GAIN] * cos(angle_of(call, input, i)));
}

static ptrain_status wave_backward_input(const ptrain_layer_call *call, const float *input,
                                         const float *output_gradient, float *input_gradient) {
    int64_t in = call->input_count, out = call->output_count;
    for (int64_t i = 0; i < call->rows * out; i++) {
        float gradient = angle_gradient(call, input, output_gradient, i);
        for (int64_t j = 0; j < in; j++)
            input_gradient[i / out * in + j] += gradient * call->parameters[WEIGHT][i % out * in + j];
    }
    return fail_if(faults.backward_input, "backward_input");
}

static ptrain_status wave_backward_parameters(const ptrain_layer_call *call, const float *input,
                                              const float *output_gradient, float *const *gradients) {
    int64_t in = call->input_count, out = call->output_count;
    for (int64_t i = 0; i < call->rows * out; i++) {
        float gradient = angle_gradient(call, input, output_gradient, i);
        gradients[PHASE][i % out] += gradient;
        for (int64_t j = 0; j < in; j++)
            gradients[WEIGHT][i % out * in + j] += gradient * input[i / out * in + j];
    }
    return fail_if(faults.backward_parameters, "backward_parameters");
}

const ptrain_layer wave_layer = {
    sizeof wave_layer,       NULL, "wave", "width gain=1", describe_wave, wave_forward, wave_backward_input,
    wave_backward_parameters};

static ptrain_status cross_entropy(const ptrain_loss_call *call, double *sum, float *gradient) {
    int64_t classes = call->output_count;
    for (int64_t row = 0; row < call->rows; row++) {
        const float *logits = call->outputs + row * classes;
        if (call->classes[row] < 0)
            continue;
        double total = 0;
        for (int64_t i = 0; i < classes; i++)
            total += exp((double)logits[i]);
        *sum += log(total) - logits[call->classes[row]];
        for (int64_t i = 0; i < classes; i++)
            gradient[row * classes + i] = (float)(exp((double)logits[i]) / total - (i == call->classes[row]));
    }
    return fail_if(faults.loss, "the loss");
}

static ptrain_status log_cosh(const ptrain_loss_call *call, double *sum, float *gradient) {
    for (int64_t i = 0; i < call->rows * call->output_count; i++) {
        double error = call->outputs[i] - call->targets[i];
        *sum += log(cosh(error));
        gradient[i] = (float)tanh(error);
    }
    return PTRAIN_OK;
}

const ptrain_loss cross_entropy_loss = {sizeof(ptrain_loss), .compute = cross_entropy};
const ptrain_loss cosh_loss = {sizeof(ptrain_loss), .compute = log_cosh};

static ptrain_status read_input(const ptrain_sample_call *call, void *input) {
    for (int64_t i = 0; i < call->count; i++)
        ((float *)input)[i] = (float)(sin((double)(call->index * (i + 1))) + 0.01 * (double)call->epoch);
    return fail_if(faults.input, "the input");
}

static ptrain_status read_class(const ptrain_sample_call *call, void *label) {
    *(int64_t *)label = faults.with_bad_label ? CLASSES : call->index % 7 == 3 ? -100 : call->index % CLASSES;
    return fail_if(faults.labels, "the label");
}

static ptrain_status read_targets(const ptrain_sample_call *call, void *labels) {
    for (int64_t i = 0; i < call->count; i++)
        ((float *)labels)[i] = (float)cos((double)(call->index + i));
    return PTRAIN_OK;
}

static const int64_t features = FEATURES;

const ptrain_source class_source = {
    sizeof(ptrain_source), NULL, TRAIN_SAMPLES, TEST_SAMPLES, 1, &features, read_input, read_class};
const ptrain_source real_source = {
    sizeof(ptrain_source), NULL,        TRAIN_SAMPLES, TEST_SAMPLES, 1, &features, read_input,
    read_targets,          .threads = 2};
