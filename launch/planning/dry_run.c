#include "launch/planning/dry_run.h"

#include "launch/job/job.h"
#include "launch/planning/attention_path.h"
#include "launch/planning/auto_layout.h"
#include "launch/planning/memory_estimate.h"
#include "launch/planning/oom_advice.h"
#include "launch/planning/profile.h"
#include "launch/planning/profiling.h"
#include "parallel/placement/gpu_assignment.h"
#include "parallel/planner/planner.h"
#include "runtime/cpu/cpu.h"
#include "runtime/cuda/footprint.h"
#include "runtime/cuda/nvml.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

static void describe(pt_worker_report *worker, const char *device, const char *model, int64_t budget) {
    snprintf(worker->device, sizeof worker->device, "%.15s", device);
    snprintf(worker->device_model, sizeof worker->device_model, "%.255s", model);
    worker->budget.bytes = pt_max(budget, 1);
}

static pt_status assume_cpus(pt_dry_run *plan) {
    pt_session *session = &plan->session;
    pt_world alone = pt_world_alone(&plan->world);
    pt_cores cores;
    PT_TRY(pt_cores_divide(&alone, &cores));
    pt_placement *placement = &session->placement;
    *placement = (pt_placement){
        &pt_cpu_backend,
        {.threads = pt_placement_threads(&session->config->device, cores.share / plan->world.size)},
        &pt_mpi_transport,
        .sharers = plan->world.size};
    placement->crowding = fmax(placement->request.threads * plan->world.size / cores.share, 1);
    if (session->config->device.transport == PT_TRANSPORT_NCCL)
        return PT_REFUSE(
            "device.transport is nccl, which needs GPUs; to plan for them, set device.type = cuda");
    PT_TRY(pt_session_open_device(session, NULL));
    pt_memory_budget budget;
    PT_TRY(pt_placement_measure_budget(placement, &session->device, plan->world.size, &budget));
    for (int rank = 0; rank < plan->world.size; rank++) {
        describe(&session->workers[rank], session->device.name, session->device.model, budget.bytes);
        session->workers[rank].threads = session->device.request.threads;
    }
    return PT_OK;
}

static void assume_transport(pt_dry_run *plan, bool shares_gpus) {
    static const pt_transport nccl = {.name = "nccl"};
    bool uses_nccl =
        plan->world.size > 1 && !shares_gpus && plan->session.config->device.transport != PT_TRANSPORT_MPI;
    plan->session.placement.transport = uses_nccl ? &nccl : &pt_staged_transport;
}

/* What its context takes of the first worker's GPU, every worker's is taken to need. One that is too full to
 * open leaves an estimate. */
static pt_status open_first_gpu(pt_dry_run *plan, int64_t free_bytes, int64_t *context) {
    pt_session *session = &plan->session;
    pt_device *device = &session->device;
    pt_status status = pt_session_open_device(session, NULL);
    *context = 0;
    if (status == PT_FAILED || device->allocator.refused_bytes > 0) {
        pt_device_close(device);
        plan->is_estimate = true;
        return PT_OK;
    }
    PT_TRY(status);
    pt_device_usage usage;
    PT_TRY(device->backend->measure(device, &usage));
    *context = pt_max(free_bytes - usage.free_bytes - device->allocator.counters.reserved, 0);
    return PT_OK;
}

static int gpu_of(const pt_dry_run *plan, const int64_t *free_bytes, int gpus, int rank) {
    const pt_reals *ids = &plan->session.config->device.ids;
    return ids->count > 0 ? (int)ids->items[rank % ids->count]
                          : pt_gpu_choose(free_bytes, gpus, plan->world.size, rank);
}

static pt_status assume_gpus(pt_dry_run *plan, const pt_gpu_survey *survey) {
    pt_session *session = &plan->session;
    int sharers[PT_MAX_GPUS] = {0};
    int64_t readings[PT_MAX_GPUS] = {0}, free_bytes[PT_MAX_GPUS] = {0}, context;
    for (int index = 0; index < survey->count; index++) {
        readings[index] = pt_nvml_usage(&survey->gpus[index]).free_bytes;
        free_bytes[index] = readings[index] >= 0 ? readings[index] : survey->gpus[index].total_bytes;
    }
    for (int rank = 0; rank < plan->world.size; rank++) {
        int index = gpu_of(plan, readings, survey->count, rank);
        if (index >= survey->count)
            return PT_REFUSE("device.ids names GPU %d, but this machine has %s", index,
                             pt_text_counted(survey->count, "GPU").text);
        sharers[index]++;
    }
    int first = gpu_of(plan, readings, survey->count, 0);
    session->placement.backend = pt_gpu_backend();
    session->placement.crowding = sharers[first];
    session->placement.request = (pt_device_request){
        .index = first, .threads = 1, .allows_tf32 = session->model.precision == PT_PRECISION_TF32};
    PT_TRY(open_first_gpu(plan, free_bytes[first], &context));
    for (int rank = 0; rank < plan->world.size; rank++) {
        int index = gpu_of(plan, readings, survey->count, rank);
        int64_t budget = pt_placement_leave_headroom(session->placement.backend, 1,
                                                     free_bytes[index] / pt_max(sharers[index], 1) - context);
        describe(&session->workers[rank], pt_phrase_of("cuda:%d", index).text, survey->gpus[index].name,
                 budget);
        session->workers[rank].workspace_bytes = pt_cuda_workspace_bytes(survey->gpus[index].major);
    }
    assume_transport(plan, sharers[first] > 1);
    for (int rank = 0; rank < plan->world.size; rank++)
        session->workers[rank].budget = pt_session_leave_buffers(session, session->workers[rank].budget);
    return PT_OK;
}

static void assume_absent_gpus(pt_dry_run *plan) {
    for (int rank = 0; rank < plan->world.size; rank++) {
        describe(&plan->session.workers[rank], "cuda", "a GPU that isn't here", INT64_MAX);
        plan->session.workers[rank].workspace_bytes = pt_cuda_workspace_bytes(0);
    }
    assume_transport(plan, false);
    plan->is_estimate = true;
    plan->knows_budgets = plan->session.config->device.memory_limits.count > 0;
}

/* More workers than it has devices take further copies of its hosts. */
static pt_status assume_profile(pt_dry_run *plan, const pt_profile *profile, const pt_listener *listener) {
    pt_session *session = &plan->session;
    const pt_profile_device *first = profile->devices;
    pt_device_type type = session->config->device.type;
    if (type != PT_DEVICE_AUTO && (type == PT_DEVICE_CPU) != first->is_host)
        pt_notify(listener, "device.type has no effect: the profile's devices are %s",
                  first->is_host ? "CPUs" : "GPUs");
    if (first->is_host) {
        session->placement = (pt_placement){
            &pt_cpu_backend,
            {.threads = (int)(session->config->device.threads > 0 ? session->config->device.threads
                                                                  : first->threads)},
            &pt_mpi_transport};
        PT_TRY(pt_session_open_device(session, NULL));
    } else {
        assume_transport(plan, false);
    }
    bool shares_a_host = false, spans_hosts = false;
    for (int rank = 0, on_host = 0; rank < plan->world.size; rank++) {
        const pt_profile_device *device = &profile->devices[rank % profile->count];
        pt_worker_report *worker = &session->workers[rank];
        snprintf(worker->host, sizeof worker->host, "host%d",
                 rank / profile->count * profile->host_count + device->host);
        on_host = rank > 0 && strcmp(worker->host, worker[-1].host) == 0 ? on_host + 1 : 0;
        shares_a_host |= on_host > 0;
        spans_hosts |= rank > 0 && on_host == 0;
        describe(worker, device->is_host ? "cpu" : pt_phrase_of("cuda:%d", on_host).text, device->name,
                 device->memory);
        if (profile->is_from_data_sheet)
            worker->budget = pt_session_leave_buffers(session, worker->budget);
        worker->threads = device->is_host ? session->device.request.threads : 1;
        worker->workspace_bytes = device->is_host ? 0 : pt_cuda_workspace_bytes(0);
    }
    pt_cost_model *costs = &session->costs;
    PT_TRY(pt_profiling_begin(session));
    for (int rank = 0; rank < plan->world.size; rank++)
        costs->workers[rank].speeds = profile->devices[rank % profile->count].speeds;

    const pt_link usual = {1e-5, 12.5e9, 12.5e9};
    costs->within_host = profile->within_host.bandwidth > 0 ? profile->within_host : usual;
    costs->between_hosts = profile->between_hosts.bandwidth > 0 ? profile->between_hosts : usual;
    if ((shares_a_host && profile->within_host.bandwidth == 0) ||
        (spans_hosts && profile->between_hosts.bandwidth == 0))
        pt_notify(listener, "the profile has no %s, so that link is taken to be 100 Gb/s",
                  spans_hosts && profile->between_hosts.bandwidth == 0 ? "between_hosts" : "within_host");
    plan->is_for_profile = plan->is_estimate = true;
    plan->is_from_data_sheet = profile->is_from_data_sheet;
    return PT_OK;
}

static pt_status assume_workers(pt_dry_run *plan, const pt_profile *profile, const pt_listener *listener) {
    pt_session *session = &plan->session;
    const pt_device_options *options = &session->config->device;
    PT_NEW(session->workers, plan->world.size);
    for (int rank = 0; rank < plan->world.size; rank++) {
        memcpy(session->workers[rank].host, plan->world.host, sizeof plan->world.host);
        session->workers[rank].threads = 1;
    }
    pt_gpu_survey survey = {0};
    if (options->type != PT_DEVICE_CPU && profile->count == 0)
        pt_gpu_survey_take(&survey);
    plan->knows_budgets = true;
    if (profile->count > 0)
        PT_TRY(assume_profile(plan, profile, listener));
    else if (survey.count > 0)
        PT_TRY(assume_gpus(plan, &survey));
    else if (options->type == PT_DEVICE_CUDA || survey.is_broken)
        assume_absent_gpus(plan);
    else
        PT_TRY(assume_cpus(plan));
    plan->is_upper_bound = session->placement.request.autotunes =
        options->autotune && session->placement.backend != &pt_cpu_backend;

    /* A limit stands whatever is free now, so that a plan can be for other devices than these. */
    for (pt_world coordinate = plan->world;
         coordinate.rank < coordinate.size && options->memory_limits.count > 0;
         coordinate.local_rank = ++coordinate.rank) {
        session->workers[coordinate.rank].budget.is_limit = true;
        PT_TRY(
            pt_placement_memory_limit(options, &coordinate, &session->workers[coordinate.rank].budget.bytes));
    }
    return PT_OK;
}

static double fullness(const pt_worker_report *worker) {
    return (double)worker->memory.peak_reserved / (double)worker->budget.bytes;
}

static pt_status forecast(pt_dry_run *plan) {
    pt_session *session = &plan->session;
    pt_memory_counters *by_rank;
    PT_NEW(by_rank, plan->world.size);
    pt_status status = pt_estimate_all_memory(session, &session->programs, by_rank);
    for (int rank = 0; rank < plan->world.size; rank++) {
        session->workers[rank].memory = by_rank[rank];
        if (fullness(&session->workers[rank]) > fullness(&session->workers[plan->fullest]))
            plan->fullest = rank;
    }
    free(by_rank);
    return status;
}

static pt_roofline roofline_of(const pt_cost_model *costs, int rank) {
    pt_speeds speeds = costs->workers ? costs->workers[rank].speeds : (pt_speeds){0};
    return (pt_roofline){speeds.flops, PT_ATTENTION_RATE * speeds.flops, speeds.bandwidth};
}

static pt_status count_work(pt_dry_run *plan) {
    PT_NEW(plan->work, plan->world.size);
    for (int rank = 0; rank < plan->world.size; rank++) {
        plan->work[rank].roofline = roofline_of(&plan->session.costs, rank);
        PT_TRY(pt_estimate_work(&plan->session, rank, &plan->work[rank]));
    }
    return PT_OK;
}

static pt_status predict(pt_dry_run *plan) {
    pt_session *session = &plan->session;
    pt_load *loads;
    PT_NEW(loads, plan->world.size);
    pt_status status =
        pt_estimate_step_time(&session->costs, &session->programs.training, &plan->step_seconds, loads);
    double steps = (double)session->total_steps;
    for (int rank = 0; rank < plan->world.size; rank++) {
        int64_t rows = pt_layout_replica_rows(&session->layout, session->train.batch_size,
                                              pt_mesh_replica(session->layout.mesh, rank));
        session->workers[rank].times = (pt_time_breakdown){(int64_t)fmin(steps * (double)rows, 0x1p62),
                                                           steps * loads[rank].compute_seconds,
                                                           steps * loads[rank].communication_seconds};
    }
    free(loads);
    return status;
}

/* `*can_fit` says whether it does, or would under settings that keep the result. */
static pt_status judge_fit(pt_dry_run *plan, bool *can_fit) {
    const pt_session *session = &plan->session;
    bool is_short;
    pt_status status = pt_oom_check(session, plan->fullest, &is_short);
    *can_fit = !is_short;
    if (!is_short)
        return status;
    *can_fit = pt_oom_suggest(session, plan->fullest);
    return pt_text_set(&plan->oom_advice, "%s", pt_error_message());
}

static pt_status lay_out(pt_dry_run *plan, const pt_config *config, int workers, const pt_profile *profile,
                         const pt_listener *listener) {
    *plan = (pt_dry_run){.world = {.size = workers, .local_size = workers, .timeout = config->device.timeout},
                         .step_seconds = NAN};
    gethostname(plan->world.host, sizeof plan->world.host - 1);
    pt_session *session = &plan->session;
    *session = (pt_session){.world = &plan->world, .config = config, .is_dry_run = true};
    PT_TRY(pt_job_read(session, listener, listener));
    if (config->train.init && !pt_file_exists(config->train.init))
        pt_notify(listener, "train.init: there is no %s yet", config->train.init);
    PT_TRY(assume_workers(plan, profile, listener));
    PT_TRY(pt_attention_path_foresee(&session->graph, session->device.backend ? &session->device : NULL,
                                     config->device.attention, listener));
    if (plan->is_for_profile)
        pt_cost_model_estimate(&session->costs, pt_optimizer_moment_count(&config->optimizer));
    else if (session->device.backend)
        PT_TRY(pt_profile_alone(session));
    if (!session->costs.workers && pt_planner_is_needed(&config->layout))
        return PT_REFUSE("`auto` goes by the devices' speed, and no GPU here can be measured; describe them "
                         "with --machine");
    PT_TRY(pt_choose_layout(session, &config->layout, listener));
    PT_TRY(pt_session_arrange(session, listener));
    plan->is_upper_bound |= session->layout.largest_shares != NULL;
    if (session->costs.workers)
        PT_TRY(predict(plan));
    PT_TRY(pt_job_check_batch(session, session->train.batch_size, session->layout.micro_batches, listener));
    return forecast(plan);
}

/* Doubles the workers. A number that the config's layout refuses is passed over. */
static int count_enough_workers(const pt_config *config, int workers, const pt_profile *profile) {
    enum { MOST_WORKERS = 256 };
    for (workers *= 2; workers <= MOST_WORKERS; workers *= 2) {
        pt_dry_run larger;
        bool can_fit = false;
        if (lay_out(&larger, config, workers, profile, NULL) == PT_OK)
            judge_fit(&larger, &can_fit);
        pt_dry_run_close(&larger);
        if (can_fit)
            return workers;
    }
    return 0;
}

static pt_status make(pt_dry_run *plan, const pt_config *config, int workers, const pt_profile *profile,
                      const pt_listener *listener) {
    const pt_session *session = &plan->session;
    if (workers == 0)
        workers = profile->count == 0           ? pt_placement_default_workers(&config->device, 1)
                  : profile->is_from_data_sheet ? 1
                                                : profile->count;
    PT_TRY(lay_out(plan, config, workers, profile, listener));
    PT_TRY(count_work(plan));
    if (!plan->knows_budgets)
        return PT_OK;
    plan->largest_batch = pt_proposal_largest_batch(session, pt_proposal_of(session), plan->fullest);
    bool can_fit;
    PT_TRY(judge_fit(plan, &can_fit));
    if (can_fit || !plan->is_for_profile)
        return PT_OK;
    plan->enough_workers = count_enough_workers(config, workers, profile);
    return plan->enough_workers > 0
               ? pt_text_set(&plan->oom_advice, "%s. %d workers would do: plan again with -n %d",
                             plan->oom_advice, plan->enough_workers, plan->enough_workers)
               : PT_OK;
}

pt_status pt_dry_run_make(pt_dry_run *plan, const pt_config *config, int workers, const char *profile_path,
                          const pt_listener *listener) {
    pt_profile profile = {0};
    *plan = (pt_dry_run){0};
    pt_status status =
        profile_path ? pt_profile_read(&profile, profile_path, config->model.precision, listener) : PT_OK;
    if (status == PT_OK)
        status = make(plan, config, workers, &profile, listener);
    pt_profile_destroy(&profile);
    return status;
}

void pt_dry_run_close(pt_dry_run *plan) {
    free(plan->oom_advice);
    for (int rank = 0; plan->work && rank < plan->world.size; rank++)
        pt_meter_destroy(&plan->work[rank]);
    free(plan->work);
    pt_session_close(&plan->session);
}

json_t *pt_dry_run_document(const pt_dry_run *plan) {
    const pt_session *session = &plan->session;
    json_t *document =
        pt_document_work(session, &(pt_outcome){.steps = session->total_steps,
                                                .seconds = plan->step_seconds * (double)session->total_steps,
                                                .step_seconds = plan->step_seconds});
    json_object_set_new(document, "predicted", json_true());
    json_object_set_new(document, "memory",
                        json_string(plan->is_estimate      ? "estimate"
                                    : plan->is_upper_bound ? "upper bound"
                                                           : "exact"));
    json_object_set_new(document, "fits",
                        plan->knows_budgets ? json_boolean(!plan->oom_advice) : json_null());
    json_object_set_new(document, "largest_batch_size",
                        plan->knows_budgets ? json_integer(plan->largest_batch) : json_null());
    if (plan->oom_advice)
        json_object_set_new(document, "shortage", json_string(plan->oom_advice));
    if (plan->enough_workers > 0)
        json_object_set_new(document, "enough_workers", json_integer(plan->enough_workers));
    if (plan->is_for_profile)
        json_object_set_new(document, "machine",
                            json_string(plan->is_from_data_sheet ? "data sheets" : "profile"));
    for (int rank = 0; rank < plan->world.size; rank++)
        json_object_set_new(json_array_get(json_object_get(document, "workers"), (size_t)rank), "work",
                            pt_document_meter(&plan->work[rank], 1));
    json_object_set_new(document, "layers", pt_document_layers(&session->graph));
    return document;
}
