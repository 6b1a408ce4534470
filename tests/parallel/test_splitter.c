#include "parallel/comm/scatter.h"
#include "parallel/layout/splitter.h"
#include "tests/support/testing.h"

static void five_equal_layers_leave_none_of_four_stages_empty(void **state) {
    pt_graph graph;
    assert_ok(
        build_graph(&graph, PT_SHAPE(8), "a linear 8; b linear 8; c linear 8; d linear 8; e linear 8", NULL));
    int cuts[7];
    assert_ok(pt_split_by_time(&graph, 4, NULL, NULL, cuts));
    assert_memory_equal(cuts, ((int[]){0, 2, 3, 4, 5}),
                        5 * sizeof(int)); /* the first needs no input gradient */
    assert_refused(pt_split_by_time(&graph, 6, NULL, NULL, cuts),
                   "6 stages are more than the model's 5 layers");
    pt_graph_destroy(&graph);
}

static double cost_between(const pt_graph *graph, int first, int end) {
    return first < end ? pt_split_node_cost(graph, first) + cost_between(graph, first + 1, end) : 0;
}

static double best_by_trying_all(const pt_graph *graph, int first, int stages) {
    double best = stages == 1 ? cost_between(graph, first, graph->node_count) : INFINITY;
    for (int end = first + 1; stages > 1 && end + stages - 1 <= graph->node_count; end++)
        best = fmin(best, fmax(cost_between(graph, first, end), best_by_trying_all(graph, end, stages - 1)));
    return best;
}

static void splits_are_within_two_percent_of_the_best(void **state) {
    uint64_t seed = 0;
    for (int turn = 0; turn < 200; turn++) {
        int layers = 1 + draw(&seed, 10), stages = 1 + draw(&seed, layers), cuts[11];
        pt_phrase text = {""};
        for (int i = 0; i < layers; i++)
            pt_phrase_append(&text, "l%d %s;", i,
                             draw(&seed, 3) ? pt_phrase_of("linear %d", 1 + draw(&seed, 500)).text : "relu");
        pt_graph graph;
        assert_ok(build_graph(&graph, PT_SHAPE(100), text.text, NULL));
        assert_ok(pt_split_by_time(&graph, stages, NULL, NULL, cuts));
        assert_true(cuts[0] == 0 && cuts[stages] == layers);
        for (int stage = 0; stage < stages; stage++) {
            assert_true(cuts[stage] < cuts[stage + 1]);
            assert_true(cost_between(&graph, cuts[stage], cuts[stage + 1]) <=
                        1.0201 * best_by_trying_all(&graph, 0, stages));
        }
        pt_graph_destroy(&graph);
    }
}

static void a_split_by_names_is_taken_or_refused(void **state) {
    pt_graph graph;
    assert_ok(build_graph(&graph, PT_SHAPE(8), "fc1 linear 8; act relu; fc2 linear 8; fc3 linear 8", NULL));
    int cuts[4];
    assert_ok(pt_split_by_names(&graph, 3, &(pt_words){(char *[]){"act", "fc3"}, 2}, cuts));
    assert_memory_equal(cuts, ((int[]){0, 1, 3, 4}), sizeof cuts);
    assert_refused(pt_split_by_names(&graph, 3, &(pt_words){(char *[]){"act"}, 1}, cuts), "3 stages need 2");
    assert_refused(pt_split_by_names(&graph, 3, &(pt_words){(char *[]){"fc3", "act"}, 2}, cuts), "empty");
    assert_refused(pt_split_by_names(&graph, 2, &(pt_words){(char *[]){"fc1"}, 1}, cuts), "empty");
    assert_refused(pt_split_by_names(&graph, 2, &(pt_words){(char *[]){"acts"}, 1}, cuts),
                   "did you mean 'act'?");
    pt_graph_destroy(&graph);
}

static void shares_cover_every_row_once(void **state) {
    const pt_shares all[] = {{4, NULL}, {4, (double[]){3, 0, 1, 0}}, {3, (double[]){0.1, 0.7, 0.2}}};
    for (int i = 0; i < PT_LENGTH(all); i++)
        for (int64_t rows = 0; rows < 100; rows++) {
            int64_t next = 0;
            for (int replica = 0; replica < all[i].replicas; replica++) {
                pt_range share = pt_share_of(all[i], rows, replica);
                assert_true(share.first == next && share.count >= 0);
                next += share.count;
            }
            assert_int_equal(next, rows);
        }
    assert_int_equal(pt_share_of(all[0], 9, 0).count, 3);
    assert_int_equal(pt_share_of(all[0], 1, 3).count, 0);
    assert_int_equal(pt_share_of(all[1], 64, 0).count, 48);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(five_equal_layers_leave_none_of_four_stages_empty),
        cmocka_unit_test(splits_are_within_two_percent_of_the_best),
        cmocka_unit_test(a_split_by_names_is_taken_or_refused),
        cmocka_unit_test(shares_cover_every_row_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
