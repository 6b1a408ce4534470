/* Models that a program drives by hand. */
#include "tests/library/fixtures.h"

enum { ROWS = 5 };

/* A convolution's order, sums, a program's layer, and a value with two readers. All of it is smooth. */
#define MIXED                                                                                                \
    "conv=conv2d 3 kernel=2; norm=batchnorm; bend=tanh; flat=flatten; a=wave 6; b=linear 6; sum=add a; "     \
    "out=linear "                                                                                            \
    "4"
#define IMAGE 2, 3, 3

static ptrain_model *open_model(const char *layers, const char *settings, int rank, const int64_t *sizes) {
    ptrain_config *config = make_config(layers, settings);
    ptrain_model *model;
    assert_ok(ptrain_model_open(context, config, rank, sizes, &model));
    ptrain_config_free(config);
    return model;
}

static ptrain_tensor *forward(ptrain_model *model, const ptrain_tensor *input, ptrain_forward_mode mode) {
    ptrain_tensor *output;
    assert_ok(ptrain_model_forward(model, input, mode, &output));
    return output;
}

static ptrain_tensor *gradient_of(ptrain_model *model, const char *name) {
    ptrain_tensor *gradient;
    assert_ok(ptrain_model_gradient(model, name, &gradient));
    return gradient;
}

static double dot(const ptrain_tensor *a, const ptrain_tensor *b) {
    float *left = values_of(a), *right = values_of(b);
    double sum = 0;
    for (int64_t i = 0; i < ptrain_tensor_count(a); i++)
        sum += (double)left[i] * right[i];
    free(left);
    free(right);
    return sum;
}

static ptrain_tensor *shifted(const ptrain_tensor *start, const ptrain_tensor *direction, float distance) {
    float *values = values_of(start), *steps = values_of(direction);
    for (int64_t i = 0; i < ptrain_tensor_count(start); i++)
        values[i] += distance * steps[i];
    ptrain_tensor *result;
    assert_ok(ptrain_tensor_from_host(ptrain_tensor_device(start), PTRAIN_FP32, ptrain_tensor_rank(start),
                                      ptrain_tensor_sizes(start), values, &result));
    free(values);
    free(steps);
    return result;
}

/* Of the loss output · weights, along a random direction of the named parameter, or else of the input. */
static void check_slope(ptrain_model *model, const char *name, ptrain_tensor *input,
                        const ptrain_tensor *weights, ptrain_tensor *gradient) {
    const float distance = 3e-3F;
    ptrain_tensor *start = input, *direction = random_tensor(tested, 7, ptrain_tensor_rank(gradient),
                                                             ptrain_tensor_sizes(gradient));
    if (name)
        assert_ok(ptrain_model_parameter(model, name, &start));
    double slope = 0;
    for (int side = -1; side <= 1; side += 2) {
        ptrain_tensor *moved = shifted(start, direction, (float)side * distance);
        if (name)
            assert_ok(ptrain_model_set_parameter(model, name, moved));
        ptrain_tensor *output = forward(model, name ? input : moved, PTRAIN_TRAIN);
        slope += side * dot(output, weights) / (2 * distance);
        ptrain_tensor_free(output);
        ptrain_tensor_free(moved);
    }
    if (!(fabs(dot(gradient, direction) - slope) <= 2e-3 * (1 + fabs(slope))))
        stop_test("%s has the slope %g, not %g", ptrain_tensor_name(gradient), dot(gradient, direction),
                  slope);
    if (name) {
        assert_ok(ptrain_model_set_parameter(model, name, start));
        ptrain_tensor_free(start);
    }
    ptrain_tensor_free(direction);
    ptrain_tensor_free(gradient);
}

static void gradients_match_finite_differences_across_devices(void **state) {
    ptrain_model *model = open_model(MIXED, "", PTRAIN_SHAPE(IMAGE));
    assert_ok(ptrain_model_place(model, "norm", "bend", other));
    assert_ok(ptrain_model_place(model, "b", "b", other));
    assert_ptr_equal(ptrain_model_device(model, "bend"), other);
    assert_ptr_equal(ptrain_model_device(model, "flat"), tested);
    ptrain_tensor *input = random_tensor(tested, 1, PTRAIN_SHAPE(ROWS, IMAGE)), *input_gradient,
                  *weights = random_tensor(tested, 2, PTRAIN_SHAPE(ROWS, 4));
    ptrain_tensor_free(forward(model, input, PTRAIN_TRAIN_INPUT_TOO));
    assert_ok(ptrain_model_backward(model, weights, PTRAIN_RELEASE, &input_gradient));
    check_slope(model, NULL, input, weights, input_gradient);
    for (int i = 0; i < ptrain_model_parameter_count(model); i++) {
        const char *name = ptrain_model_parameter_name(model, i);
        if (!strstr(name, "running"))
            check_slope(model, name, input, weights, gradient_of(model, name));
    }
    ptrain_tensor_free(input);
    ptrain_tensor_free(weights);
    ptrain_model_free(model);
}

static void backward_runs_again_if_asked(void **state) {
    const char *const precisions[] = {"train.precision=fp32", "train.precision=bf16"};
    int64_t before = counter_of(tested, PTRAIN_ALLOCATED);
    for (int i = 0; i < PT_LENGTH(precisions); i++) {
        ptrain_model *model =
            open_model("a=linear 8; b=relu; c=dropout 0.3; d=layernorm; e=batchnorm; f=wave 4; g=tanh",
                       precisions[i], PTRAIN_SHAPE(3));
        ptrain_tensor *input = random_tensor(tested, 1, PTRAIN_SHAPE(ROWS, 3)), *first, *second,
                      *weights = random_tensor(tested, 2, PTRAIN_SHAPE(ROWS, 4));
        ptrain_tensor_free(forward(model, input, PTRAIN_TRAIN_INPUT_TOO));
        assert_ok(ptrain_model_backward(model, weights, PTRAIN_KEEP, &first));
        ptrain_tensor *once = gradient_of(model, "a.weight");
        ptrain_tensor_free(forward(model, input, PTRAIN_EVALUATE)); /* which leaves the kept one alone */
        assert_ok(ptrain_model_backward(model, weights, PTRAIN_RELEASE, &second));
        assert_true(dot(once, once) > 0);
        assert_int_equal(ptrain_tensor_type(first), PTRAIN_FP32);
        assert_same_values(first, second, 0);
        assert_same_values(gradient_of(model, "a.weight"), shifted(once, once, 1), 1e-5);
        assert_refused(ptrain_model_backward(model, weights, PTRAIN_RELEASE, NULL), "no forward is kept");
        assert_same_values(input, random_tensor(tested, 1, PTRAIN_SHAPE(ROWS, 3)), 0);
        assert_same_values(weights, random_tensor(tested, 2, PTRAIN_SHAPE(ROWS, 4)), 0);
        ptrain_tensor_free(once);
        ptrain_model_free(model);
    }
    assert_int_equal(counter_of(tested, PTRAIN_ALLOCATED), before);
}

static void step_by_hand(ptrain_model *model, ptrain_tensor *input, const ptrain_tensor *targets) {
    assert_ok(ptrain_tensor_move(input, ptrain_model_device(model, NULL)));
    ptrain_tensor *output = forward(model, input, PTRAIN_TRAIN), *errors = shifted(output, targets, -1),
                  *gradient = shifted(errors, errors, 2.0F / (float)ptrain_tensor_count(output) - 1);
    assert_ok(ptrain_model_backward(model, gradient, PTRAIN_RELEASE, NULL));
    assert_ok(ptrain_model_update(model, 0.05));
    ptrain_tensor_free(output);
    ptrain_tensor_free(errors);
    ptrain_tensor_free(gradient);
}

/* Adam's moments and its count of steps must follow each move. */
static void training_by_hand_matches_a_run(void **state) {
    const char *settings =
        "data.dataset=synthetic; data.samples=8; data.shape=2,3,3; train.loss=mse; train.eps=1e-3; "
        "train.clip_norm=0.5; train.weight_decay=0.1; train.freeze=b.bias, a.phase";
    ptrain_config *config = make_config(MIXED "; drop=dropout 0.2", settings);
    ptrain_model *model, *expected;
    ptrain_run *run;
    assert_ok(ptrain_model_open(context, config, 0, NULL, &model));
    assert_ok(ptrain_run_open(context, config, PTRAIN_NO_FOLDER, &run));
    for (int step = 0; step < 4; step++) {
        ptrain_tensor *input = random_tensor(tested, step, PTRAIN_SHAPE(ROWS + step, IMAGE)),
                      *targets = random_tensor(tested, 9, PTRAIN_SHAPE(ROWS + step, 4));
        assert_ok(ptrain_run_step_on(run, input, targets, 0.05));
        step_by_hand(model, input, targets);
        assert_ok(step == 1 ? ptrain_model_move(model, other)
                            : ptrain_model_place(model, "a", "b", step ? tested : other));
        ptrain_tensor_free(input);
        ptrain_tensor_free(targets);
    }
    assert_ok(ptrain_run_save(run, "run.safetensors"));
    assert_ok(ptrain_config_set(config, "train.init=run.safetensors"));
    assert_ok(ptrain_model_open(context, config, 0, NULL, &expected));
    assert_same_weights(model, expected, 2e-5);
    ptrain_run_free(run);
    ptrain_model_free(model);
    ptrain_model_free(expected);
    ptrain_config_free(config);
}

static void weights_are_copied_saved_and_loaded(void **state) {
    ptrain_model *model = open_model(MIXED, "train.seed=1; train.freeze=out.*", PTRAIN_SHAPE(IMAGE)),
                 *copy = open_model(MIXED, "", PTRAIN_SHAPE(IMAGE)),
                 *loaded = open_model(MIXED, "", PTRAIN_SHAPE(IMAGE)),
                 *wider = open_model(MIXED "; out=linear 5", "", PTRAIN_SHAPE(IMAGE));
    assert_int_equal(ptrain_model_trainable_count(model), 27 + 6 + 78 + 42);
    assert_ok(ptrain_model_move(copy, other));
    assert_ok(ptrain_model_copy_weights(copy, model));
    assert_ok(ptrain_model_save(copy, "copy.safetensors"));
    assert_ok(ptrain_model_load(loaded, "copy.safetensors"));
    assert_same_weights(loaded, model, 0);
    assert_refused(ptrain_model_copy_weights(model, wider), "out.weight has the shape (4, 6)");
    assert_refused(ptrain_model_load(wider, "copy.safetensors"), "out.weight has the shape (4, 6)");
    assert_refused(ptrain_model_load(model, "absent"), "absent");
    assert_same_weights(model, copy, 0);
    ptrain_model_free(model);
    ptrain_model_free(copy);
    ptrain_model_free(loaded);
    ptrain_model_free(wider);
}

static void a_language_model_takes_tokens(void **state) {
    ptrain_model *model = open_model("",
                                     "model.preset=gpt2; model.layers=1; model.width=8; model.heads=2; "
                                     "model.context=3; model.vocab=7",
                                     0, NULL);
    ptrain_tensor *tokens, *wrong, *output;
    assert_ok(
        ptrain_tensor_from_host(tested, PTRAIN_INT64, PTRAIN_SHAPE(1, 3), (int64_t[]){1, 6, 0}, &tokens));
    assert_ok(ptrain_tensor_full_like(tokens, 7, &wrong));
    assert_refused(ptrain_model_forward(model, wrong, PTRAIN_EVALUATE, &output), "vocabulary");
    assert_refused(ptrain_model_forward(model, tokens, PTRAIN_TRAIN_INPUT_TOO, &output), "no gradient");
    if (other != tested)
        assert_refused(ptrain_model_place(model, "lm_head", "lm_head", other), "whose weight it shares");
    output = forward(model, tokens, PTRAIN_TRAIN);
    const char *name = ptrain_model_parameter_name(model, 0);
    assert_ok(ptrain_model_backward(model, output, PTRAIN_KEEP, NULL));
    ptrain_tensor *once = gradient_of(model, name);
    assert_ok(ptrain_model_backward(model, output, PTRAIN_RELEASE, NULL));
    assert_same_values(gradient_of(model, name), shifted(once, once, 1), 1e-5);
    ptrain_tensor_free(once);
    ptrain_tensor_free(tokens);
    ptrain_tensor_free(wrong);
    ptrain_tensor_free(output);
    ptrain_model_free(model);
}

/* A report names blocks by labels that were the model's. */
static void reports_outlive_the_model(void **state) {
    assert_ok(ptrain_memory_reset_peaks(tested));
    ptrain_model *model = open_model("first=linear 4; second=relu", "", PTRAIN_SHAPE(3));
    ptrain_tensor *input = random_tensor(tested, 1, PTRAIN_SHAPE(ROWS, 3)),
                  *output = forward(model, input, PTRAIN_TRAIN);
    ptrain_model_free(model);
    FILE *report = fopen("report", "w");
    assert_ok(ptrain_memory_report(tested, PTRAIN_AT_PEAK, report));
    fclose(report);
    char *text = read_text("report");
    assert_contains(text, "first output");
    free(text);
    ptrain_tensor_free(input);
    ptrain_tensor_free(output);
}

static void misuse_is_refused(void **state) {
    ptrain_model *model = open_model("a=wave 4; b=linear 2", "train.freeze=b.bias", PTRAIN_SHAPE(3));
    ptrain_tensor *input = random_tensor(tested, 1, PTRAIN_SHAPE(ROWS, 3)), *result, *infinite;
    assert_refused(ptrain_model_backward(model, input, PTRAIN_RELEASE, NULL), "no forward is kept");
    ptrain_tensor *output = forward(model, input, PTRAIN_TRAIN);
    assert_refused(ptrain_model_forward(model, output, PTRAIN_TRAIN, &result), "rows of the shape (3)");
    assert_refused(ptrain_model_forward(NULL, input, PTRAIN_TRAIN, &result), "'model' is NULL");
    assert_refused(ptrain_model_backward(model, input, PTRAIN_KEEP, NULL), "the output is fp32 (5, 2)");
    assert_refused(ptrain_model_backward(model, output, PTRAIN_KEEP, &result), "PTRAIN_TRAIN_INPUT_TOO");
    assert_refused(ptrain_model_gradient(model, "b.bias", &result), "isn't trained");
    assert_refused(ptrain_model_parameter(model, "a.wieght", &result), "did you mean 'a.weight'");
    assert_refused(ptrain_model_set_parameter(model, "a.weight", input), "(4, 3)");
    assert_refused(ptrain_model_place(model, "b", "a", tested), "comes after");
    assert_refused(ptrain_model_update(model, NAN), "learning rate");
    assert_ok(ptrain_tensor_full(tested, PTRAIN_FP32, PTRAIN_SHAPE(4), INFINITY, &infinite));
    assert_ok(ptrain_model_set_gradient(model, "a.phase", infinite));
    assert_error(ptrain_model_update(model, 1), PTRAIN_FAILED, "aren't finite");
    assert_ok(ptrain_model_zero_gradients(model));
    assert_ok(ptrain_model_update(model, 1));
    assert_refused(ptrain_model_backward(model, output, PTRAIN_RELEASE, NULL), "before any weight changes");
    faults.forward = true;
    assert_error(ptrain_model_forward(model, input, PTRAIN_TRAIN, &result), PTRAIN_FAILED,
                 "layer a: forward was sabotaged");
    faults.forward = false;
    assert_ok(ptrain_tensor_move(input, other));
    if (other != tested)
        assert_refused(ptrain_model_forward(model, input, PTRAIN_TRAIN, &result),
                       pt_phrase_of("is on %s, but layer a is on cuda:0", ptrain_device_name(other)).text);
    ptrain_tensor_free(input);
    ptrain_tensor_free(output);
    ptrain_tensor_free(infinite);
    ptrain_model_free(model);
}

static void bad_configs_are_refused(void **state) {
    ptrain_config *config = make_config("a=wave 0", "");
    ptrain_model *model;
    assert_refused(ptrain_model_open(context, config, 0, NULL, &model), "data.shape");
    assert_refused(ptrain_model_open(context, config, PTRAIN_SHAPE(3), &model),
                   "the program: layer a: a sample's shape");
    assert_refused(ptrain_config_set(config, "train.lr=%s", "fast"), "train.lr");
    assert_refused(ptrain_config_add_layer(config, "a", "relu"), "already");
    assert_refused(ptrain_config_define_layer(config, &wave_layer), "already");
    assert_refused(ptrain_config_set_loss(config, &(ptrain_loss){0}), ".size = sizeof(ptrain_loss)");
    assert_refused(ptrain_config_set_source(config, &(ptrain_source){sizeof(ptrain_source)}), "shape");
    struct {
        ptrain_loss loss;
        int64_t newer;
    } grown = {{sizeof grown, .compute = cosh_loss.compute}, 1};
    assert_refused(ptrain_config_set_loss(config, &grown.loss), "newer than the library");
    grown.newer = 0;
    assert_ok(ptrain_config_set_loss(config, &grown.loss));
    assert_ok(ptrain_config_set(config, "layers.a=wave 2 gian=3"));
    assert_refused(ptrain_model_open(context, config, PTRAIN_SHAPE(3), &model), "did you mean 'gain'");
    ptrain_config_free(config);
    assert_refused(ptrain_config_open("absent.ini", &config), "absent.ini");
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_match_finite_differences_across_devices),
        cmocka_unit_test(backward_runs_again_if_asked),
        cmocka_unit_test(training_by_hand_matches_a_run),
        cmocka_unit_test(weights_are_copied_saved_and_loaded),
        cmocka_unit_test(a_language_model_takes_tokens),
        cmocka_unit_test(reports_outlive_the_model),
        cmocka_unit_test(misuse_is_refused),
        cmocka_unit_test(bad_configs_are_refused),
    };
    return cmocka_run_group_tests(tests, open_context, close_context);
}
