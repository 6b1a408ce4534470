#include "launch/planning/dry_run.h"

#include "launch/job/reader.h"
#include "launch/planning/attention_path.h"
#include "launch/planning/auto_layout.h"
#include "launch/planning/memory_estimate.h"
#include "launch/planning/oom_advice.h"
#include "launch/planning/profile.h"
#include "launch/planning/profiling.h"
#include "parallel/placement/gpu_assignment.h"
#include "parallel/planner/planner.h"
#include "runtime/cpu/cpu.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

static void describe(pt_worker_report *worker, const char *device, const char *model, int64_t budget) {
    snprintf(worker->device, sizeof worker->device, "%.15s", device);
    snprintf(worker->device_model, sizeof worker->device_model, "%.255s", model);
    worker->budget.bytes = pt_max(budget, 1);
}

static pt_status assume_cpus(pt_dry_run *run) {
    pt_cluster *cluster = &run->cluster;
    pt_cores cores;
    PT_TRY(pt_cores_divide(&(pt_world){.size = 1, .local_size = 1}, &cores));
    pt_placement *placement = &cluster->placement;
    *placement = (pt_placement){
        &pt_cpu_backend,
        .request = {.threads = pt_placement_threads(&run->job.config->device, cores.share / cluster->size)},
        .transport = &pt_mpi_transport, .sharers = cluster->size};
    placement->crowding = fmax(placement->request.threads * cluster->size / cores.share, 1);
    if (run->job.config->device.transport == PT_TRANSPORT_NCCL)
        return PT_REFUSE(
            "device.transport is nccl, which needs GPUs; to plan for them, set device.type = cuda");
    PT_TRY(
        pt_cluster_open_device(cluster, run->job.model.precision, run->job.config->layout.pieces > 0, NULL));
    pt_memory_budget budget;
    PT_TRY(pt_placement_measure_budget(placement, &cluster->device, cluster->size, &budget));
    for (int rank = 0; rank < cluster->size; rank++) {
        describe(&cluster->workers[rank], cluster->device.name, cluster->device.model, budget.bytes);
        cluster->workers[rank].threads = cluster->device.request.threads;
    }
    return PT_OK;
}

static void assume_transport(pt_dry_run *run, bool shares_gpus) {
    static const pt_transport nccl = {.name = "nccl"};
    bool uses_nccl = run->cluster.size > 1 && run->cluster.placement.platform->has_nccl && !shares_gpus &&
                     run->job.config->device.transport != PT_TRANSPORT_MPI;
    run->cluster.placement.transport = uses_nccl ? &nccl : &pt_staged_transport;
}

/* What its context takes of the first worker's GPU, every worker's is taken to need. One that is too full to
 * open leaves an estimate. */
static pt_status open_first_gpu(pt_dry_run *run, int64_t free_bytes, int64_t *context) {
    pt_cluster *cluster = &run->cluster;
    pt_device *device = &cluster->device;
    pt_status status =
        pt_cluster_open_device(cluster, run->job.model.precision, run->job.config->layout.pieces > 0, NULL);
    *context = 0;
    if (status == PT_FAILED || device->allocator.refused_bytes > 0) {
        pt_device_close(device);
        run->is_estimate = true;
        return PT_OK;
    }
    PT_TRY(status);
    pt_memory_usage usage;
    PT_TRY(device->backend->measure(device, &usage));
    *context = pt_max(free_bytes - usage.free_bytes - device->allocator.counters.reserved, 0);
    return PT_OK;
}

static int gpu_of(const pt_dry_run *run, const int64_t *free_bytes, int gpus, int rank) {
    const pt_reals *ids = &run->job.config->device.ids;
    return ids->count > 0 ? (int)ids->items[rank % ids->count]
                          : pt_gpu_choose(free_bytes, gpus, run->cluster.size, rank);
}

static pt_status assume_gpus(pt_dry_run *run, const pt_gpu_list *list) {
    pt_cluster *cluster = &run->cluster;
    int sharers[PT_MAX_GPUS] = {0};
    int64_t readings[PT_MAX_GPUS] = {0}, free_bytes[PT_MAX_GPUS] = {0}, context;
    for (int index = 0; index < list->count; index++) {
        readings[index] = list->platform->usage(&list->gpus[index]).free_bytes;
        free_bytes[index] = readings[index] >= 0 ? readings[index] : list->gpus[index].total_bytes;
    }
    for (int rank = 0; rank < cluster->size; rank++) {
        int index = gpu_of(run, readings, list->count, rank);
        if (index >= list->count)
            return PT_REFUSE("device.ids names GPU %d, but this machine has %s", index,
                             pt_text_counted(list->count, "GPU").text);
        sharers[index]++;
    }
    int first = gpu_of(run, readings, list->count, 0);
    cluster->placement.platform = list->platform;
    cluster->placement.backend = list->platform->backend();
    cluster->placement.crowding = sharers[first];
    cluster->placement.request = (pt_device_request){.index = first, .threads = 1};
    PT_TRY(open_first_gpu(run, free_bytes[first], &context));
    for (int rank = 0; rank < cluster->size; rank++) {
        int index = gpu_of(run, readings, list->count, rank);
        int64_t budget = pt_placement_leave_headroom(cluster->placement.backend, 1,
                                                     free_bytes[index] / pt_max(sharers[index], 1) - context);
        describe(&cluster->workers[rank], pt_phrase_of("%s:%d", list->platform->name, index).text,
                 list->gpus[index].name, budget);
        cluster->workers[rank].workspace_bytes = list->platform->workspace_bytes(list->gpus[index].major);
    }
    assume_transport(run, sharers[first] > 1);
    for (int rank = 0; rank < cluster->size; rank++)
        cluster->workers[rank].budget =
            pt_cluster_leave_buffers(cluster, &run->job.config->layout, cluster->workers[rank].budget);
    return PT_OK;
}

static void assume_absent_gpus(pt_dry_run *run) {
    pt_cluster *cluster = &run->cluster;
    const pt_platform *platform = cluster->placement.platform = pt_platform_of(run->job.config->device.type);
    for (int rank = 0; rank < cluster->size; rank++) {
        describe(&cluster->workers[rank], platform->name, "a GPU that isn't here", INT64_MAX);
        cluster->workers[rank].workspace_bytes = platform->workspace_bytes(0);
    }
    assume_transport(run, false);
    run->is_estimate = true;
    run->knows_budgets = run->job.config->device.memory_limits.count > 0;
}

/* More workers than it has devices take further copies of its hosts. */
static pt_status assume_profile(pt_dry_run *run, const pt_profile *profile, const pt_listener *listener) {
    pt_cluster *cluster = &run->cluster;
    const pt_profile_device *first = profile->devices;
    const pt_platform *platform = cluster->placement.platform = first->platform;
    pt_device_type type = run->job.config->device.type;
    if (type != PT_DEVICE_AUTO && (type == PT_DEVICE_CPU) != !platform)
        pt_notify(listener, "device.type has no effect: the profile's devices are %s",
                  !platform ? "CPUs" : "GPUs");
    if (!platform) {
        cluster->placement = (pt_placement){
            &pt_cpu_backend,
            .request = {.threads = (int)(run->job.config->device.threads > 0 ? run->job.config->device.threads
                                                                             : first->threads)},
            .transport = &pt_mpi_transport};
        PT_TRY(pt_cluster_open_device(cluster, run->job.model.precision, run->job.config->layout.pieces > 0,
                                      NULL));
    } else {
        assume_transport(run, false);
    }
    bool shares_a_host = false, spans_hosts = false;
    for (int rank = 0, on_host = 0; rank < cluster->size; rank++) {
        const pt_profile_device *device = &profile->devices[rank % profile->count];
        pt_worker_report *worker = &cluster->workers[rank];
        snprintf(worker->host, sizeof worker->host, "host%d",
                 rank / profile->count * profile->host_count + device->host);
        on_host = rank > 0 && strcmp(worker->host, worker[-1].host) == 0 ? on_host + 1 : 0;
        shares_a_host |= on_host > 0;
        spans_hosts |= rank > 0 && on_host == 0;
        describe(worker, !platform ? "cpu" : pt_phrase_of("%s:%d", platform->name, on_host).text,
                 device->name, device->memory);
        if (profile->is_from_data_sheet)
            worker->budget = pt_cluster_leave_buffers(cluster, &run->job.config->layout, worker->budget);
        worker->threads = !platform ? cluster->device.request.threads : 1;
        worker->workspace_bytes = !platform ? 0 : platform->workspace_bytes(0);
    }
    pt_cost_model *costs = &cluster->costs;
    PT_TRY(pt_profiling_begin(cluster, &run->job));
    for (int rank = 0; rank < cluster->size; rank++)
        costs->workers[rank].speeds = profile->devices[rank % profile->count].speeds;
    const pt_link usual = {1e-5, 12.5e9, 12.5e9};
    costs->within_host = profile->within_host.bandwidth > 0 ? profile->within_host : usual;
    costs->between_hosts = profile->between_hosts.bandwidth > 0 ? profile->between_hosts : usual;
    if ((shares_a_host && profile->within_host.bandwidth == 0) ||
        (spans_hosts && profile->between_hosts.bandwidth == 0))
        pt_notify(listener, "the profile has no %s, so that link is taken to be 100 Gb/s",
                  spans_hosts && profile->between_hosts.bandwidth == 0 ? "between_hosts" : "within_host");
    run->is_for_profile = run->is_estimate = true;
    run->is_from_data_sheet = profile->is_from_data_sheet;
    return PT_OK;
}

static pt_status assume_workers(pt_dry_run *run, const pt_profile *profile, const pt_listener *listener) {
    pt_cluster *cluster = &run->cluster;
    const pt_device_options *options = &run->job.config->device;
    PT_NEW(cluster->workers, cluster->size);
    for (int rank = 0; rank < cluster->size; rank++) {
        gethostname(cluster->workers[rank].host, PT_HOST_NAME_SIZE - 1);
        cluster->workers[rank].threads = 1;
    }
    pt_gpu_list list = {0};
    if (profile->count == 0)
        pt_gpus_find(options->type, &list);
    run->knows_budgets = true;
    if (profile->count > 0)
        PT_TRY(assume_profile(run, profile, listener));
    else if (list.count > 0)
        PT_TRY(assume_gpus(run, &list));
    else if (options->type >= PT_DEVICE_FIRST_GPU || list.is_broken)
        assume_absent_gpus(run);
    else
        PT_TRY(assume_cpus(run));
    int64_t host_budget =
        profile->count == 0 && cluster->placement.backend ? pt_host_budget_measure(cluster->size) : 0;
    for (int rank = 0; rank < cluster->size; rank++)
        cluster->workers[rank].host_budget = host_budget;
    run->is_upper_bound = cluster->placement.request.autotunes =
        options->autotune && cluster->placement.backend != &pt_cpu_backend;

    /* A limit stands whatever is free now, so that a plan can be for other devices than these. */
    for (int rank = 0; rank < cluster->size && options->memory_limits.count > 0; rank++) {
        pt_world world = {rank, cluster->size, rank, cluster->size};
        cluster->workers[rank].budget.is_limit = true;
        PT_TRY(pt_placement_memory_limit(options, &world, &cluster->workers[rank].budget.bytes));
    }
    return PT_OK;
}

static double fullness(const pt_cluster *cluster, int rank) {
    const pt_worker_report *worker = &cluster->workers[rank];
    return fmax((double)worker->memory.peak_reserved / (double)worker->budget.bytes,
                worker->host_budget > 0
                    ? (double)pt_cluster_host_need(cluster, &worker->memory) / (double)worker->host_budget
                    : 0);
}

static pt_status estimate_memory(pt_dry_run *run) {
    pt_cluster *cluster = &run->cluster;
    pt_memory_counters *by_rank;
    PT_NEW(by_rank, cluster->size);
    pt_status status = pt_estimate_all_memory(&run->plan, &run->plan.programs, by_rank);
    for (int rank = 0; rank < cluster->size; rank++) {
        cluster->workers[rank].memory = by_rank[rank];
        if (fullness(cluster, rank) > fullness(cluster, run->fullest))
            run->fullest = rank;
    }
    free(by_rank);
    return status;
}

static pt_roofline roofline_of(const pt_cost_model *costs, int rank) {
    pt_speeds speeds = costs->workers ? costs->workers[rank].speeds : (pt_speeds){0};
    return (pt_roofline){speeds.flops, PT_ATTENTION_RATE * speeds.flops, speeds.bandwidth};
}

static pt_status count_work(pt_dry_run *run) {
    PT_NEW(run->work, run->cluster.size);
    for (int rank = 0; rank < run->cluster.size; rank++) {
        run->work[rank].roofline = roofline_of(&run->cluster.costs, rank);
        PT_TRY(pt_estimate_work(&run->plan, rank, &run->work[rank]));
    }
    return PT_OK;
}

static pt_status predict(pt_dry_run *run) {
    pt_cluster *cluster = &run->cluster;
    pt_load *loads;
    PT_NEW(loads, cluster->size);
    pt_status status =
        pt_estimate_step_time(&cluster->costs, &run->plan.programs.training, &run->step_seconds, loads);
    double steps = (double)run->job.total_steps;
    for (int rank = 0; rank < cluster->size; rank++) {
        int64_t rows = pt_layout_replica_rows(&run->plan.layout, run->job.train.batch_size,
                                              pt_mesh_replica(run->plan.layout.mesh, rank));
        cluster->workers[rank].times = (pt_time_breakdown){(int64_t)fmin(steps * (double)rows, 0x1p62),
                                                           steps * loads[rank].compute_seconds,
                                                           steps * loads[rank].communication_seconds};
    }
    free(loads);
    return status;
}

/* `*can_fit` says whether it does, or would under settings that keep the result. */
static pt_status judge_fit(pt_dry_run *run, bool *can_fit) {
    bool is_short;
    pt_status status = pt_oom_check(&run->plan, run->fullest, &is_short);
    *can_fit = !is_short;
    if (!is_short)
        return status;
    *can_fit = pt_oom_suggest(&run->plan, run->fullest);
    return pt_text_set(&run->oom_advice, "%s", pt_error_message());
}

static pt_status lay_out(pt_dry_run *run, const pt_config *config, int workers, const pt_profile *profile,
                         const pt_listener *listener) {
    *run = (pt_dry_run){{config, .workers = workers, .is_dry_run = true},
                        {workers},
                        {&run->job, &run->cluster},
                        .step_seconds = NAN};
    pt_cluster *cluster = &run->cluster;
    PT_TRY(pt_job_read(&run->job, listener, listener));
    if (config->train.init && !pt_file_exists(config->train.init))
        pt_notify(listener, "train.init: there is no %s yet", config->train.init);
    if (config->train.resume_from)
        pt_notify(listener,
                  pt_file_exists(config->train.resume_from)
                      ? "train.resume_from: steps and times are those of a run from step 0, not from %s"
                      : "train.resume_from: there is no %s yet",
                  config->train.resume_from);
    PT_TRY(assume_workers(run, profile, listener));
    PT_TRY(pt_attention_path_foresee(&run->job.graph, pt_cluster_device(cluster), config->device.attention,
                                     listener));
    if (run->is_for_profile)
        pt_cost_model_estimate(&cluster->costs, pt_optimizer_moment_count(&config->optimizer));
    else if (cluster->device.backend)
        PT_TRY(pt_profile_alone(cluster, &run->job));
    if (!cluster->costs.workers && pt_planner_is_needed(&config->layout))
        return PT_REFUSE("`auto` goes by the devices' speed, and no GPU here can be measured; describe them "
                         "with --machine");
    PT_TRY(pt_plan_choose(&run->plan, &config->layout, listener));
    PT_TRY(pt_plan_arrange(&run->plan, listener));
    run->is_upper_bound |= run->plan.layout.largest_shares != NULL;
    if (cluster->costs.workers)
        PT_TRY(predict(run));
    PT_TRY(
        pt_job_check_batch(&run->job, run->job.train.batch_size, run->plan.layout.micro_batches, listener));
    return estimate_memory(run);
}

/* Doubles the workers. A number that the config's layout refuses is passed over. */
static int count_enough_workers(const pt_config *config, int workers, const pt_profile *profile,
                                bool *needs_settings) {
    enum { MOST_WORKERS = 256 };
    for (workers *= 2; workers <= MOST_WORKERS; workers *= 2) {
        pt_dry_run larger;
        bool can_fit = false;
        if (lay_out(&larger, config, workers, profile, NULL) == PT_OK)
            judge_fit(&larger, &can_fit);
        *needs_settings = larger.oom_advice;
        pt_dry_run_close(&larger);
        if (can_fit)
            return workers;
    }
    return 0;
}

static pt_status make(pt_dry_run *run, const pt_config *config, int workers, const pt_profile *profile,
                      const pt_listener *listener) {
    if (workers == 0)
        workers = profile->count == 0           ? pt_placement_default_workers(&config->device, 1)
                  : profile->is_from_data_sheet ? 1
                                                : profile->count;
    PT_TRY(lay_out(run, config, workers, profile, listener));
    PT_TRY(count_work(run));
    if (!run->knows_budgets)
        return PT_OK;
    if (config->layout.micro_batch_size == 0) /* or a larger batch just has more micro-batches */
        run->largest_batch = pt_proposal_largest_batch(&run->plan, pt_proposal_of(&run->plan), run->fullest);
    bool can_fit;
    PT_TRY(judge_fit(run, &can_fit));
    if (!run->oom_advice && config->layout.micro_batch_size == 0) /* the search may have left a margin */
        run->largest_batch =
            pt_max(run->largest_batch, pt_min(run->job.train.batch_size, run->job.train.samples->count));
    if (can_fit || !run->is_for_profile)
        return PT_OK;
    bool needs_settings = false;
    run->enough_workers = count_enough_workers(config, workers, profile, &needs_settings);
    return run->enough_workers > 0
               ? pt_text_set(&run->oom_advice, "%s. %d workers would do: plan again with -n %d%s",
                             run->oom_advice, run->enough_workers, run->enough_workers,
                             needs_settings ? " to learn under which settings" : "")
               : PT_OK;
}

pt_status pt_dry_run_make(pt_dry_run *run, const pt_config *config, int workers, const char *profile_path,
                          const pt_listener *listener) {
    pt_profile profile = {0};
    *run = (pt_dry_run){0};
    pt_status status =
        profile_path ? pt_profile_read(&profile, profile_path, config->model.precision, listener) : PT_OK;
    if (status == PT_OK)
        status = make(run, config, workers, &profile, listener);
    pt_profile_destroy(&profile);
    return status;
}

void pt_dry_run_close(pt_dry_run *run) {
    free(run->oom_advice);
    for (int rank = 0; run->work && rank < run->cluster.size; rank++)
        pt_meter_destroy(&run->work[rank]);
    free(run->work);
    pt_plan_destroy(&run->plan);
    pt_cost_model_close(&run->cluster.costs);
    pt_device_close(&run->cluster.device);
    free(run->cluster.workers);
    pt_job_close(&run->job);
}
