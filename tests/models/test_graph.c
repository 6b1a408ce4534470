#include "models/flat_params.h"
#include "tests/support/testing.h"

static void shapes_and_names_are_pytorchs(void **state) {
    pt_graph graph;
    assert_ok(build_graph(&graph, PT_SHAPE(2, 7), "a linear 5; f flatten; b linear 3 bias=no", NULL));
    assert_string_equal(graph.nodes[0].parameters[0].name, "a.weight");
    assert_true(pt_shape_equal(graph.nodes[0].parameters[0].shape, PT_SHAPE(5, 7)));
    assert_true(pt_shape_equal(graph.nodes[2].parameters[0].shape, PT_SHAPE(3, 10)));
    assert_near(graph.nodes[2].parameters[0].scale, 1 / sqrt(10), 1e-7);
    assert_int_equal(pt_graph_count_parameters(&graph, (pt_range){0, 3}, false), 35 + 5 + 30);
    pt_graph_destroy(&graph);
}

static void mistakes_in_layers_are_named(void **state) {
    static const char *const cases[][2] = {
        {"a liner 5", "did you mean 'linear'?"},
        {"a linear", "linear needs its argument 'out'"},
        {"a linear 784 256", "one argument too many"},
        {"a linear 0", "0 is too small"},
        {"a linear 2.5", "not a whole number"},
        {"a linear 5 bais=false", "did you mean 'bias'?"},
        {"a dropout 1.5", "1.5 is too large"},
        {"fc1 linear 5; b add with=fc2", "did you mean 'fc1'?"},
        {"a linear 5; b add with=input", "layer b: can't add values of the shapes (5) and (4)"},
        {"a linear 5; b linear 5 from=input", "layer a: no later layer reads it"},
        {"input linear 5", "the model's input"},
    };
    pt_graph graph;
    for (int i = 0; i < PT_LENGTH(cases); i++)
        assert_refused(build_graph(&graph, PT_SHAPE(4), cases[i][0], NULL), cases[i][1]);
    assert_refused(build_graph(&graph, PT_SHAPE(4), "fc1 linear 5", "fc1"),
                   "the pattern 'fc1' matches no tensor");
}

static void frozen_layers_get_no_gradients(void **state) {
    pt_graph graph;
    assert_ok(build_graph(&graph, PT_SHAPE(64), "a linear 64; r relu; b linear 64; c linear 64; d linear 64",
                          "a.*,c.weight"));
    assert_false(graph.values[2].needs_gradient);
    assert_false(pt_graph_passes_gradient(&graph, 2));
    pt_flat_params flat = {0};
    assert_ok(pt_flat_params_plan(&flat, &graph,
                                  &(pt_portion){{{0, 5}}, 1, sizeof(float) * 64 * 64, .shard_count = 1}));
    assert_int_equal(flat.gradient_count, 2 * 64 * 64 + 3 * 64);
    assert_int_equal(flat.counts[PT_FLOATS], 4 * 64 * 65);
    assert_int_equal(flat.trained_count, 2);
    assert_int_equal(flat.buckets[0].first_node, 4);
    assert_int_equal(flat.buckets[1].first_node, 2);
    pt_flat_params_destroy(&flat);
    pt_graph_destroy(&graph);
}

static void relu_is_fused_only_where_nothing_else_reads_its_input(void **state) {
    pt_graph graph;
    assert_ok(build_graph(&graph, PT_SHAPE(4), "a linear 4; r relu; b linear 4; s relu; c add with=b", NULL));
    assert_true(graph.nodes[0].applies_relu && graph.nodes[1].already_done);
    assert_false(graph.nodes[2].applies_relu || graph.nodes[3].already_done);
    pt_graph_destroy(&graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shapes_and_names_are_pytorchs),
        cmocka_unit_test(mistakes_in_layers_are_named),
        cmocka_unit_test(frozen_layers_get_no_gradients),
        cmocka_unit_test(relu_is_fused_only_where_nothing_else_reads_its_input),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
