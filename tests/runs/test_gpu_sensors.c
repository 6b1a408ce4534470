/* NVML's readings in a run's files, and a throttled GPU, on simulated GPUs whose kernels take a counted time.
 */
#include "tests/support/runs.h"

#define COUNTED "SIMULATED_OPERATION_NS=1000000000 a.ini"

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text("a.ini", "[data]\ndataset = synthetic\nshape = 8\nsamples = 64\n[layers]\na = linear 8\nb = "
                        "linear 8\nc = linear 8\nd = linear 8\n"
                        "[train]\nsteps = 12\nbatch_size = 16\n[output]\nlog_every = 4\n");
    return 0;
}

static pt_phrase sensor(int rank, const char *name) {
    return summary_json("run", pt_phrase_of("workers/%d/gpu/%s", rank, name).text);
}

static void each_worker_reports_its_own_gpu(void **state) {
    train("run", 2, COUNTED " device.ids=2,1");
    assert_string_equal(sensor(0, "sm_clock_mhz").text, "1770");
    assert_string_equal(sensor(1, "sm_clock_mhz").text, "1785");
    assert_string_equal(sensor(0, "memory_clock_mhz").text, "2619");
    assert_string_equal(sensor(0, "power_watts").text, "460");
    assert_string_equal(sensor(0, "temperature_celsius").text, "57");
    assert_string_equal(sensor(0, "throttle_reasons").text, "[]");
    assert_true(summary_number("run", "workers/0/gpu/memory_used_bytes") > 0);
    assert_in_range(summary_number("run", "workers/0/gpu/utilisation"), 0, 100);
    assert_null(strstr(summary_json("run", "straggler").text, "throttled"));
    assert_string_equal(shell("grep -c '\"rank\":1,.*\"temperature_celsius\":56' run/metrics.jsonl").output,
                        "3\n");
    assert_int_equal(shell("grep -q 'id=clock' run/report.html && grep -q '1,785' run/report.html").status,
                     0);
}

static void a_throttled_gpu_is_named_with_its_reason(void **state) {
    static const char *const kinds[][2] = {
        {"thermal", "thermal"}, {"power", "power_cap"}, {"brake", "power_brake"}};
    for (int i = 0; i < PT_LENGTH(kinds); i++) {
        outcome result = train("run", 4, "SIMULATED_THROTTLE=%d:%s:70 " COUNTED " parallel.mode=%s", i + 1,
                               kinds[i][0], i == 1 ? "hybrid" : "data");
        assert_contains(result.output, pt_phrase_of("waited for worker %d, cuda:%d", i + 1, i + 1).text);
        assert_string_equal(summary_json("run", "straggler/cause").text, "\"throttled\"");
        assert_contains(summary_json("run", "straggler/explanation").text, kinds[i][1]);
        assert_near(summary_number("run", pt_phrase_of("workers/%d/gpu/throttled", i + 1).text), 1, 0);
    }
}

static void without_sensors_it_is_just_a_slower_device(void **state) {
    train("run", 4, "SIMULATED_NO_SENSORS=1 SIMULATED_THROTTLE=2:thermal:70 " COUNTED);
    assert_near(summary_number("run", "straggler/rank"), 2, 0);
    assert_string_equal(summary_json("run", "straggler/cause").text, "\"device\"");
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_worker_reports_its_own_gpu),
        cmocka_unit_test(a_throttled_gpu_is_named_with_its_reason),
        cmocka_unit_test(without_sensors_it_is_just_a_slower_device),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
