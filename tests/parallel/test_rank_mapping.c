#include "parallel/layout/layout.h"
#include "tests/support/testing.h"

/* `hosts` has a letter for each rank, and `expected` lists the ranks by mesh coordinate. */
static void assert_seating(const char *layers, pt_layout_options options, int64_t batch_size,
                           const char *hosts, const char *expected) {
    pt_graph graph;
    pt_layout layout;
    uint64_t numbers[8];
    int workers = (int)strlen(hosts);
    for (int rank = 0; rank < workers; rank++)
        numbers[rank] = (uint64_t)hosts[rank];
    assert_ok(build_graph(&graph, PT_SHAPE(64), layers, NULL));
    assert_ok(pt_layout_plan(&layout, &options, &graph, workers, batch_size, NULL));
    assert_ok(pt_layout_map_ranks(&layout, numbers));
    pt_phrase coordinates = {""};
    for (int stage = 0; stage < layout.mesh.stages; stage++)
        for (int member = 0; member < pt_mesh_stage_size(layout.mesh); member++) {
            int rank = pt_mesh_member(layout.mesh, stage, member);
            pt_phrase_append(&coordinates, "%s%d", stage > 0 && member == 0 ? "/" : "", rank);
            assert_int_equal(pt_mesh_stage(layout.mesh, rank), stage);
            assert_int_equal(pt_mesh_replica(layout.mesh, rank) * layout.mesh.slices +
                                 pt_mesh_slice(layout.mesh, rank),
                             member);
        }
    assert_string_equal(coordinates.text, expected);
    pt_layout_destroy(&layout);
    pt_graph_destroy(&graph);
}

static const char four_layers[] = "a linear 64; b linear 64; c linear 64; d linear 64";
static const pt_layout_options hybrid = {.mode = PT_MODE_HYBRID};

static void replicas_share_a_host_where_gradients_outweigh_the_borders(void **state) {
    assert_seating(four_layers, hybrid, 8, "aabb", "01/23");
    assert_seating(four_layers, hybrid, 8, "abab", "02/13");
    assert_seating(four_layers, hybrid, 8, "abbaab", "034/125");
}

static void a_pipeline_shares_a_host_where_the_borders_outweigh_gradients(void **state) {
    assert_seating(four_layers, hybrid, 4096, "aabb", "02/13");
    assert_seating(four_layers, hybrid, 4096, "abab", "01/23");
    assert_seating(four_layers, hybrid, 4096, "aaaa", "01/23");
}

static void sharded_gradients_count_for_each_micro_batch(void **state) {
    pt_layout_options options = {.mode = PT_MODE_HYBRID, .micro_batches = 16};
    assert_seating(four_layers, options, 512, "aabb", "02/13");
    options.sharding = PT_SHARD_GRADIENTS;
    assert_seating(four_layers, options, 512, "aabb", "01/23");
}

static void stages_follow_hosts_and_plain_replicas_follow_ranks(void **state) {
    assert_seating(four_layers, (pt_layout_options){.mode = PT_MODE_MODEL}, 8, "abab", "0/2/1/3");
    assert_seating(four_layers, (pt_layout_options){.mode = PT_MODE_DATA}, 8, "abab", "0123");
}

static void those_that_share_a_layer_share_a_host(void **state) {
    assert_seating(four_layers, (pt_layout_options){.tensor = 2}, 8, "abab", "0213");
    assert_seating(four_layers, (pt_layout_options){.tensor = 2}, 8, "aaabbccc", "01345627");
    assert_seating(four_layers, (pt_layout_options){.mode = PT_MODE_MODEL, .tensor = 2}, 8, "abba", "03/12");
    assert_seating(four_layers, (pt_layout_options){.mode = PT_MODE_HYBRID, .tensor = 2}, 4096, "abababab",
                   "0213/4657");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(those_that_share_a_layer_share_a_host),
        cmocka_unit_test(replicas_share_a_host_where_gradients_outweigh_the_borders),
        cmocka_unit_test(a_pipeline_shares_a_host_where_the_borders_outweigh_gradients),
        cmocka_unit_test(sharded_gradients_count_for_each_micro_batch),
        cmocka_unit_test(stages_follow_hosts_and_plain_replicas_follow_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
