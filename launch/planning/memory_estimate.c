#include "launch/planning/memory_estimate.h"

#include "parallel/checkpoint/tensor_stream.h"
#include "parallel/program/builder.h"
#include "runtime/device/meta_device.h"

#include <math.h>
#include <xxhash.h>

/* Among many workers, a search counts one for all that have as many rows, whichever micro-batches those fall
 * in, and leaves a margin. */
enum { MOST_BATCHES = 4, MANY_WORKERS = 17, MARGIN_PART = 50 };

/* The batches of each size that a run meets, in the order in which it first does. */
typedef struct batch_list {
    pt_sampler train, test;
    int64_t cached_positions;
    pt_batch items[MOST_BATCHES];
    int count;
} batch_list;

static void add_batch(batch_list *batches, const pt_sampler *sampler, int64_t step) {
    pt_batch batch = pt_sampler_batch(sampler, step);
    batch.first_position = pt_max(batches->cached_positions - batch.places.count, 0);
    if (step == 0 || batch.places.count < sampler->batch_size)
        batches->items[batches->count++] = batch;
}

static void add_test(batch_list *batches) {
    int64_t steps = pt_sampler_steps_per_epoch(&batches->test);
    if (steps > 0)
        add_batch(batches, &batches->test, 0);
    if (steps > 1)
        add_batch(batches, &batches->test, steps - 1);
}

static void list_batches(batch_list *batches, const pt_plan *plan, int64_t batch_size) {
    *batches = (batch_list){plan->job->train, plan->job->test, plan->job->graph.cached_positions};
    batches->train.batch_size = batches->test.batch_size = batch_size;
    if (plan->job->purpose != PT_TO_TRAIN) {
        add_test(batches);
        return;
    }
    int64_t epoch = pt_sampler_steps_per_epoch(&batches->train), steps = plan->job->config->train.steps,
            test_every = plan->job->config->output.eval_every;
    bool tests_early = test_every > 0 && test_every < epoch;
    add_batch(batches, &batches->train, 0);
    if (tests_early)
        add_test(batches);
    if (epoch > 1 && (steps == 0 || steps >= epoch))
        add_batch(batches, &batches->train, epoch - 1);
    if (!tests_early)
        add_test(batches);
}

/* A worker that isn't there. */
typedef struct {
    pt_world world;
    pt_meta_device meta;
    pt_communicator communicator;
    pt_executor executor;
    pt_layout layout;
    double *shares;
    pt_tensor reserve;
} meta_worker;

static pt_status stream_a_file(pt_executor *executor) {
    pt_tensor_stream stream;
    pt_status status = pt_tensor_stream_open(&stream, executor);
    pt_tensor_stream_close(&stream);
    return status;
}

static void take_rows(meta_worker *worker, int64_t rows) {
    pt_layout *layout = &worker->layout;
    int replica = pt_mesh_replica(layout->mesh, worker->world.rank);
    worker->shares[replica] = (double)rows;
    worker->shares[replica == 0] = (double)(layout->batch_size - rows);
    layout->shares.weights = worker->shares;
}

/* Where shares follow speed, a worker is counted with the most rows that it may come to have. A library may
 * want more scratch for fewer rows, so that is taken to be the largest that smaller shares meet. */
static pt_status assume_the_worst(meta_worker *worker, const pt_batch *batch, int64_t most_rows) {
    enum { EVERY_COUNT = 32 };
    PT_NEW(worker->shares, worker->layout.mesh.replicas);
    for (int64_t rows = 1; rows < most_rows; rows += rows < EVERY_COUNT ? 1 : rows / 4) {
        take_rows(worker, rows);
        PT_TRY(pt_executor_queue_training(&worker->executor, batch, 0));
        pt_allocator_empty_cache(&worker->meta.device);
    }
    take_rows(worker, most_rows);
    worker->meta.assumes_the_worst = true;
    return PT_OK;
}

/* Likewise in pieces: it has the most of each micro-batch, of either size, and holds all that sums of other
 * shares could take. */
static pt_status assume_the_worst_pieces(meta_worker *worker, pt_batch batch) {
    pt_layout *layout = &worker->layout;
    int replica = worker->executor.replica;
    PT_NEW(worker->shares, layout->mesh.replicas);
    int fewest = layout->pieces / layout->micro_batches; /* of a micro-batch */
    worker->shares[replica] = fmin(layout->largest_shares[replica] + 1.0 / fewest, 1);
    worker->shares[replica == 0] = 1 - worker->shares[replica];
    layout->shares.weights = worker->shares;
    PT_TRY(pt_tensor_take(
        &worker->meta.device, PT_U8, PT_SHAPE(pt_piece_sums_most_bytes(&worker->executor.piece_sums)),
        (pt_label){PT_FOR_GRADIENTS, "sums of pieces", "under other shares"}, &worker->reserve));
    for (int extra = 0; extra < 2; extra++) {
        batch.places.count =
            (layout->batch_size + extra * (layout->pieces - 1)) / layout->pieces * layout->pieces;
        PT_TRY(pt_executor_queue_training(&worker->executor, &batch, 0));
        worker->meta.assumes_the_worst = true;
    }
    return PT_OK;
}

static pt_status open_meta_worker(meta_worker *worker, const pt_plan *plan, const pt_programs *programs) {
    pt_device *device = &worker->meta.device;
    pt_meta_target target = {pt_cluster_device(plan->cluster), plan->cluster->placement.platform,
                             plan->cluster->workers[worker->world.rank].workspace_bytes,
                             plan->cluster->placement.request.autotunes};
    PT_TRY(pt_meta_device_open(&worker->meta, target));
    pt_executor_spec spec = pt_plan_executor_spec(plan, &worker->communicator, programs);
    worker->layout = *spec.layout;
    spec.layout = &worker->layout;
    PT_TRY(pt_communicator_open_muted(
        &worker->communicator, &worker->world, device, spec.layout->mesh,
        (pt_transfer_needs){.has_urgent_queue = pt_programs_need_urgent_queue(programs)}));
    return pt_executor_open(&worker->executor, &spec);
}

static void close_meta_worker(meta_worker *worker) {
    pt_tensor_release(&worker->reserve);
    pt_executor_close(&worker->executor);
    pt_communicator_close(&worker->communicator);
    pt_device_close(&worker->meta.device);
    free(worker->shares);
}

static pt_status run_all_steps(meta_worker *worker, const pt_plan *plan, const pt_programs *programs) {
    const pt_layout *layout = &worker->layout;
    PT_TRY(open_meta_worker(worker, plan, programs));
    if (plan->job->config->train.init) {
        PT_TRY(stream_a_file(&worker->executor));
        pt_allocator_empty_cache(&worker->meta.device);
    }
    batch_list batches;
    list_batches(&batches, plan, layout->batch_size);
    pt_batch whole = {&batches.train, .places = {0, layout->batch_size}};
    if (layout->largest_shares)
        PT_TRY(layout->pieces > 0
                   ? assume_the_worst_pieces(worker, whole)
                   : assume_the_worst(worker, &whole, pt_layout_most_rows(layout, worker->executor.replica)));
    for (const pt_batch *batch = batches.items; batch < batches.items + batches.count; batch++)
        PT_TRY(batch->sampler == &batches.train ? pt_executor_queue_training(&worker->executor, batch, 0)
                                                : pt_executor_queue_inference(&worker->executor, batch));
    return plan->job->purpose == PT_TO_TRAIN ? stream_a_file(&worker->executor) : PT_OK;
}

pt_status pt_estimate_memory(const pt_plan *plan, const pt_programs *programs, int rank,
                             pt_memory_counters *memory, pt_inventory *peak) {
    meta_worker worker = {.world = {.rank = rank, .size = plan->cluster->size}};
    pt_status status = run_all_steps(&worker, plan, programs);
    *memory = worker.meta.device.allocator.counters;
    if (status == PT_OK && peak)
        status = pt_inventory_take(peak, &worker.meta.device, PT_AT_PEAK);
    close_meta_worker(&worker);
    return status;
}

/* The second step, since the first also rounds the weights. */
static pt_status meter_a_step(meta_worker *worker, const pt_plan *plan, pt_meter *meter) {
    pt_batch batch = pt_sampler_batch(&plan->job->train, 0);
    PT_TRY(open_meta_worker(worker, plan, &plan->programs));
    PT_TRY(pt_executor_queue_training(&worker->executor, &batch, 0));
    pt_meter_attach(meter, &worker->meta.device);
    PT_TRY(pt_executor_queue_training(&worker->executor, &batch, 0));
    return pt_meter_detach(meter, &worker->meta.device);
}

pt_status pt_estimate_work(const pt_plan *plan, int rank, pt_meter *meter) {
    meta_worker worker = {.world = {.rank = rank, .size = plan->cluster->size}};
    pt_status status = meter_a_step(&worker, plan, meter);
    close_meta_worker(&worker);
    return status;
}

/* Equal for workers that take the same blocks in the same order; without `batches`, nearly so. */
static uint64_t role_of(const pt_plan *plan, const pt_layout *layout, const batch_list *batches, int rank) {
    int replica = pt_mesh_replica(layout->mesh, rank), slice = pt_mesh_slice(layout->mesh, rank);
    int64_t coordinate[] = {pt_mesh_stage(layout->mesh, rank),
                            batches && (layout->pieces > 0 || layout->graph->orthogonalises) ? replica
                                                                                             : replica == 0,
                            batches ? slice : slice == 0, plan->cluster->workers[rank].workspace_bytes,
                            pt_layout_most_rows(layout, replica)};
    uint64_t role = XXH64(coordinate, sizeof coordinate, 0);
    for (int i = 0; batches && i < batches->count && !layout->largest_shares; i++)
        for (int micro_batch = 0; micro_batch < layout->micro_batches; micro_batch++) {
            pt_range rows = pt_layout_rows(layout, batches->items[i].places.count, micro_batch, replica);
            role = XXH64(&rows.count, sizeof rows.count, role);
        }
    return role;
}

static bool fits_budget(const pt_plan *plan, int rank, const pt_memory_counters *memory) {
    int64_t margin = plan->cluster->size >= MANY_WORKERS ? memory->peak_reserved / MARGIN_PART : 0;
    const pt_worker_report *worker = &plan->cluster->workers[rank];
    return memory->peak_reserved + margin <= worker->budget.bytes &&
           (worker->host_budget == 0 || pt_cluster_host_need(plan->cluster, memory) <= worker->host_budget);
}

/* Counts each role once. From an `oom_rank`, it stops at the first over budget, or sets -1. */
static pt_status count_roles(const pt_plan *plan, const pt_programs *programs, uint64_t *roles,
                             pt_memory_counters *by_rank, int *oom_rank) {
    const pt_layout *layout = programs->inference.layout;
    int size = plan->cluster->size, first = oom_rank ? *oom_rank : 0;
    batch_list batches;
    list_batches(&batches, plan, layout->batch_size);
    for (int turn = 0; turn < size; turn++) {
        int rank = (first + turn) % size, twin = 0;
        roles[turn] = role_of(plan, layout, oom_rank && size >= MANY_WORKERS ? NULL : &batches, rank);
        while (roles[twin] != roles[turn])
            twin++;
        if (twin < turn)
            by_rank[rank] = by_rank[(first + twin) % size];
        else
            PT_TRY(pt_estimate_memory(plan, programs, rank, &by_rank[rank], NULL));
        if (oom_rank && !fits_budget(plan, rank, &by_rank[rank])) {
            *oom_rank = rank;
            return PT_OK;
        }
    }
    if (oom_rank)
        *oom_rank = -1;
    return PT_OK;
}

static pt_status count_workers(const pt_plan *plan, const pt_programs *programs, pt_memory_counters *by_rank,
                               int *oom_rank) {
    uint64_t *roles;
    PT_NEW(roles, plan->cluster->size);
    pt_status status = count_roles(plan, programs, roles, by_rank, oom_rank);
    free(roles);
    return status;
}

pt_status pt_estimate_all_memory(const pt_plan *plan, const pt_programs *programs,
                                 pt_memory_counters *by_rank) {
    return count_workers(plan, programs, by_rank, NULL);
}

pt_proposal pt_proposal_of(const pt_plan *plan) {
    return (pt_proposal){plan->chosen.options, plan->job->train.batch_size, &plan->job->graph};
}

/* A proposal, laid out. Its programs are kept for as many batch sizes as they serve. */
typedef struct {
    const pt_plan *plan;
    pt_layout layout;
    pt_programs programs;
    pt_memory_counters *by_rank;
} trial;

static pt_status lay_out(trial *trial, const pt_proposal *proposal) {
    const pt_plan *plan = trial->plan;
    if (!trial->by_rank)
        PT_NEW(trial->by_rank, plan->cluster->size);
    if (trial->programs.inference.stages &&
        pt_layout_resize(&trial->layout, &proposal->layout, proposal->batch_size))
        return PT_OK;
    pt_programs_destroy(&trial->programs);
    pt_layout_destroy(&trial->layout);
    PT_TRY(pt_cluster_lay_out(plan->cluster, &proposal->layout, proposal->graph, proposal->batch_size, NULL,
                              &trial->layout));
    return pt_programs_build(&trial->programs, &trial->layout, plan->job->purpose);
}

static void close_trial(trial *trial) {
    pt_programs_destroy(&trial->programs);
    pt_layout_destroy(&trial->layout);
    free(trial->by_rank);
}

static bool fits_on(trial *trial, const pt_proposal *proposal, int rank) {
    pt_memory_counters memory;
    return lay_out(trial, proposal) == PT_OK &&
           pt_estimate_memory(trial->plan, &trial->programs, rank, &memory, NULL) == PT_OK &&
           fits_budget(trial->plan, rank, &memory);
}

static bool fits_on_all(trial *trial, const pt_proposal *proposal, int *suspect) {
    int oom_rank = *suspect;
    if (lay_out(trial, proposal) != PT_OK ||
        count_workers(trial->plan, &trial->programs, trial->by_rank, &oom_rank) != PT_OK)
        return false;
    *suspect = oom_rank >= 0 ? oom_rank : *suspect;
    return oom_rank < 0;
}

bool pt_proposal_fits(const pt_plan *plan, const pt_proposal *proposal, int *suspect) {
    trial trial = {plan};
    bool fits = fits_on_all(&trial, proposal, suspect);
    close_trial(&trial);
    return fits;
}

bool pt_proposal_accumulate(const pt_plan *plan, pt_proposal *proposal, int *suspect) {
    enum { MOST_NODE_VISITS = 1 << 17 }; /* a program grows with them */
    pt_layout_options *options = &proposal->layout;
    int replicas = pt_layout_mesh(options, plan->cluster->size).replicas;
    int64_t samples = pt_divide_up(proposal->batch_size, replicas),
            most =
                pt_min(samples, pt_min(MOST_NODE_VISITS / proposal->graph->node_count, PT_MAX_MICRO_BATCHES));
    pt_proposal least = *proposal;
    least.batch_size = replicas;
    least.layout.micro_batches = 1;
    if (!pt_proposal_fits(plan, &least, suspect))
        return false;
    for (int64_t count = plan->layout.micro_batches; count < most;) {
        count = pt_min(2 * count, most);
        if (options->micro_batch_size > 0)
            options->micro_batch_size = pt_min(pt_divide_up(samples, count), options->micro_batch_size);
        else
            options->micro_batches = count;
        if (pt_proposal_fits(plan, proposal, suspect))
            return true;
    }
    return false;
}

/* Doubles the proposal's batch while it fits on one worker, then bisects. */
static int64_t largest_on(trial *trial, pt_proposal proposal, int rank, int64_t too_large) {
    int64_t fitting = 0;
    while (too_large - fitting >
           1 + (trial->plan->cluster->size >= MANY_WORKERS ? fitting / MARGIN_PART : 0)) {
        if (fits_on(trial, &proposal, rank))
            fitting = proposal.batch_size;
        else
            too_large = proposal.batch_size;
        proposal.batch_size = pt_min(fitting > 0 ? 2 * fitting : too_large, (fitting + too_large) / 2);
    }
    return fitting;
}

/* One worker is searched at a time, since counting them all costs so many times as much. */
int64_t pt_proposal_largest_batch(const pt_plan *plan, pt_proposal proposal, int suspect) {
    trial trial = {plan};
    int64_t too_large = pt_max(plan->job->train.samples->count, plan->job->test.samples->count) + 1;
    for (;;) {
        proposal.batch_size = largest_on(&trial, proposal, suspect, too_large);
        if (proposal.batch_size == 0 || fits_on_all(&trial, &proposal, &suspect))
            break;
        too_large = proposal.batch_size--;
    }
    close_trial(&trial);
    return proposal.batch_size;
}
