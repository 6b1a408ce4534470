#include "launch/planning/memory_estimate.h"

#include "parallel/checkpoint/tensor_stream.h"
#include "runtime/device/meta_device.h"

#include <xxhash.h>

/* Among many workers, a search counts one for all that have as many rows, whichever micro-batches those fall
 * in, and leaves a margin. */
enum { MOST_BATCHES = 4, MANY_WORKERS = 17, MARGIN_PART = 50 };

/* The batches of each size that a run meets, in the order in which it first does. */
typedef struct course {
    pt_sampler train, test;
    pt_batch batches[MOST_BATCHES];
    int count;
} course;

static void add_batch(course *course, const pt_sampler *sampler, int64_t step) {
    pt_batch batch = pt_sampler_batch(sampler, step);
    if (step == 0 || batch.places.count < sampler->batch_size)
        course->batches[course->count++] = batch;
}

static void add_test(course *course) {
    int64_t steps = pt_sampler_steps_per_epoch(&course->test);
    if (steps > 0)
        add_batch(course, &course->test, 0);
    if (steps > 1)
        add_batch(course, &course->test, steps - 1);
}

static void plot(course *course, const pt_session *session, int64_t batch_size) {
    *course = (struct course){session->train, session->test};
    course->train.batch_size = course->test.batch_size = batch_size;
    if (session->purpose != PT_TO_TRAIN) {
        add_test(course);
        return;
    }
    int64_t epoch = pt_sampler_steps_per_epoch(&course->train), steps = session->config->train.steps,
            test_every = session->config->output.eval_every;
    bool tests_early = test_every > 0 && test_every < epoch;
    add_batch(course, &course->train, 0);
    if (tests_early)
        add_test(course);
    if (epoch > 1 && (steps == 0 || steps >= epoch))
        add_batch(course, &course->train, epoch - 1);
    if (!tests_early)
        add_test(course);
}

/* A worker that isn't there. */
typedef struct {
    pt_world world;
    pt_counter counter;
    pt_communicator communicator;
    pt_executor executor;
    pt_layout layout;
    double *shares;
} stand_in;

static pt_status carry_a_file(pt_executor *executor) {
    pt_courier courier;
    pt_status status = pt_courier_open(&courier, executor);
    pt_courier_close(&courier);
    return status;
}

static void take_rows(stand_in *worker, int64_t rows) {
    pt_layout *layout = &worker->layout;
    int replica = pt_grid_replica(layout->grid, worker->world.rank);
    worker->shares[replica] = (double)rows;
    worker->shares[replica == 0] = (double)(layout->batch_size - rows);
    layout->shares.weights = worker->shares;
}

/* Where shares follow speed, a worker is counted with the most rows that it may come to have. A library may
 * want more scratch for fewer rows, so that is taken to be the largest that smaller shares meet. */
static pt_status assume_the_worst(stand_in *worker, const pt_batch *batch, int64_t most_rows) {
    enum { EVERY_COUNT = 32 };
    PT_NEW(worker->shares, worker->layout.grid.replicas);
    for (int64_t rows = 1; rows < most_rows; rows += rows < EVERY_COUNT ? 1 : rows / 4) {
        take_rows(worker, rows);
        PT_TRY(pt_executor_queue_training(&worker->executor, batch, 0));
        pt_allocator_empty_cache(&worker->counter.device);
    }
    take_rows(worker, most_rows);
    worker->counter.assumes_the_worst = true;
    return PT_OK;
}

static pt_status open_stand_in(stand_in *worker, const pt_session *session, const pt_programs *programs) {
    pt_device *device = &worker->counter.device;
    pt_likeness likeness = {session->device.backend ? &session->device : NULL,
                            session->workers[worker->world.rank].workspace_bytes,
                            session->placement.request.autotunes};
    PT_TRY(pt_counter_open(&worker->counter, likeness));
    pt_job job = pt_session_job(session, &worker->communicator, programs);
    worker->layout = *job.layout;
    job.layout = &worker->layout;

    PT_TRY(pt_communicator_open_muted(&worker->communicator, &worker->world, device, job.layout->grid));
    return pt_executor_open(&worker->executor, &job);
}

static void close_stand_in(stand_in *worker) {
    pt_executor_close(&worker->executor);
    pt_communicator_close(&worker->communicator);
    pt_device_close(&worker->counter.device);
    free(worker->shares);
}

static pt_status act_out(stand_in *worker, const pt_session *session, const pt_programs *programs) {
    const pt_layout *layout = &worker->layout;
    PT_TRY(open_stand_in(worker, session, programs));
    if (session->config->train.init) {
        PT_TRY(carry_a_file(&worker->executor));
        pt_allocator_empty_cache(&worker->counter.device);
    }
    course course;
    plot(&course, session, layout->batch_size);
    pt_batch whole = {&course.train, .places = {0, layout->batch_size}};
    if (layout->largest_shares)
        PT_TRY(assume_the_worst(worker, &whole, pt_layout_most_rows(layout, worker->executor.replica)));
    for (const pt_batch *batch = course.batches; batch < course.batches + course.count; batch++)
        PT_TRY(batch->sampler == &course.train ? pt_executor_queue_training(&worker->executor, batch, 0)
                                               : pt_executor_queue_inference(&worker->executor, batch));
    return session->purpose == PT_TO_TRAIN ? carry_a_file(&worker->executor) : PT_OK;
}

pt_status pt_forecast_worker(const pt_session *session, const pt_programs *programs, int rank,
                             pt_memory_counters *memory, pt_inventory *peak) {
    stand_in worker = {.world = {.rank = rank, .size = session->world->size}};
    pt_status status = act_out(&worker, session, programs);
    *memory = worker.counter.device.allocator.counters;
    if (status == PT_OK && peak)
        status = pt_inventory_take(peak, &worker.counter.device, PT_AT_PEAK);
    close_stand_in(&worker);
    return status;
}

/* The second step, since the first also rounds the weights. */
static pt_status meter_a_step(stand_in *worker, const pt_session *session, pt_meter *meter) {
    pt_batch batch = pt_sampler_batch(&session->train, 0);
    PT_TRY(open_stand_in(worker, session, &session->programs));
    PT_TRY(pt_executor_queue_training(&worker->executor, &batch, 0));
    pt_meter_attach(meter, &worker->counter.device);
    PT_TRY(pt_executor_queue_training(&worker->executor, &batch, 0));
    return pt_meter_detach(meter, &worker->counter.device);
}

pt_status pt_forecast_work(const pt_session *session, int rank, pt_meter *meter) {
    stand_in worker = {.world = {.rank = rank, .size = session->world->size}};
    pt_status status = meter_a_step(&worker, session, meter);
    close_stand_in(&worker);
    return status;
}

/* Equal for workers that take the same blocks in the same order; without a course, for nearly that. */
static uint64_t role_of(const pt_session *session, const pt_layout *layout, const course *course, int rank) {
    int replica = pt_grid_replica(layout->grid, rank);
    int64_t seat[] = {pt_grid_stage(layout->grid, rank), replica == 0, session->workers[rank].workspace_bytes,
                      pt_layout_most_rows(layout, replica)};
    uint64_t role = XXH64(seat, sizeof seat, 0);
    for (int i = 0; course && i < course->count && !layout->largest_shares; i++)
        for (int micro_batch = 0; micro_batch < layout->micro_batches; micro_batch++) {
            pt_range rows = pt_layout_rows(layout, course->batches[i].places.count, micro_batch, replica);
            role = XXH64(&rows.count, sizeof rows.count, role);
        }
    return role;
}

static bool has_room(const pt_session *session, int rank, const pt_memory_counters *memory) {
    int64_t margin = session->world->size >= MANY_WORKERS ? memory->peak_reserved / MARGIN_PART : 0;
    return memory->peak_reserved + margin <= session->workers[rank].room.bytes;
}

/* Counts each role once. With a `misfit`, it starts at that rank, and stops at the first without room, or
 * sets -1. */
static pt_status count_roles(const pt_session *session, const pt_programs *programs, uint64_t *roles,
                             pt_memory_counters *by_rank, int *misfit) {
    const pt_layout *layout = programs->inference.layout;
    int size = session->world->size, first = misfit ? *misfit : 0;
    course course;
    plot(&course, session, layout->batch_size);
    for (int turn = 0; turn < size; turn++) {
        int rank = (first + turn) % size, twin = 0;
        roles[turn] = role_of(session, layout, misfit && size >= MANY_WORKERS ? NULL : &course, rank);
        while (roles[twin] != roles[turn])
            twin++;
        if (twin < turn)
            by_rank[rank] = by_rank[(first + twin) % size];
        else
            PT_TRY(pt_forecast_worker(session, programs, rank, &by_rank[rank], NULL));
        if (misfit && !has_room(session, rank, &by_rank[rank])) {
            *misfit = rank;
            return PT_OK;
        }
    }
    if (misfit)
        *misfit = -1;
    return PT_OK;
}

static pt_status count_workers(const pt_session *session, const pt_programs *programs,
                               pt_memory_counters *by_rank, int *misfit) {
    uint64_t *roles;
    PT_NEW(roles, session->world->size);
    pt_status status = count_roles(session, programs, roles, by_rank, misfit);
    free(roles);
    return status;
}

pt_status pt_forecast_all(const pt_session *session, const pt_programs *programs,
                          pt_memory_counters *by_rank) {
    return count_workers(session, programs, by_rank, NULL);
}

pt_proposal pt_proposal_of(const pt_session *session) {
    return (pt_proposal){session->chosen.options, session->train.batch_size, &session->graph};
}

/* A proposal, laid out. Its programs serve every batch size that gets the same count of micro-batches. */
typedef struct {
    const pt_session *session;
    pt_layout layout;
    pt_programs programs;
    pt_memory_counters *by_rank;
} trial;

static pt_status lay_out(trial *trial, const pt_proposal *proposal) {
    const pt_session *session = trial->session;
    if (!trial->by_rank)
        PT_NEW(trial->by_rank, session->world->size);
    if (trial->programs.inference.stages &&
        trial->layout.micro_batches == pt_layout_count_micro_batches(&proposal->layout, proposal->graph,
                                                                     trial->layout.grid,
                                                                     proposal->batch_size)) {
        trial->layout.batch_size = proposal->batch_size;
        return PT_OK;
    }
    pt_programs_destroy(&trial->programs);
    pt_layout_destroy(&trial->layout);
    PT_TRY(pt_session_lay_out(session, &proposal->layout, proposal->graph, proposal->batch_size, NULL,
                              &trial->layout));
    return pt_programs_build(&trial->programs, &trial->layout, proposal->graph, session->purpose);
}

static void close_trial(trial *trial) {
    pt_programs_destroy(&trial->programs);
    pt_layout_destroy(&trial->layout);
    free(trial->by_rank);
}

static bool fits_on(trial *trial, const pt_proposal *proposal, int rank) {
    pt_memory_counters memory;
    return lay_out(trial, proposal) == PT_OK &&
           pt_forecast_worker(trial->session, &trial->programs, rank, &memory, NULL) == PT_OK &&
           has_room(trial->session, rank, &memory);
}

static bool fits_on_all(trial *trial, const pt_proposal *proposal, int *suspect) {
    int misfit = *suspect;
    if (lay_out(trial, proposal) != PT_OK ||
        count_workers(trial->session, &trial->programs, trial->by_rank, &misfit) != PT_OK)
        return false;
    *suspect = misfit >= 0 ? misfit : *suspect;
    return misfit < 0;
}

bool pt_proposal_fits(const pt_session *session, const pt_proposal *proposal, int *suspect) {
    trial trial = {session};
    bool fits = fits_on_all(&trial, proposal, suspect);
    close_trial(&trial);
    return fits;
}

/* Doubles the proposal's batch while it fits on one worker, then bisects. */
static int64_t largest_on(trial *trial, pt_proposal proposal, int rank, int64_t too_large) {
    int64_t fitting = 0;
    while (too_large - fitting >
           1 + (trial->session->world->size >= MANY_WORKERS ? fitting / MARGIN_PART : 0)) {
        if (fits_on(trial, &proposal, rank))
            fitting = proposal.batch_size;
        else
            too_large = proposal.batch_size;
        proposal.batch_size = pt_min(fitting > 0 ? 2 * fitting : too_large, (fitting + too_large) / 2);
    }
    return fitting;
}

/* One worker is searched at a time, since counting them all costs so many times as much. */
int64_t pt_proposal_largest_batch(const pt_session *session, pt_proposal proposal, int suspect) {
    trial trial = {session};
    int64_t too_large = pt_max(session->train.samples->count, session->test.samples->count) + 1;
    for (;;) {
        proposal.batch_size = largest_on(&trial, proposal, suspect, too_large);
        if (proposal.batch_size == 0 || fits_on_all(&trial, &proposal, &suspect))
            break;
        too_large = proposal.batch_size--;
    }
    close_trial(&trial);
    return proposal.batch_size;
}
