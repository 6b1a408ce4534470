#include "launch/planning/plan.h"

#include "parallel/program/builder.h"

enum { MOST_LOADER_THREADS = 32 };

pt_status pt_plan_arrange(pt_plan *plan, const pt_listener *listener) {
    PT_TRY(pt_cluster_lay_out(plan->cluster, &plan->chosen.options, &plan->job->graph,
                              plan->job->train.batch_size, listener, &plan->layout));
    if (plan->layout.largest_shares)
        PT_TRY(pt_balancer_open(&plan->balancer, &plan->layout));
    return pt_programs_build(&plan->programs, &plan->layout, plan->job->purpose);
}

static int count_loader_threads(const pt_plan *plan) {
    if (plan->job->data.supplier)
        return plan->job->data.supplier->threads;
    /* One thread copies about so many floats in the shortest step that a GPU takes over them. */
    const int64_t floats_a_thread = 4 * PT_MIB, floats_a_call = 4 * PT_KIB; /* which a paged row takes */
    const pt_sample_set *set = &plan->job->dataset.train_set;
    int64_t floats = plan->job->train.batch_size / plan->cluster->size *
                     (pt_shape_count(plan->job->dataset.shape) + set->is_paged * floats_a_call);
    bool has_idle_cores = plan->cluster->placement.backend && !plan->cluster->placement.backend->is_cpu;
    /* A thread that has no core to itself only adds two switches to a copy. */
    if (!has_idle_cores && plan->cluster->placement.cores <= plan->cluster->placement.request.threads &&
        set->kind != PT_PHOTO_ROWS && !set->is_paged)
        return 0;
    int64_t wanted = plan->job->dataset.train_set.kind == PT_PHOTO_ROWS ? MOST_LOADER_THREADS
                     : has_idle_cores ? pt_min(1 + floats / floats_a_thread, MOST_LOADER_THREADS)
                                      : 1;
    return (int)pt_min(wanted, pt_max(plan->cluster->placement.cores, 1));
}

const char *pt_plan_obstacle_to_graphs(const pt_plan *plan) {
    const pt_placement *placement = &plan->cluster->placement;
    const pt_job *job = plan->job;
    bool has_own_code = job->config->loss.own.run;
    for (int i = 0; i < job->config->model.layer_count; i++)
        has_own_code |= job->config->model.layers[i].type != NULL;
    return !placement->backend || !placement->backend->begin_capture ? "on the CPU"
           : plan->cluster->size > 1 && placement->transport == &pt_staged_transport
               ? "where GPUs talk through MPI"
           : plan->layout.offloads       ? "under parallel.offload"
           : plan->layout.largest_shares ? "under parallel.shares = auto"
           : job->config->output.trace || job->config->output.memory_log
               ? "while a trace or a memory log is kept"
           : has_own_code ? "with a program's own layer or loss"
                          : NULL;
}

/* Until several real GPUs have replayed NCCL's calls, auto keeps to one worker. */
static pt_graph_choice choose_graphs(const pt_plan *plan) {
    int asked = plan->job->config->device.graphs;
    return asked == PT_GRAPHS_OFF || pt_plan_obstacle_to_graphs(plan) ? PT_NO_GRAPHS
           : asked == PT_GRAPHS_ON                                    ? PT_GRAPHS
           : plan->cluster->size == 1                                 ? PT_GRAPHS_IF_THEY_WORK
                                                                      : PT_NO_GRAPHS;
}

pt_executor_spec pt_plan_executor_spec(const pt_plan *plan, pt_communicator *communicator,
                                       const pt_programs *programs) {
    const pt_config *config = plan->job->config;
    return (pt_executor_spec){.communicator = communicator,
                              .graph = programs->inference.graph,
                              .layout = programs->inference.layout,
                              .programs = programs,
                              .dataset = &plan->job->dataset,
                              .loss = &config->loss,
                              .optimizer = &config->optimizer,
                              .seed = (uint64_t)config->train.seed,
                              .purpose = plan->job->purpose,
                              .loader_threads = count_loader_threads(plan),
                              .graphs = choose_graphs(plan),
                              .host_threads = (int)pt_max(plan->cluster->placement.platform
                                                              ? plan->cluster->placement.cores
                                                              : plan->cluster->placement.request.threads,
                                                          1),
                              .metadata = plan->job->metadata};
}

void pt_plan_destroy(pt_plan *plan) {
    pt_programs_destroy(&plan->programs);
    pt_layout_destroy(&plan->layout);
    pt_balancer_close(&plan->balancer);
    pt_candidate_destroy(&plan->chosen);
    pt_words_destroy(&plan->reasons);
    free(plan->largest_shares);
    *plan = (pt_plan){0};
}
