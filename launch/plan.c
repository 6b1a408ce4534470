#include "launch/plan.h"

#include "launch/forecast.h"
#include "launch/problem.h"
#include "launch/shortage.h"
#include "runtime/cpu/cpu.h"
#include "runtime/cuda/footprint.h"
#include "runtime/cuda/nvml.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

static void describe(pt_worker_report *worker, const char *device, const char *model, int64_t room) {
    snprintf(worker->device, sizeof worker->device, "%.15s", device);
    snprintf(worker->device_model, sizeof worker->device_model, "%.255s", model);
    worker->room.bytes = pt_max(room, 1);
}

static pt_status imagine_cpus(pt_plan *plan) {
    pt_session *session = &plan->session;
    pt_world alone = pt_world_alone(&plan->world);
    pt_cores cores;
    PT_TRY(pt_cores_divide(&alone, &cores));
    pt_placement *placement = &session->placement;
    *placement = (pt_placement){
        &pt_cpu_backend,
        {.threads = pt_placement_threads(&session->config->device, cores.share / plan->world.size)},
        &pt_mpi_transport,
        plan->world.size};
    PT_TRY(pt_device_open(&session->device, placement->backend, placement->request));
    pt_room room;
    PT_TRY(pt_placement_measure_room(placement, &session->device, plan->world.size, &room));
    for (int rank = 0; rank < plan->world.size; rank++) {
        describe(&session->workers[rank], session->device.name, session->device.model, room.bytes);
        session->workers[rank].threads = session->device.request.threads;
    }
    return PT_OK;
}

static int gpu_of(const pt_device_options *options, int gpus, int rank) {
    return options->ids.count > 0 ? (int)options->ids.items[rank % options->ids.count] : rank % gpus;
}

static int64_t free_bytes_of(const pt_gpu *gpu) {
    int64_t bytes = pt_nvml_usage(gpu).free_bytes;
    return bytes >= 0 ? bytes : gpu->total_bytes;
}

static void imagine_transport(pt_plan *plan, bool shares_gpus) {
    static const pt_transport nccl = {.name = "nccl"};
    bool uses_nccl =
        plan->world.size > 1 && !shares_gpus && plan->session.config->device.transport != PT_TRANSPORT_MPI;
    plan->session.placement.transport = uses_nccl ? &nccl : &pt_staged_transport;
}

/* Only the first worker's GPU is opened. What its context takes there, every worker's is taken to need. */
static pt_status imagine_gpus(pt_plan *plan, const pt_gpu_survey *survey) {
    pt_session *session = &plan->session;
    const pt_device_options *options = &session->config->device;
    int sharers[PT_MAX_GPUS] = {0}, first = gpu_of(options, survey->count, 0);
    int64_t free_bytes[PT_MAX_GPUS];
    for (int rank = 0; rank < plan->world.size; rank++) {
        int index = gpu_of(options, survey->count, rank);
        if (index >= survey->count)
            return PT_REFUSE("device.ids names GPU %d, but this machine has %s", index,
                             pt_text_counted(survey->count, "GPU").text);
        if (sharers[index]++ == 0)
            free_bytes[index] = free_bytes_of(&survey->gpus[index]);
    }
    pt_device_request request = {
        .index = first, .threads = 1, .allows_tf32 = session->model.precision == PT_PRECISION_TF32};
    PT_TRY(pt_device_open(&session->device, pt_gpu_backend(), request));
    pt_device_usage usage;
    PT_TRY(session->device.backend->measure(&session->device, &usage));
    int64_t context =
        pt_max(free_bytes[first] - usage.free_bytes - session->device.allocator.counters.reserved, 0);
    for (int rank = 0; rank < plan->world.size; rank++) {
        int index = gpu_of(options, survey->count, rank);
        describe(&session->workers[rank], pt_phrase_of("cuda:%d", index).text, survey->gpus[index].name,
                 free_bytes[index] / sharers[index] - context);
        session->workers[rank].workspace_bytes = pt_cuda_workspace_bytes(survey->gpus[index].major);
    }
    imagine_transport(plan, sharers[first] > 1);
    return PT_OK;
}

static void imagine_absent_gpus(pt_plan *plan) {
    for (int rank = 0; rank < plan->world.size; rank++) {
        describe(&plan->session.workers[rank], "cuda", "a GPU that isn't here", INT64_MAX);
        plan->session.workers[rank].workspace_bytes = pt_cuda_workspace_bytes(0);
    }
    imagine_transport(plan, false);
    plan->is_estimate = true;
    plan->knows_rooms = plan->session.config->device.memory_limits.count > 0;
}

static pt_status imagine_workers(pt_plan *plan) {
    pt_session *session = &plan->session;
    const pt_device_options *options = &session->config->device;
    PT_NEW(session->workers, plan->world.size);
    for (int rank = 0; rank < plan->world.size; rank++) {
        memcpy(session->workers[rank].host, plan->world.host, sizeof plan->world.host);
        session->workers[rank].threads = 1;
    }
    pt_gpu_survey survey = {0};
    if (options->type != PT_DEVICE_CPU)
        pt_gpu_survey_take(&survey);
    plan->knows_rooms = true;
    if (survey.count > 0)
        PT_TRY(imagine_gpus(plan, &survey));
    else if (options->type == PT_DEVICE_CUDA || survey.is_broken)
        imagine_absent_gpus(plan);
    else
        PT_TRY(imagine_cpus(plan));
    plan->is_upper_bound = options->autotune && session->placement.backend != &pt_cpu_backend;

    /* A limit stands whatever is free now, so that a plan can be for other devices than these. */
    for (pt_world seat = plan->world; seat.rank < seat.size && options->memory_limits.count > 0;
         seat.local_rank = ++seat.rank) {
        session->workers[seat.rank].room.is_limit = true;
        PT_TRY(pt_placement_memory_limit(options, &seat, &session->workers[seat.rank].room.bytes));
    }
    return PT_OK;
}

static double fullness(const pt_worker_report *worker) {
    return (double)worker->memory.peak_reserved / (double)worker->room.bytes;
}

static pt_status forecast(pt_plan *plan) {
    pt_session *session = &plan->session;
    pt_memory_counters *by_rank;
    PT_NEW(by_rank, plan->world.size);
    pt_status status = pt_forecast_all(session, &session->programs, by_rank);
    for (int rank = 0; rank < plan->world.size; rank++) {
        session->workers[rank].memory = by_rank[rank];
        if (fullness(&session->workers[rank]) > fullness(&session->workers[plan->fullest]))
            plan->fullest = rank;
    }
    free(by_rank);
    return status;
}

static pt_status judge_fit(pt_plan *plan) {
    const pt_session *session = &plan->session;
    plan->largest_batch = pt_proposal_largest_batch(session, pt_proposal_of(session), plan->fullest);
    bool is_short;
    pt_status status = pt_shortage_check(session, plan->fullest, &is_short);
    if (!is_short)
        return status;
    pt_shortage_suggest(session, plan->fullest);
    return pt_text_set(&plan->shortage, "T%s.", pt_error_message() + 1); /* as a sentence */
}

pt_status pt_plan_make(pt_plan *plan, const pt_config *config, int workers, const pt_listener *listener) {
    workers = workers > 0 ? workers : pt_placement_default_workers(&config->device, 1);
    *plan = (pt_plan){.world = {.size = workers, .local_size = workers, .timeout = config->device.timeout}};
    gethostname(plan->world.host, sizeof plan->world.host - 1);
    pt_session *session = &plan->session;
    *session = (pt_session){.world = &plan->world, .config = config, .is_imagined = true};
    PT_TRY(pt_problem_read(session, listener, listener));
    PT_TRY(imagine_workers(plan));
    PT_TRY(pt_session_arrange(session, &config->layout, listener));
    PT_TRY(forecast(plan));
    return plan->knows_rooms ? judge_fit(plan) : PT_OK;
}

void pt_plan_close(pt_plan *plan) {
    free(plan->shortage);
    pt_session_close(&plan->session);
}

json_t *pt_plan_document(const pt_plan *plan) {
    const pt_session *session = &plan->session;
    json_t *document = pt_document_work(
        session, &(pt_outcome){.steps = session->total_steps, .seconds = NAN, .step_seconds = NAN});
    json_object_set_new(document, "memory",
                        json_string(plan->is_estimate      ? "estimate"
                                    : plan->is_upper_bound ? "upper bound"
                                                           : "exact"));
    json_object_set_new(document, "fits", plan->knows_rooms ? json_boolean(!plan->shortage) : json_null());
    json_object_set_new(document, "largest_batch_size",
                        plan->knows_rooms ? json_integer(plan->largest_batch) : json_null());
    if (plan->shortage)
        json_object_set_new(document, "shortage", json_string(plan->shortage));
    json_object_set_new(document, "layers", pt_document_layers(&session->graph));
    return document;
}
