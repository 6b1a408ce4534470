#include "parallel/placement/contention.h"
#include "tests/support/testing.h"

static void fellow_workers_arent_other_programs(void **state) {
    pt_core_use both = {0, {true, true}, .busy = 4, .total = 4, .own = 2}, workers[] = {both, both};
    assert_near(pt_contention_of(workers, 2), 0, 0);
    workers[1].host = 1;
    assert_near(pt_contention_of(workers, 2), 0.5, 0);
    assert_contains(pt_contention_describe(0.5).text, "busy: other programs took 50%");
    assert_string_equal(pt_contention_describe(0.1).text, "");
}

static void the_worst_core_counts_but_not_a_few_ticks(void **state) {
    pt_core_use workers[] = {{0, {true, false}, 3, 3, 3}, {0, {false, true}, 4, 4, 1}};
    assert_near(pt_contention_of(workers, 2), 0.75, 0);
    assert_near(pt_contention_of(&(pt_core_use){0, {true}, 0.04, 0.04, 0.01}, 1), 0, 0);
}

static void the_system_tells_its_cores_times(void **state) {
    pt_core_use use = pt_core_use_now(&(pt_world){.size = 1});
    assert_true(use.busy > 0 && use.total > use.busy);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(fellow_workers_arent_other_programs),
                                       cmocka_unit_test(the_worst_core_counts_but_not_a_few_ticks),
                                       cmocka_unit_test(the_system_tells_its_cores_times)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
