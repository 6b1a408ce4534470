/* shares = auto, on made-up times. */
#include "parallel/planner/balancer.h"
#include "tests/support/testing.h"

enum { REPLICAS = 3, BATCH = 90 };

static pt_layout layout;
static pt_balancer balancer;
static uint64_t seed;

static void start(const double *largest_shares) {
    layout = (pt_layout){.mesh = {1, REPLICAS, 1},
                         .micro_batches = 1,
                         .batch_size = BATCH,
                         .shares = {REPLICAS},
                         .largest_shares = largest_shares};
    pt_balancer_close(&balancer);
    assert_ok(pt_balancer_open(&balancer, &layout));
}

/* Each time is off by up to 5%. */
static void run_steps(int steps, double last_slowness) {
    for (int step = 0; step < steps; step++) {
        double seconds[REPLICAS];
        int64_t total = 0;
        for (int replica = 0; replica < REPLICAS; replica++) {
            int64_t rows = pt_layout_replica_rows(&layout, BATCH, replica);
            total += rows;
            assert_in_range(rows, 1, pt_layout_most_rows(&layout, replica));
            seconds[replica] = 0.01 * (double)rows * (replica == REPLICAS - 1 ? last_slowness : 1) *
                               (0.95 + 0.001 * draw(&seed, 101));
        }
        assert_int_equal(total, BATCH);
        if (pt_balancer_observe(&balancer, seconds))
            pt_balancer_apply(&balancer);
    }
}

static const double roomy[] = {0.66, 0.66, 0.66};

static void rows_leave_a_slow_replica_and_come_back(void **state) {
    start(roomy);
    run_steps(4, 4);
    assert_near(balancer.rows[2], 10, 1);
    run_steps(4, 1);
    assert_near(balancer.rows[2], 30, 2);
    run_steps(20, 1000);
    assert_near(balancer.rows[2], 1, 0);
    run_steps(20, 1);
    assert_near(balancer.rows[2], 30, 3);
}

static void noise_and_single_hitches_change_nothing(void **state) {
    start(roomy);
    for (int round = 0; round < 200; round++) {
        run_steps(9, 1);
        run_steps(1, 5);
    }
    assert_int_equal(balancer.changes, 0);
    start(roomy);
    run_steps(2000, 2);
    assert_int_equal(balancer.changes, 1);
}

static void no_replica_gets_more_than_it_has_room_for(void **state) {
    static const double tight[] = {0.35, 0.5, 0.5};
    start(tight);
    run_steps(20, 50);
    assert_near(balancer.rows[0], 31, 0);
    assert_near(balancer.rows[1], 45, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(rows_leave_a_slow_replica_and_come_back),
                                       cmocka_unit_test(noise_and_single_hitches_change_nothing),
                                       cmocka_unit_test(no_replica_gets_more_than_it_has_room_for)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
