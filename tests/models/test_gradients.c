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
};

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

/* The objective is a fixed random sum of the outputs. */
static double run(model *model, bool accumulate) {
    pt_pass *pass = &model->pass;
    int nodes = model->graph.node_count;
    pass->slots[0].value = pt_tensor_rows(&model->input, pass->rows);
    for (int node = 0; node < nodes; node++)
        assert_ok(pt_pass_forward(pass, node, PT_OUTPUT_AND_SAVED_VALUES));
    pt_pass_slot *output = &pass->slots[nodes];
    assert_ok(pt_pass_take(pass, nodes, &output->gradient));
    double objective = 0;
    for (int64_t i = 0; i < pt_tensor_count(&output->value); i++) {
        ((float *)output->gradient.data)[i] = coefficient(i);
        objective += (double)coefficient(i) * ((float *)output->value.data)[i];
    }
    pt_tensor_release(&output->value);
    for (int node = nodes - 1; node >= 0; node--)
        assert_ok(pt_pass_backward_input(pass, node));
    for (int node = nodes - 1; node >= 0; node--) /* late, as a schedule may ask */
        if (pt_node_is_trainable(&model->graph.nodes[node]))
            assert_ok(pt_pass_backward_weight(pass, node, accumulate));
    return objective;
}

static void compare_with_differences(model *model, const char *name) {
    const float nudge = 2e-3F;
    run(model, false);
    run(model, true);
    int64_t count = pt_tensor_count(&model->stage.gradients);
    float *weights = model->stage.weights.data, doubled[1024], largest = 0;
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

static void check_model(const char *middle, bool *is_covered) {
    model model = {0};
    assert_ok(pt_device_open(&model.device, &pt_cpu_backend, (pt_device_request){.threads = 1}));
    assert_ok(build_graph(&model.graph, PT_SHAPE(2, 3),
                          pt_phrase_of("first linear 4; %s; last linear 2", middle).text, NULL));
    pt_portion whole = {{{0, model.graph.node_count}}, 1, PT_MIB, .shard_count = 1};
    assert_ok(pt_stage_open(&model.stage, &model.device, &model.graph, &whole, 1));
    assert_ok(pt_pass_open(&model.pass, &model.stage));
    model.pass.rows = (pt_range){0, ROWS};
    model.pass.training = true;
    assert_ok(pt_tensor_take(&model.device, PT_F32, PT_SHAPE(ROWS, 2, 3), PT_LASTING, &model.input));
    assert_ok(model.device.kernels->fill_uniform(&model.device, (pt_random){3, 0}, 2,
                                                 pt_tensor_count(&model.input), model.input.data));

    run(&model, false);
    int64_t allocated = model.device.allocator.counters.allocated;
    compare_with_differences(&model, middle);
    assert_int_equal(model.device.allocator.counters.allocated, allocated);
    for (int type = 0; type < pt_layer_type_count(); type++)
        is_covered[type] |=
            model.graph.nodes[pt_graph_find(&model.graph, "m")].type == pt_layer_type_at(type);
    pt_pass_close(&model.pass);
    pt_stage_close(&model.stage);
    pt_graph_destroy(&model.graph);
    pt_device_close(&model.device);
}

static void every_layer_matches_finite_differences(void **state) {
    bool is_covered[64] = {0};
    for (size_t i = 0; i < sizeof middles / sizeof(char *); i++)
        check_model(middles[i], is_covered);
    for (int type = 0; type < pt_layer_type_count(); type++)
        if (!is_covered[type])
            stop_test("no model here tests the layer %s", pt_layer_type_at(type)->name);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_layer_matches_finite_differences)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
