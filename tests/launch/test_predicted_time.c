/* Runs under mpirun: the planner's time for a step against the executor's, on a fake clock. */
#include "parallel/planner/time_estimate.h"
#include "tests/support/devices.h"
#include "tests/support/fake_clock.h"

enum { WORKERS = 4, SLOW_RANK = 1 };

#define SLOWNESS 1.5
#define TOLERANCE 0.1 /* layers are timed alone, so without their neighbours' fusions or accumulating */

static void start_fake_clock(pt_session *session) {
    fake_clock_start(session, (fake_habits){session->world->rank == SLOW_RANK ? SLOWNESS : 1});
}

static pt_status profile(pt_session *session) {
    PT_TRY(pt_session_meet(session, NULL));
    start_fake_clock(session);
    PT_TRY(pt_session_profile(session));
    pt_session_stop(session);
    pt_cost_model *costs = &session->cluster.costs;
    costs->within_host = (pt_link){0, INFINITY, INFINITY};
    costs->concurrency = WORKERS;
    costs->is_cpu = false;
    return PT_OK;
}

static pt_status time_step(pt_session *session, double *seconds) {
    start_fake_clock(session);
    pt_batch batch = pt_sampler_batch(&session->job.train, 0);
    PT_TRY(pt_executor_queue_training(&session->executor, &batch, 0.01));
    PT_TRY(pt_executor_collect(&session->executor, &(pt_step_result){0}));
    *seconds = fake_clock_now();
    return PT_OK;
}

static pt_status compare(pt_session *session, pt_layout_options options) {
    double predicted, taken = 0;
    PT_TRY(pt_session_start(session, &options, NULL));
    PT_TRY(
        pt_estimate_step_time(&session->cluster.costs, &session->plan.programs.training, &predicted, NULL));
    PT_TRY(time_step(session, &taken));
    if (session->world->rank == 0)
        printf("%d stages, %s, shard %d, recompute %d: %.3f ms predicted, %.3f taken\n",
               session->plan.layout.mesh.stages, pt_schedule_names[options.schedule], options.sharding,
               options.recompute, 1e3 * predicted, 1e3 * taken);
    pt_session_stop(session);
    return fabs(predicted / taken - 1) <= TOLERANCE ? PT_OK : PT_FAIL("that is too far apart");
}

static pt_status try_model(pt_world *world, const char *settings) {
    pt_words keys = {0};
    pt_config config = {0};
    pt_session session;
    PT_TRY(pt_words_split(
        &keys, "data.dataset=synthetic; data.samples=256; device.type=cpu; device.threads=1", ";"));
    PT_TRY(pt_words_split(&keys, settings, ";"));
    PT_TRY(pt_config_load(&config, NULL, (const char *const *)keys.items, keys.count));
    PT_TRY(pt_session_prepare(&session, world, &config, NULL));
    PT_TRY(profile(&session));
    for (pt_sharding sharding = PT_SHARD_NONE; sharding <= PT_SHARD_GRADIENTS; sharding++)
        PT_TRY(
            compare(&session, (pt_layout_options){PT_MODE_DATA, .micro_batches = 2, .sharding = sharding}));
    PT_TRY(compare(&session, (pt_layout_options){PT_MODE_DATA, .shares = {(double[]){5, 1, 5, 5}, WORKERS}}));
    for (pt_schedule schedule = 0; schedule < PT_SCHEDULE_COUNT; schedule++) {
        PT_TRY(
            compare(&session, (pt_layout_options){PT_MODE_MODEL, .micro_batches = 8, .schedule = schedule}));
        PT_TRY(compare(&session, (pt_layout_options){PT_MODE_HYBRID, .micro_batches = 4, .schedule = schedule,
                                                     .sharding = PT_SHARD_OPTIMIZER, .recompute = true}));
    }
    pt_session_close(&session);
    pt_config_destroy(&config);
    pt_words_destroy(&keys);
    return PT_OK;
}

int main(void) {
    static const char *const models[] = {
        ("data.shape=100; train.batch_size=128; layers.a=linear 300; layers.b=relu; layers.c=linear 100;"
         "layers.d=gelu; layers.e=linear 400; layers.f=linear 200; layers.g=tanh; layers.h=linear 200;"
         "layers.i=linear 100; layers.j=linear 300; layers.k=linear 10"),
        ("data.shape=32; train.batch_size=32; model.preset=gpt2; model.layers=4; model.width=64; "
         "model.heads=2;"
         "model.vocab=200")};
    pt_world world;
    assert_ok(pt_world_open(&world));
    assert_int_equal(world.size, WORKERS);
    for (int i = 0; i < PT_LENGTH(models); i++)
        if (try_model(&world, models[i]) != PT_OK) {
            printf("model %d: %s\n", i, pt_error_message());
            pt_world_abort(&world, 1);
        }

    pt_world_close(&world);
    return 0;
}
