/* Which of a benchmark's layouts wins, from made-up rounds. */
#include "launch/bench/ranking.h"
#include "tests/support/testing.h"

/* Each round takes a second. A rate of 0 ends them. */
static pt_variant timed(const double rates[PT_MAX_ROUNDS]) {
    pt_variant variant = {.worker_count = 2};
    for (pt_timing *timing = &variant.timing; timing->rounds < PT_MAX_ROUNDS && rates[timing->rounds] > 0;
         timing->rounds++) {
        timing->round_rates[timing->rounds] = rates[timing->rounds];
        timing->outcome.samples += (int64_t)rates[timing->rounds];
        timing->outcome.seconds++;
    }
    return variant;
}

#define TIMED(...) timed((double[PT_MAX_ROUNDS]){__VA_ARGS__})

static int winner_of(pt_variant first, pt_variant second) {
    pt_variant both[] = {first, second};
    return (int)(pt_variants_winner((pt_variants){both, 2}) - both);
}

static void the_plainer_wins_unless_the_lead_is_beyond_the_noise(void **state) {
    assert_int_equal(winner_of(TIMED(1000, 1100, 900, 1050, 950), TIMED(1150, 1000, 1050, 1000, 1100)), 0);
    assert_int_equal(winner_of(TIMED(1000, 1000, 1000), TIMED(1020, 1020, 1020)), 0);
    assert_int_equal(winner_of(TIMED(1000), TIMED(1090)), 0);
    assert_int_equal(winner_of(TIMED(1000), TIMED(1200)), 1);
    assert_int_equal(winner_of(TIMED(1000, 1000), TIMED(1150, 1500)), 1);
    assert_int_equal(winner_of(TIMED(1000, 1000, 1000), TIMED(3000, 1000, 2000)), 1);
}

static void a_steady_lead_counts_on_a_machine_whose_speed_wanders(void **state) {
    assert_int_equal(winner_of(TIMED(1000, 1400, 800, 1200, 600), TIMED(1060, 1470, 845, 1275, 630)), 1);
}

static void equal_layouts_seldom_differ_by_noise(void **state) {
    int crowned = 0;
    unsigned short seed[3] = {1, 2, 3};
    for (int trial = 0; trial < 1000; trial++) {
        double rates[2][PT_MAX_ROUNDS];
        for (int i = 0; i < 2 * PT_MAX_ROUNDS; i++)
            rates[i % 2][i / 2] = 1000 + 300 * erand48(seed);
        crowned += winner_of(timed(rates[0]), timed(rates[1]));
    }
    assert_in_range(crowned, 1, 70);
}

static void what_is_only_there_to_compare_wins_only_alone(void **state) {
    pt_variant primary = TIMED(9000), other_result = TIMED(9000), skipped = {.timing.status = PT_REFUSED};
    primary.role = PT_PRIMARY;
    other_result.timing.changes_result = true;
    assert_int_equal(winner_of(primary, TIMED(1000)), 1);
    assert_int_equal(winner_of(other_result, TIMED(1000)), 1);
    assert_int_equal(winner_of(skipped, other_result), 1);
}

/* Of 8 workers, whose layout makes 1,000 samples a second; 0 for none. */
static int better_count(double rate_of_two, double rate_of_four, bool four_change_result) {
    pt_variant all[] = {TIMED(1000), TIMED(rate_of_two), TIMED(9000), TIMED(rate_of_four)};
    all[0].worker_count = 8;
    all[2].batch_size = 2; /* of the weak scaling */
    all[3].worker_count = 4;
    all[3].timing.changes_result = four_change_result;
    const pt_variant *better = pt_variants_better_count((pt_variants){all, PT_LENGTH(all)}, all, 8);
    return better ? better->worker_count : 0;
}

static void fewer_workers_are_named_where_they_are_faster(void **state) {
    assert_int_equal(better_count(500, 1050, false), 0);
    assert_int_equal(better_count(1200, 1250, false), 2);
    assert_int_equal(better_count(1200, 1400, false), 4);
    assert_int_equal(better_count(500, 1400, true), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_plainer_wins_unless_the_lead_is_beyond_the_noise),
        cmocka_unit_test(a_steady_lead_counts_on_a_machine_whose_speed_wanders),
        cmocka_unit_test(equal_layouts_seldom_differ_by_noise),
        cmocka_unit_test(what_is_only_there_to_compare_wins_only_alone),
        cmocka_unit_test(fewer_workers_are_named_where_they_are_faster),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
