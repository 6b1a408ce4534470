/* Every layer's gradients against finite differences, on the CPU. The kernel suite ties other back ends to
 * it. */
#include "models/pass.h"
#include "runtime/cpu/cpu.h"
#include "tests/support/testing.h"

enum { ROWS = 3 };

/* Each layer under test stands between two linear ones, whose weights' gradients pass through it. */
static const char *const middles[] = {
    "m linear 5",
    "m linear 5 bias=false",
    "m relu",
    "t tanh; m relu", /* not fused */
    "m silu",
    "m tanh",
    "m sigmoid",
    "m gelu",
    "m gelu approximate=tanh",
    "m dropout 0.4",
    "m flatten",
    "s silu; m add with=first",
    "m add with=first",
    "r relu; s linear 4 from=input; m add with=r; n add with=first",
    "m conv2d 3 kernel=2 stride=2 padding=1",
    "m conv2d 4 kernel=2 groups=2 bias=false; t tanh; f flatten",
    "m maxpool2d 2 stride=1 padding=1",
    "m avgpool2d 3 stride=2 padding=1",
    "m global_avgpool",
    "m conv2d 2 kernel=2 dilation=2 padding=1",
    "m conv_transpose2d 3 kernel=3 padding=1 output_padding=1",
    "m upsample 3",
    "m groupnorm 2 eps=0.1",
    "t conv2d 3 kernel=1; m concat with=first",
    "t tanh; m concat with=first dim=1",
    "m reshape 4,-1,2",
    "m transpose",
    "m adaptive_avgpool2d 2",
    "m batchnorm",
    "c conv2d 2 padding=1; a add with=first; f flatten; m batchnorm eps=0.1",
    "t tanh; m batchnorm eps=0.1; a add with=first; r relu", /* these three are fused */
    "m batchnorm eps=0.1; r relu; a add with=first",
    "t tanh; a add with=first; m layernorm eps=0.1; b add with=a",
    "m layernorm eps=0.1",
    "m rmsnorm eps=0.1",
    "t tanh; a add with=first; m rmsnorm eps=0.1; b add with=a",
    "t tanh; m mul with=first",
    "m mul with=first",
    "g linear 4; s silu; u linear 4 from=first; m mul with=s", /* the SiLU is fused */
    "s linear 4; t tanh; m linear 4 tie=s",
    "b tanh; c linear 4; d sigmoid; m blend b=b c=c d=first",
    "b tanh; m blend b=b c=b d=first",                        /* one value as three inputs */
    "b linear 3; c tanh; m blend from=input b=b c=c d=input", /* two inputs need no gradient */
    "b sigmoid; m diamond with=first",
};

/* These follow an embedding. */
static const char *const sequence_middles[] = {
    "m positions 4",
    "m token_types 2",
    "m class_token",
    "m pool first",
    "m pool last",
    "m pool mean",
    "m conv1d 2 kernel=2 dilation=2 padding=1; b batchnorm eps=0.1",
    "t tanh; m concat with=first",
    "m transpose",
    "m attention 2",
    "m attention 1 causal=false",
    "m attention 2 kv_heads=1 bias=false dropout=0.3",
    "m attention 2 kv_heads=1 rope=3 window=2",
    "m attention 2 split=true head_size=4 qk_norm=0.1 rope=9 rope_factor=2 out_bias=false",
    "m embedding 5 4 from=input; a add with=first",
    "m linear 5 tie=first"};

/* All that the contract allows: tanh(weight · a · b + c · d) saves its four inputs and its output. */
#define AT(tensor) ((float *)(tensor).data)[i]

static pt_status describe_blend(pt_node *node, const pt_shape *inputs) {
    node->shape = inputs[0];
    node->saves = PT_SAVES_OUTPUT | (PT_SAVES_INPUT(4) - 1);
    pt_node_add_parameter(node, "weight", PT_SHAPE(1), PT_CONSTANT, 0.7);
    node->aux_bytes = pt_shape_count(node->shape) * (int64_t)sizeof(float);
    return PT_OK;
}

static pt_status blend(const pt_layer_call *call, const pt_tensor *in, pt_tensor *output) {
    for (int64_t i = 0; i < pt_tensor_count(output); i++)
        AT(*output) = tanhf(*call->parameters[PT_WEIGHT] * AT(in[0]) * AT(in[1]) + AT(in[2]) * AT(in[3]));
    return PT_OK;
}

static pt_status blend_back(const pt_layer_call *call, const pt_saved *saved,
                            const pt_tensor *output_gradient, pt_tensor *found) {
    for (int64_t i = 0; i < pt_tensor_count(output_gradient); i++) {
        float slope = AT(*output_gradient) * (1 - AT(saved->output) * AT(saved->output));
        ((float *)call->aux)[i] = slope;
        for (int input = 0; input < 4; input++)
            if (found[input].data)
                AT(found[input]) =
                    slope * AT(saved->inputs[input ^ 1]) * (input < 2 ? *call->parameters[PT_WEIGHT] : 1);
    }
    return PT_OK;
}

static pt_status blend_weight(const pt_layer_call *call, const pt_tensor *in,
                              const pt_tensor *output_gradient, const pt_gradient *gradients) {
    float sum = gradients->accumulate ? *gradients->data : 0;
    for (int64_t i = 0; i < pt_tensor_count(output_gradient); i++)
        sum += ((float *)call->aux)[i] * AT(in[0]) * AT(in[1]);
    *gradients->data = sum;
    return PT_OK;
}

static const pt_layer_type blend_layer = {
    .name = "blend",
    .options = {{"b", PT_OPTION_LAYER}, {"c", PT_OPTION_LAYER}, {"d", PT_OPTION_LAYER}},
    .describe = describe_blend,
    .forward = blend,
    .backward_input = blend_back,
    .backward_weight = blend_weight,
};

/* No chain: five projections of its two inputs, which meet again. */
static pt_status expand_diamond(pt_builder *builder, const pt_node *layer, const pt_shape *inputs) {
    static const char *const parts[] = {"a.", "b.", "c.", "d."};
    pt_node meeting = {&blend_layer, .input_count = 4},
            linear = {&pt_linear_layer, .options = {(double)pt_shape_last(inputs[0])}, .input_count = 1};
    for (int i = 0; i < 4; i++) {
        strcpy(linear.part, parts[i]);
        linear.inputs[0] = layer->inputs[i % 2];
        PT_TRY(pt_builder_add(builder, linear, &meeting.inputs[i]));
    }
    strcpy(linear.part, "out.");
    PT_TRY(pt_builder_add(builder, meeting, linear.inputs));
    return pt_builder_add(builder, linear, &(int){0});
}

static const pt_layer_type diamond_layer = {
    .name = "diamond", .options = {{"with", PT_OPTION_LAYER}}, .expand = expand_diamond};

typedef struct {
    pt_device device;
    pt_graph graph;
    pt_stage stage;
    pt_pass pass;
    pt_tensor input;
} model;

static float coefficient(int64_t index) {
    return pt_random_signed(pt_philox((pt_random){7, 0}, (uint64_t)index).word[0]);
}

static void take_sums(model *model, int node, bool goes_back) {
    if (model->graph.nodes[node].sum_count > 0)
        assert_ok(pt_pass_take_sums(&model->pass, node, goes_back, &(pt_tensor){0}));
}

/* The objective is a fixed random sum of the outputs. */
static double run(model *model, bool accumulate) {
    pt_pass *pass = &model->pass;
    int nodes = model->graph.node_count;
    if (!accumulate)
        assert_ok(pt_stage_begin_step(&model->stage));
    pt_pass_at(pass, 0)->value = pt_tensor_rows(&model->input, pass->rows);
    for (int node = 0; node < nodes; node++) {
        take_sums(model, node, false);
        assert_ok(pt_pass_forward(pass, node, PT_MAKES_OUTPUT | PT_SAVES));
    }
    pt_pass_slot *output = pt_pass_at(pass, nodes);
    assert_ok(pt_pass_take(pass, nodes, true, &output->gradient));
    double objective = 0;
    for (int64_t i = 0; i < pt_tensor_count(&output->value); i++) {
        ((float *)output->gradient.data)[i] = coefficient(i);
        objective += (double)coefficient(i) * ((float *)output->value.data)[i];
    }
    pt_tensor_release(&output->value);
    for (int node = nodes - 1; node >= 0; node--) {
        take_sums(model, node, true);
        assert_ok(pt_pass_backward_input(pass, node));
    }
    for (int node = nodes - 1; node >= 0; node--) /* late, as a schedule may ask */
        if (pt_node_is_trainable(&model->graph.nodes[node]))
            assert_ok(pt_pass_backward_weight(pass, node));
    return objective;
}

static void compare_with_differences(model *model, const char *name) {
    const float nudge = 2e-3F;
    run(model, false);
    run(model, true);
    int64_t count = pt_tensor_count(&model->stage.gradients);
    float *weights = model->stage.weights[PT_FLOATS].data, doubled[2048], largest = 0;
    assert_true(count <= PT_LENGTH(doubled));
    memcpy(doubled, model->stage.gradients.data, (size_t)count * sizeof(float));
    for (int64_t i = 0; i < count; i++) {
        float weight = weights[i];
        weights[i] = weight + nudge;
        double above = run(model, false);
        weights[i] = weight - nudge;
        double slope = (above - run(model, false)) / (2 * nudge);
        weights[i] = weight;
        if (!(fabs(slope - doubled[i] / 2) < 5e-4))
            stop_test("%s: gradient %d is %g, but the difference is %g", name, (int)i, doubled[i] / 2, slope);
        largest = fmaxf(largest, fabsf(doubled[i]));
    }
    assert_true(largest > 0.1);
}

static void check_model(const char *middle, bool reads_tokens, bool *is_covered) {
    model model = {0};
    pt_shape shape = reads_tokens ? PT_SHAPE(3) : PT_SHAPE(2, 3, 3);
    assert_ok(pt_device_open(&model.device, &pt_cpu_backend, (pt_device_request){.threads = 1}));
    assert_ok(build_graph_with(
        (const pt_layer_type *[]){&blend_layer, &diamond_layer, NULL}, &model.graph, shape,
        pt_phrase_of("first %s 4; %s; last linear 2", reads_tokens ? "embedding 5" : "linear", middle).text,
        NULL));
    pt_portion whole = {{{0, model.graph.node_count}}, 1, PT_MIB, .shard_count = 1};
    assert_ok(pt_stage_open(&model.stage, &model.device, &model.graph, &whole, 1));
    assert_ok(pt_stage_draw_weights(&model.stage));
    assert_ok(pt_pass_open(&model.pass, &model.stage, (pt_range){0, model.graph.node_count}));
    model.pass.rows = (pt_range){0, ROWS};
    model.pass.training = true;
    model.pass.summed_rows = ROWS;
    assert_ok(pt_tensor_take(&model.device, model.graph.values[0].type, pt_shape_of_batch(ROWS, shape),
                             (pt_label){PT_FOR_BATCHES, "inputs"}, &model.input));
    for (int64_t i = 0; i < pt_tensor_count(&model.input); i++)
        if (reads_tokens)
            ((int64_t *)model.input.data)[i] = i * i % 5;
        else
            ((float *)model.input.data)[i] = 2 * coefficient(1000 + i);

    run(&model, false);
    int64_t allocated = model.device.allocator.counters.allocated;
    compare_with_differences(&model, middle);
    assert_int_equal(model.device.allocator.counters.allocated, allocated);
    for (int type = 0; type < pt_layer_type_count(); type++)
        is_covered[type] |= strstr(middle, pt_phrase_of("m %s", pt_layer_type_at(type)->name).text) != NULL;
    pt_pass_close(&model.pass);
    pt_stage_close(&model.stage);
    pt_graph_destroy(&model.graph);
    pt_device_close(&model.device);
}

static void every_layer_matches_finite_differences(void **state) {
    bool is_covered[64] = {0};
    for (size_t i = 0; i < sizeof middles / sizeof(char *); i++)
        check_model(middles[i], false, is_covered);
    for (size_t i = 0; i < sizeof sequence_middles / sizeof(char *); i++)
        check_model(sequence_middles[i], true, is_covered);
    for (int type = 0; type < pt_layer_type_count(); type++)
        if (!is_covered[type])
            stop_test("no model here tests the layer %s", pt_layer_type_at(type)->name);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_layer_matches_finite_differences)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
