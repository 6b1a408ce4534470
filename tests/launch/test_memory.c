/* Runs alone or under mpirun: after the first epoch, with its short batch and its evaluation, the allocator
 * reserves nothing more, and every step gives back what it took. */
#include "launch/train/trainer.h"
#include "tests/support/devices.h"

typedef struct {
    const pt_memory_counters *counters;
    pt_memory_counters earlier;
} watch;

static pt_status compare_counters(void *context, const pt_test_metrics *test) {
    watch *watch = context;
    if (test->epoch == 1)
        watch->earlier = *watch->counters;
    if (memcmp(watch->counters, &watch->earlier, sizeof *watch->counters) != 0)
        return PT_FAIL("epoch %d changed the allocator's counters", (int)test->epoch);
    return PT_OK;
}

static pt_status watch_run(pt_world *world, const char *mode) {
    pt_phrase type = pt_phrase_of("device.type=%s", tested_device_type());
    const char *overrides[] = {"data.dataset=synthetic",
                               "data.shape=8",
                               "data.samples=1100",
                               "data.validation=0.15",
                               "layers.a=linear 400",
                               "layers.b=gelu",
                               "layers.c=dropout 0.1",
                               "layers.d=linear 16",
                               "layers.e=linear 700",
                               "layers.f=relu",
                               "layers.g=linear 3",
                               "train.epochs=3",
                               "train.batch_size=400",
                               type.text,
                               mode};
    pt_config config = {0};
    pt_session session;
    PT_TRY(pt_config_load(&config, NULL, overrides, sizeof overrides / sizeof(char *)));
    PT_TRY(pt_session_open(&session, world, &config, NULL));
    watch watch = {&session.cluster.device.allocator.counters};
    pt_outcome outcome;
    PT_TRY(pt_train(&session, &(pt_observer){&watch, .evaluated = compare_counters}, &outcome));
    pt_session_close(&session);
    pt_config_destroy(&config);
    return outcome.test.epoch == 3 ? PT_OK : PT_FAIL("the run ended early");
}

static pt_status open_small(pt_session *session, pt_world *world, pt_config *config) {
    pt_phrase type = pt_phrase_of("device.type=%s", tested_device_type());
    const char *overrides[] = {
        "data.dataset=synthetic", "data.shape=4",       "data.samples=7", "layers.a=linear 3",
        "train.steps=1000",       "train.batch_size=3", type.text};
    PT_TRY(pt_config_load(config, NULL, overrides, sizeof overrides / sizeof(char *)));
    return pt_session_open(session, world, config, NULL);
}

static pt_status compare_with_step_10(void *context, const pt_train_metrics *step) {
    watch *watch = context;
    if (step->step == 10)
        watch->earlier = *watch->counters;
    if (step->step == 1000 && memcmp(watch->counters, &watch->earlier, sizeof *watch->counters) != 0)
        return PT_FAIL("step 1,000 holds other memory than step 10");
    return PT_OK;
}

static pt_status watch_long_run(pt_world *world) {
    pt_config config = {0};
    pt_session session;
    PT_TRY(open_small(&session, world, &config));
    watch watch = {&session.cluster.device.allocator.counters};
    PT_TRY(pt_train(&session, &(pt_observer){&watch, compare_with_step_10}, &(pt_outcome){0}));
    pt_session_close(&session);
    pt_config_destroy(&config);
    return PT_OK;
}

static void run_out_during_a_run(pt_world alone) {
    pt_config config = {0};
    pt_session session;
    assert_ok(open_small(&session, &alone, &config));
    session.cluster.device.allocator.limit = session.cluster.device.allocator.counters.reserved;
    assert_error(pt_train(&session, &(pt_observer){0}, &(pt_outcome){0}), PT_FAILED, "can't give another");
    assert_contains(pt_error_message(), "The largest users are");
    assert_contains(pt_error_message(), "None of the usual remedies");
    pt_session_close(&session);
    pt_config_destroy(&config);
}

int main(void) {
    pt_world world;
    require_tested_device();
    if (pt_world_open(&world) != PT_OK || watch_run(&world, "parallel.mode=data") != PT_OK ||
        watch_run(&world, "parallel.mode=model") != PT_OK ||
        watch_run(&world, "parallel.loss=primary") != PT_OK ||
        watch_run(&world, "parallel.shard=gradients") != PT_OK ||
        watch_run(&world, "parallel.recompute=true") != PT_OK || watch_long_run(&world) != PT_OK) {
        printf("worker %d: %s\n", world.rank, pt_error_message());
        pt_world_abort(&world, 1);
    }
    if (world.size == 1)
        run_out_during_a_run(world);
    pt_world_close(&world);
    return 0;
}
