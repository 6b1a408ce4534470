/* One command and a hostfile, on two hosts that share a network and no output folder. */
#include "tests/support/runs.h"

static outcome on_two_hosts(const char *mapping, const char *arguments) {
    outcome result = shell("\"$PTRAIN_TWO_HOSTS\" --hostfile hostfile --map-by %s -np 4 \"$PTRAIN_PROGRAM\" "
                           "%s device.type=%s device.timeout=120",
                           mapping, arguments, tested_device_type());
    if (result.status == SKIPPED) {
        fputs(result.output, stdout);
        leave_scratch_folder(NULL);
        exit(SKIPPED);
    }
    return result;
}

static void train_on_two_hosts(const char *mapping, const char *keys) {
    outcome result =
        on_two_hosts(mapping, pt_phrase_of("a.ini output.dir=out/run --overwrite %s", keys).text);
    if (result.status != 0)
        stop_test("%s: exit status %d\n%s", keys, result.status, result.errors);
    assert_runs_match("out/run", "reference", LAYOUT_TOLERANCE);
    assert_int_equal(shell("grep -x run seen_on_beta").status, 1);
}

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text("a.ini", "%s", demanding_config);
    write_text("hostfile", "alpha slots=2\nbeta slots=2\n");
    train_reference("reference", "a.ini");
    return 0;
}

static void replicas_on_two_hosts_match_one_worker(void **state) {
    train_on_two_hosts("slot", "parallel.shard=optimizer");
    assert_string_equal(summary_json("out/run", "workers/1/host").text, "\"alpha\"");
    assert_string_equal(summary_json("out/run", "workers/2/host").text, "\"beta\"");
    /* Fifteen steps' gradients of over 1,000 floats came by the wire. */
    assert_int_equal(
        shell("awk '$1 == \"wire:\" && $2 > 60000 { found = 1 } END { exit !found }' seen_on_beta").status,
        0);
}

static void a_pipeline_crosses_the_network_once_however_ranks_are_dealt(void **state) {
    train_on_two_hosts("node", "parallel.mode=model parallel.schedule=zero_bubble");
    assert_string_equal(summary_json("out/run", "workers/2/host").text, "\"alpha\"");
    assert_near(summary_number("out/run", "workers/2/stage"), 1, 0);
}

static void a_hybrid_keeps_those_that_talk_most_on_one_host(void **state) {
    train_on_two_hosts("node", "parallel.mode=hybrid parallel.shard=gradients parallel.micro_batches=4");
    assert_near(summary_number("out/run", "workers/2/stage"), 0, 0);
    assert_near(summary_number("out/run", "workers/1/stage"), 1, 0);
    /* The borders of six parts outweigh the gradients. */
    train_on_two_hosts("slot", "parallel.mode=hybrid parallel.schedule=interleaved parallel.chunks=3");
    assert_near(summary_number("out/run", "workers/1/replica"), 0, 0);
    assert_near(summary_number("out/run", "workers/2/replica"), 1, 0);
}

static void a_file_that_one_host_lacks_is_named_with_the_host(void **state) {
    shell("mkdir -p out && cp reference/model.safetensors out/");
    assert_run_refused(on_two_hosts("slot", "a.ini parallel.mode=model --weights out/model.safetensors"),
                       "on beta");
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replicas_on_two_hosts_match_one_worker),
        cmocka_unit_test(a_pipeline_crosses_the_network_once_however_ranks_are_dealt),
        cmocka_unit_test(a_hybrid_keeps_those_that_talk_most_on_one_host),
        cmocka_unit_test(a_file_that_one_host_lacks_is_named_with_the_host),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
