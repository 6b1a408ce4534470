/* Runs under mpirun: seeded draws of a model, data and a layout, each against one CPU worker.
 * Every third has train.pieces, and must have the very bits of one worker of its own kind.
 *
 * usage: test_any_layout [CASES [FIRST_SEED [pieces]]], where the last word gives them to all */
#include "launch/planning/memory_estimate.h"
#include "launch/train/trainer.h"
#include "parallel/checkpoint/replica_check.h"
#include "parallel/checkpoint/train_state.h"
#include "parallel/checkpoint/weights_file.h"
#include "tests/launch/draws.h"
#include "tests/support/devices.h"

#include "parallel/checkpoint/snapshot.h"
#include <unistd.h>
#include <xxhash.h>

#define TOLERANCE 2e-5 /* of the size; the worst of these draws differ by a fifth of that */

enum { MOST_FIGURES = 256, MOST_NODES = 512, MOST_WORKERS = 16 };

typedef struct {
    pt_session session;
    double figures[MOST_FIGURES];
    int count;
} run;

/* In place of a clock, the replicas take turns at being slow. */
static void slow_down(pt_balancer *balancer, int turn) {
    double seconds[64];
    for (int replica = 0; replica < balancer->replicas; replica++)
        seconds[replica] = balancer->rows[replica] * (replica == turn % balancer->replicas ? 9 : 1);
    for (int window = 0; window < 3; window++)
        if (pt_balancer_observe(balancer, seconds))
            pt_balancer_apply(balancer);
}

static bool is_close(double found, double expected, double least_size) {
    return fabs(found - expected) <= TOLERANCE * fmax(fabs(expected), least_size);
}

static pt_status note_step(void *context, const pt_train_metrics *step) {
    run *run = context;
    run->figures[run->count++] = step->loss;
    run->figures[run->count++] = log1p(step->gradient_norm);
    if (run->session.plan.balancer.rows && pt_executor_is_empty(&run->session.executor))
        slow_down(&run->session.plan.balancer, (int)step->step);
    return PT_OK;
}

static pt_status note_test(void *context, const pt_test_metrics *test) {
    run *run = context;
    run->figures[run->count++] = test->loss;
    if (run->session.plan.layout.pieces > 0)
        run->figures[run->count++] = isnan(test->accuracy) ? test->rmse + test->mae : test->accuracy;
    return PT_OK;
}

/* A head this small is chunked only because the test asks for it. */
static pt_status train(run *run, pt_world *world, const pt_config *config) {
    PT_TRY(pt_session_prepare(&run->session, world, config, NULL));
    run->session.job.graph.has_fused_loss =
        config->loss.chunk_rows > 0 && config->loss.kind == PT_CROSS_ENTROPY && config->model.lora.rank == 0;
    PT_TRY(pt_session_start(&run->session, &config->layout, NULL));
    return pt_train(&run->session, &(pt_observer){run, .stepped = note_step, .evaluated = note_test},
                    &(pt_outcome){0});
}

/* Of what this worker holds of a parameter, in the form that layers read. */
static pt_status hash_held(pt_session *session, int node, int parameter, void *pinned, uint64_t *hash) {
    const pt_stage *stage = &session->executor.stage;
    const pt_node_place *place = &stage->flat.places[node];
    int bucket = place->buckets[parameter];
    pt_weight_array source = stage->flat.buckets[bucket].source;
    pt_range all = {place->offsets[parameter],
                    pt_shape_count(stage->graph->nodes[node].parameters[parameter].shape)},
             own = pt_range_overlap(all, pt_flat_params_held(&stage->flat, bucket, source));
    if (own.count == 0)
        return PT_OK;
    pt_tensor held = pt_stage_elements(stage, bucket, source, own);
    PT_TRY(stage->device->backend->copy(stage->device, PT_STREAM_COMPUTE, PT_TO_HOST, pinned, held.data,
                                        pt_tensor_bytes(&held)));
    PT_TRY(pt_host_await_compute(session->world, stage->device, "the weights"));
    *hash = XXH64(pinned, (size_t)pt_tensor_bytes(&held), 0);
    return PT_OK;
}

/* A file has one copy of each weight, and the others must have its bits: on other stages, slices and
 * replicas. */
static pt_status compare_copies(pt_session *session) {
    static uint64_t all[MOST_WORKERS][MOST_NODES][PT_MAX_LAYER_PARAMETERS];
    uint64_t own[MOST_NODES][PT_MAX_LAYER_PARAMETERS] = {{0}};
    const pt_stage *stage = &session->executor.stage;
    const pt_layout *layout = &session->plan.layout;
    const pt_graph *graph = stage->graph;
    assert_true(graph->node_count <= MOST_NODES && session->world->size <= MOST_WORKERS);
    void *pinned;
    PT_TRY(stage->device->backend->pin(stage->device, PT_MIB, &pinned));
    for (int node = 0; node < graph->node_count; node++)
        for (int i = 0;
             i < graph->nodes[node].parameter_count && pt_portion_holds(&stage->flat.portion, node); i++)
            PT_TRY(hash_held(session, node, i, pinned, &own[node][i]));
    pt_device_unpin(stage->device, &pinned);
    PT_TRY(pt_world_all_gather(session->world, own, sizeof own, all));
    for (int node = 0; node < graph->node_count; node++)
        for (int i = 0;
             i < graph->nodes[node].parameter_count && pt_portion_holds(&stage->flat.portion, node); i++) {
            const pt_parameter *parameter = &graph->nodes[node].parameters[i];
            int first = i == PT_WEIGHT && graph->nodes[node].tie >= 0 ? graph->nodes[node].tie : node;
            int holder = pt_mesh_rank(layout->mesh, pt_layout_stage_of(layout, first),
                                      layout->sharding == PT_SHARD_WEIGHTS ? session->executor.replica : 0,
                                      parameter->slicing.kind == PT_UNSLICED
                                          ? 0
                                          : pt_mesh_slice(layout->mesh, session->world->rank));
            if (own[node][i] != all[holder][first][i])
                return PT_FAIL("its copy of %s has other bits than worker %d's", parameter->name, holder);
        }
    return PT_OK;
}

static pt_phrase scratch_folder; /* worker 0's */

/* The workers' parts must make the very files that pass through worker 0. */
static pt_status compare_snapshot(pt_session *session, const pt_digest *streamed) {
    pt_world *world = session->world;
    pt_phrase folder = scratch_folder;
    pt_snapshot snapshot;
    PT_TRY(pt_snapshot_open(&snapshot, &session->executor));
    PT_TRY(pt_snapshot_copy(&snapshot));
    PT_TRY(world->rank == 0 ? pt_snapshot_create_files(&snapshot, folder.text) : PT_OK);
    PT_TRY(pt_world_broadcast(world, &folder, sizeof folder, 0));
    PT_TRY(pt_snapshot_write(&snapshot, PT_FROM_COPY, folder.text, (pt_written_span[PT_STATE_FILES]){0}));
    double count = (double)snapshot.count;
    bool is_planned =
        snapshot.count * (int64_t)sizeof(float) == pt_snapshot_bytes(&session->executor.spec, world->rank);
    PT_TRY(pt_world_all_reduce(world, &count, 1));
    for (int file = 0; file < PT_STATE_FILES && world->rank == 0; file++) {
        pt_digest written;
        PT_TRY(pt_digest_of_file(pt_path_in(folder.text, pt_state_file_names[file]).text, &written));
        if (memcmp(&written, &streamed[file], sizeof written) != 0)
            return PT_FAIL("the snapshot's %s differs", pt_state_file_names[file]);
        count -= (double)snapshot.file_counts[file];
    }
    pt_snapshot_close(&snapshot);
    return is_planned && (world->rank > 0 || count == 0 || session->plan.layout.slices > 1)
               ? PT_OK
               : PT_FAIL("the snapshot has another size");
}

static pt_status compare_with_plan(pt_session *session) {
    pt_digest digests[PT_STATE_FILES];
    PT_TRY(pt_state_save(&session->executor, scratch_folder.text, digests));
    PT_TRY(compare_snapshot(session, digests));
    pt_memory_counters *all;
    PT_NEW(all, session->world->size);
    pt_status status = pt_estimate_all_memory(&session->plan, &session->plan.programs, all);
    pt_memory_counters planned = all[session->world->rank],
                       *found = &session->cluster.device.allocator.counters;
    free(all);
    PT_TRY(status);
    if (session->plan.balancer.rows ? found->peak_allocated <= planned.peak_allocated
                                    : memcmp(&planned, found, sizeof planned) == 0)
        return PT_OK;
    return PT_FAIL("the peaks are %ld and %ld bytes, but %ld and %ld were planned", found->peak_allocated,
                   found->peak_reserved, planned.peak_allocated, planned.peak_reserved);
}

static pt_status read_state(pt_session *session, pt_safetensors files[PT_STATE_FILES]) {
    PT_TRY(pt_state_save(&session->executor, scratch_folder.text, (pt_digest[PT_STATE_FILES]){0}));
    for (int file = 0; file < PT_STATE_FILES && session->world->rank == 0; file++)
        PT_TRY(pt_safetensors_open(&files[file],
                                   pt_path_in(scratch_folder.text, pt_state_file_names[file]).text));
    return PT_OK;
}

/* A moment is in the gradients' unit, whatever its order. */
static double element_at(const pt_safetensors *file, int tensor, int64_t index) {
    double moment = pt_array_at(&file->tensors[tensor].array, index);
    return strstr(file->tensors[tensor].name, "second_moment") ? sqrt(moment) : moment;
}

/* Moments go against the largest, not against 1: squares of small gradients would pass as zeros. */
static pt_status compare_files(const pt_safetensors *ours, const pt_safetensors *theirs, bool has_moments) {
    double largest = !has_moments;
    assert_int_equal(ours->count, theirs->count);
    for (int i = 0; i < theirs->count && has_moments; i++)
        for (int64_t j = 0; j < pt_shape_count(theirs->tensors[i].array.shape); j++)
            largest = fmax(largest, fabs(element_at(theirs, i, j)));
    for (int i = 0; i < theirs->count; i++) {
        assert_string_equal(ours->tensors[i].name, theirs->tensors[i].name);
        assert_true(pt_shape_equal(ours->tensors[i].array.shape, theirs->tensors[i].array.shape));
        for (int64_t j = 0; j < pt_shape_count(theirs->tensors[i].array.shape); j++)
            if (!is_close(element_at(ours, i, j), element_at(theirs, i, j), largest))
                return PT_FAIL("%s[%d] is %.9g, not %.9g", theirs->tensors[i].name, (int)j,
                               element_at(ours, i, j), element_at(theirs, i, j));
    }
    return PT_OK;
}

static pt_status compare_state(pt_session *found, pt_session *expected) {
    pt_safetensors ours[PT_STATE_FILES] = {0}, theirs[PT_STATE_FILES] = {0};
    PT_TRY(read_state(found, ours));
    if (found->world->rank == 0)
        PT_TRY(read_state(expected, theirs));
    for (int file = 0; file < PT_STATE_FILES; file++) {
        PT_TRY(compare_files(&ours[file], &theirs[file], file == PT_OPTIMIZER_FILE));
        pt_safetensors_close(&ours[file]);
        pt_safetensors_close(&theirs[file]);
    }
    return compare_copies(found);
}

/* What one worker has saved, the layout must load, and save again as the same files. */
static pt_status pass_state(pt_session *from, pt_session *to, bool has_the_folder) {
    pt_digest saved[PT_STATE_FILES], again[PT_STATE_FILES];
    if (has_the_folder)
        PT_TRY(pt_state_save(&from->executor, scratch_folder.text, saved));

    PT_TRY(pt_state_load(&to->executor, scratch_folder.text, (pt_update_state){0}));
    PT_TRY(pt_state_save(&to->executor, scratch_folder.text, again));
    return !has_the_folder || from->world->rank > 0 || memcmp(saved, again, sizeof saved) == 0
               ? PT_OK
               : PT_FAIL("a checkpoint changed on its way");
}

/* In a weight that its replicas have too, or else its slices. */
static pt_status nudge_last_worker(pt_session *session, pt_mesh_dim dim) {
    pt_device *device = &session->cluster.device;
    const pt_stage *stage = &session->executor.stage;
    if (session->world->rank < session->world->size - 1)
        return PT_OK;
    pt_tensor shared = pt_stage_elements(stage, 0, PT_FLOATS, pt_weights_shared_along(&stage->flat, 0, dim));
    return device->kernels->fill(device, &(pt_fill){PT_CONSTANT, 7}, 1, shared.data);
}

static pt_status check_replicas(pt_session *session) {
    pt_executor *executor = &session->executor;
    PT_TRY(pt_replica_check(executor, NULL));
    pt_mesh_dim dim = session->plan.layout.mesh.replicas > 1 ? PT_MESH_DATA : PT_MESH_TENSOR;
    if (session->world->size == 1 || session->plan.layout.mesh.stages > 1 ||
        !pt_flat_params_has_whole(&executor->stage.flat, 0, PT_FLOATS) ||
        pt_weights_shared_along(&executor->stage.flat, 0, dim).count == 0)
        return PT_OK;
    PT_TRY(nudge_last_worker(session, dim));
    pt_status status = pt_replica_check(executor, NULL);
    session->world->failed_together = false;
    return status == PT_FAILED &&
                   strstr(pt_error_message(),
                          pt_phrase_of("the weights of worker %d on", session->world->size - 1).text)
               ? PT_OK
               : PT_FAIL("a drift went unnoticed");
}

/* Sixteen bits round differently under each layout, so only their memory and their copies are compared. */
static pt_status try_half_precision(pt_world *world, pt_config config, pt_precision precision) {
    run found = {0};
    config.model.precision = precision;
    config.train.steps = 2;
    config.layout.reduce = (pt_reduce_type)(precision == PT_PRECISION_BF16);
    PT_TRY(train(&found, world, &config));
    PT_TRY(compare_with_plan(&found.session));
    PT_TRY(compare_copies(&found.session));
    PT_TRY(pass_state(&found.session, &found.session, true));
    pt_session_close(&found.session);
    return PT_OK;
}

static pt_status check_micro_batch_size(const pt_layout *layout, int64_t size) {
    for (int replica = 0; replica < layout->mesh.replicas && size > 0; replica++)
        for (int micro_batch = 0; micro_batch < layout->micro_batches; micro_batch++)
            if (pt_layout_rows(layout, layout->batch_size, micro_batch, replica).count > size)
                return PT_FAIL("replica %d takes more than micro_batch_size = %d at once", replica,
                               (int)size);
    return PT_OK;
}

static pt_status compare_bits(run *found, run *expected) {
    for (int i = 0; i < MOST_FIGURES; i++)
        if (found->figures[i] != expected->figures[i] &&
            !(isnan(found->figures[i]) && isnan(expected->figures[i])))
            return PT_FAIL("figure %d is %a, not %a", i, found->figures[i], expected->figures[i]);
    pt_digest ours[PT_STATE_FILES], theirs[PT_STATE_FILES];
    PT_TRY(pt_state_save(&found->session.executor, scratch_folder.text, ours));
    if (found->session.world->rank > 0)
        return PT_OK;
    PT_TRY(pt_state_save(&expected->session.executor, scratch_folder.text, theirs));
    return memcmp(ours, theirs, sizeof ours) == 0 ? PT_OK : PT_FAIL("its checkpoint has other bits");
}

static pt_status try_pieces(pt_world *world, dealer *dealer, pt_config config) {
    static const pt_precision precisions[] = {PT_PRECISION_FP32, PT_PRECISION_FP32, PT_PRECISION_BF16,
                                              PT_PRECISION_FP16};
    pt_layout_options *layout = &config.layout;
    layout->pieces = 1 + below(dealer, below(dealer, 2) ? 8 : 20);
    layout->slices = layout->tensor * (below(dealer, 2) ? 1 : 1 + below(dealer, 3));
    layout->most_peers = 2 * below(dealer, 2);
    layout->micro_batch_size *= pt_divide_up(config.train.batch_size, layout->pieces);
    config.model.precision = precisions[below(dealer, PT_LENGTH(precisions))];
    pt_config plain = config;
    config.device.threads = 1 + (below(dealer, 8) + world->rank) % 8;
    run found = {0}, expected = {0};
    PT_TRY(train(&found, world, &config));
    PT_TRY(compare_with_plan(&found.session));
    PT_TRY(check_micro_batch_size(&found.session.plan.layout, layout->micro_batch_size));
    plain.layout = (pt_layout_options){
        .pieces = layout->pieces,
        .slices = layout->slices,
        .micro_batches = pt_graph_takes_sums(&found.session.job.graph) ? layout->micro_batches : 0};
    pt_world alone = pt_world_alone(world);
    if (world->rank == 0)
        PT_TRY(train(&expected, &alone, &plain));
    PT_TRY(pt_world_broadcast(world, expected.figures, sizeof expected.figures, 0));
    PT_TRY(compare_bits(&found, &expected));
    PT_TRY(pass_state(&expected.session, &found.session, world->rank == 0));
    PT_TRY(compare_copies(&found.session));
    pt_session_close(&found.session);
    pt_session_close(&expected.session);
    return PT_OK;
}

static pt_status try_case(pt_world *world, dealer *dealer) {
    draw_config(dealer);
    pt_config config = {0};
    PT_TRY(
        pt_config_load(&config, NULL, (const char *const *)dealer->settings.items, dealer->settings.count));
    pt_config plain = config;
    plain.layout = (pt_layout_options){0};
    plain.device = (pt_device_options){.type = PT_DEVICE_CPU, .threads = 1, .timeout = 60};
    config.device = tested_device_options();
    config.loss.chunk_rows = (int64_t)3 * below(dealer, 3);
    config.layout.chunk_logits = 4 * config.loss.chunk_rows;
    config.layout.bucket_bytes =
        (int64_t)256 * below(dealer, 8); /* so that small models have several buckets */

    bool has_batch_norm = false; /* which refuses micro_batch_size */
    for (int i = 0; i < dealer->settings.count; i++)
        has_batch_norm |= strstr(dealer->settings.items[i], "batchnorm") != NULL;
    if (!has_batch_norm && config.layout.micro_batches == 0 && config.layout.loss == PT_PARALLEL_LOSS)
        config.layout.micro_batch_size = (int64_t)2 * below(dealer, 4);

    if (dealer->has_pieces) {
        PT_TRY(try_pieces(world, dealer, config));
        pt_config_destroy(&config);
        return PT_OK;
    }
    run found = {0}, expected = {0};
    pt_world alone = pt_world_alone(world);
    PT_TRY(train(&found, world, &config));
    PT_TRY(compare_with_plan(&found.session));
    PT_TRY(check_micro_batch_size(&found.session.plan.layout, config.layout.micro_batch_size));
    if (pt_graph_takes_sums(&found.session.job.graph)) /* the one key that batch norm's result depends on */
        plain.layout.micro_batches = config.layout.micro_batches;
    PT_TRY(train(&expected, &alone, &plain));
    for (int i = 0; i < MOST_FIGURES; i++)
        if (!is_close(found.figures[i], expected.figures[i], 1))
            return PT_FAIL("figure %d is %.9g, not %.9g", i, found.figures[i], expected.figures[i]);
    PT_TRY(compare_state(&found.session, &expected.session));
    PT_TRY(pass_state(&expected.session, &found.session, world->rank == 0));
    PT_TRY(compare_copies(&found.session));
    PT_TRY(check_replicas(&found.session));
    pt_session_close(&found.session);
    pt_session_close(&expected.session);
    int precision = PT_PRECISION_BF16 + below(dealer, 6);
    if (precision < PT_PRECISION_COUNT)
        PT_TRY(try_half_precision(world, config, (pt_precision)precision));
    pt_config_destroy(&config);
    return PT_OK;
}

int main(int count, char **arguments) {
    long cases = count > 1 ? strtol(arguments[1], NULL, 10) : 40,
         first = count > 2 ? strtol(arguments[2], NULL, 10) : 1;
    pt_world world;
    require_tested_device();
    assert_ok(pt_world_open(&world));
    scratch_folder =
        pt_phrase_of("%s/ptrain-XXXXXX",
                     access("/dev/shm", W_OK) == 0 ? "/dev/shm" : P_tmpdir); /* where syncing is free */
    assert_non_null(mkdtemp(scratch_folder.text));
    for (long seed = first; seed < first + cases; seed++) {
        dealer dealer = {.random = (uint64_t)(seed * 64 + world.size) << 32,
                         .workers = world.size,
                         .has_pieces = count > 3 || seed % 3 == 0};
        if (try_case(&world, &dealer) != PT_OK) {
            printf("seed %ld, worker %d of %d: %s\n", seed, world.rank, world.size, pt_error_message());
            for (int i = 0; i < dealer.settings.count; i++)
                printf("'%s' ", dealer.settings.items[i]);
            pt_world_abort(&world, 1);
        }
        pt_words_destroy(&dealer.settings);
    }
    for (int file = 0; file < PT_STATE_FILES; file++)
        unlink(pt_path_in(scratch_folder.text, pt_state_file_names[file]).text);
    rmdir(scratch_folder.text);
    pt_world_close(&world);
    return 0;
}
