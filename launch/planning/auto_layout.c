#include "launch/planning/auto_layout.h"

#include "launch/planning/memory_estimate.h"
#include "parallel/planner/planner.h"

#include <math.h>
#include <string.h>

static void write_options(const pt_layout_options *options, const char *before, const char *between,
                          const char *after, FILE *stream) {
    const struct {
        bool is_set;
        const char *key;
        pt_phrase text;
    } lines[] = {
        {true, "mode", pt_phrase_of("%s", pt_mode_names[options->mode])},
        {options->stages > 0, "stages", pt_phrase_of("%d", (int)options->stages)},
        {options->tensor > 1, "tensor", pt_phrase_of("%d", (int)options->tensor)},
        {options->loss != PT_PARALLEL_LOSS, "loss", pt_phrase_of("%s", pt_loss_place_names[options->loss])},
        {options->split.count > 0, "split"},
        {options->micro_batches > (options->mode == PT_MODE_DATA || options->mode == PT_MODE_TENSOR),
         "micro_batches", pt_phrase_of("%d", (int)options->micro_batches)},
        {options->micro_batch_size > 0, "micro_batch_size",
         pt_phrase_of("%lld", (long long)options->micro_batch_size)},
        {options->schedule != PT_SCHEDULE_1F1B, "schedule",
         pt_phrase_of("%s", pt_schedule_names[options->schedule])},
        {options->chunks > 0, "chunks", pt_phrase_of("%d", (int)options->chunks)},
        {options->sharding != PT_SHARD_NONE, "shard",
         pt_phrase_of("%s", pt_sharding_names[options->sharding])},
        {options->offload != PT_OFFLOAD_NONE, "offload",
         pt_phrase_of("%s", pt_offload_names[options->offload])},
        {options->reduce != PT_REDUCE_FP32, "reduce", pt_phrase_of("%s", pt_reduce_names[options->reduce])},
        {options->bucket_bytes > 0, "bucket_size",
         pt_phrase_of("%.17gKiB", (double)options->bucket_bytes / PT_KIB)},
        {options->recompute, "recompute", {"true"}},
        {options->shares.count > 0, "shares"},
    };
    for (int i = 0; i < PT_LENGTH(lines); i++) {
        if (!lines[i].is_set)
            continue;
        fprintf(stream, "%s%s%s%s", i > 0 ? before : "", lines[i].key, between, lines[i].text.text);
        for (int j = 0; strcmp(lines[i].key, "split") == 0 && j < options->split.count; j++)
            fprintf(stream, "%s%s", j > 0 ? "," : "", options->split.items[j]);
        for (int j = 0; strcmp(lines[i].key, "shares") == 0 && j < options->shares.count; j++)
            fprintf(stream, "%s%.9g", j > 0 ? "," : "", options->shares.items[j]);
        fputs(after, stream);
    }
}

pt_status pt_layout_options_text(const pt_layout_options *options, bool as_section, char **text) {
    size_t size;
    free(*text);
    *text = NULL;
    FILE *stream = open_memstream(text, &size);
    PT_TRY_ALLOCATION(stream);
    fputs(as_section ? "[parallel]\n" : "", stream);
    write_options(options, as_section ? "" : " ", as_section ? " = " : "=", as_section ? "\n" : "", stream);
    return fclose(stream) == 0 ? PT_OK : PT_FAIL("out of host memory");
}

enum { MOST_LISTED = 4 };

typedef struct {
    const pt_plan *plan;
    int suspect;
} fitter;

static int find_oom_rank(void *context, const pt_layout_options *options) {
    fitter *fitter = context;
    const pt_plan *plan = fitter->plan;
    return pt_proposal_fits(plan, &(pt_proposal){*options, plan->job->train.batch_size, &plan->job->graph},
                            &fitter->suspect)
               ? -1
               : fitter->suspect;
}

/* Long lists are left to the table of workers. */
static pt_status add_reason(pt_plan *plan, const char *before, const pt_candidate *candidate,
                            const char *after) {
    pt_layout_options options = candidate->options;
    char *text = NULL;
    options.split.count *= options.split.count <= MOST_LISTED;
    options.shares.count *= options.shares.count <= 2 * MOST_LISTED;
    PT_TRY(pt_layout_options_text(&options, false, &text));
    pt_phrase line = pt_phrase_of("%s %s, at %s a step%s", before, text,
                                  pt_text_milliseconds(candidate->seconds).text, after);
    free(text);
    return pt_words_append(&plan->reasons, line.text);
}

static pt_status give_reasons(pt_plan *plan, const pt_choice *choice) {
    const pt_cost_model *costs = &plan->cluster->costs;
    PT_TRY(add_reason(plan, choice->fits ? "chose" : "found no layout that fits, not even", &choice->best,
                      choice->fits
                          ? pt_phrase_of(": the fastest that fits, of %d simulated", choice->simulated).text
                          : ""));
    if (isfinite(choice->too_large.seconds))
        PT_TRY(add_reason(plan, "memory is too short for", &choice->too_large, ""));
    if (isfinite(choice->next_best.seconds))
        PT_TRY(add_reason(plan, "the best on another mesh is", &choice->next_best,
                          choice->next_best.seconds < choice->best.seconds
                              ? ": too close to be worth its odd settings"
                              : ""));
    int slowest = 0, fastest = 0;
    for (int rank = 0; rank < costs->worker_count; rank++) {
        slowest = costs->workers[rank].slowness > costs->workers[slowest].slowness ? rank : slowest;
        fastest = costs->workers[rank].slowness < costs->workers[fastest].slowness ? rank : fastest;
    }
    double ratio = costs->workers[slowest].slowness / costs->workers[fastest].slowness;
    pt_phrase line = pt_phrase_of("worker %d takes %.1f times as long as worker %d for the same work",
                                  slowest, ratio, fastest);
    return ratio > PT_EQUAL_SPEEDS ? pt_words_append(&plan->reasons, line.text) : PT_OK;
}

static pt_status consult_planner(pt_plan *plan, const pt_layout_options *given) {
    pt_step_kind kind = plan->job->purpose == PT_TO_TRAIN     ? PT_TRAIN
                        : plan->job->purpose == PT_TO_PREDICT ? PT_PREDICT
                                                              : PT_EVALUATE;
    int64_t *budgets;
    PT_NEW(budgets, plan->cluster->size);
    for (int rank = 0; rank < plan->cluster->size; rank++)
        budgets[rank] = plan->cluster->workers[rank].budget.bytes;
    const pt_optimizer_options *optimizer = &plan->job->config->optimizer;
    pt_planner planner = {{&plan->cluster->costs, plan->job->train.batch_size, kind,
                           pt_optimizer_moment_count(optimizer) + (optimizer->ema_decay > 0), budgets,
                           pt_cluster_can_offload(plan->cluster)},
                          given,
                          find_oom_rank,
                          &(fitter){plan}};
    pt_choice choice;
    pt_status status = pt_planner_choose(&planner, &choice);
    if (status == PT_OK)
        status = pt_candidate_copy(&plan->chosen, &choice.best.options);
    if (status == PT_OK)
        status = give_reasons(plan, &choice);
    pt_choice_destroy(&choice);
    free(budgets);
    return status;
}

/* Each replica may come to have twice its first share, or as much of that as its memory allows. */
static void leave_room_to_grow(pt_plan *plan, const pt_layout *layout, double *growth) {
    const double step = 0.25;
    pt_mesh mesh = layout->mesh;
    pt_layout_options *options = &plan->chosen.options;
    double total_weight = pt_shares_total(layout->shares);
    fitter fitter = {plan};
    options->largest_shares = plan->largest_shares;
    for (int replica = 0; replica < mesh.replicas; replica++)
        growth[replica] = 2;
    for (int oom_rank = 0; oom_rank >= 0;) {
        for (int replica = 0; replica < mesh.replicas; replica++)
            plan->largest_shares[replica] =
                fmin(growth[replica] * pt_layout_mean_rows(layout, replica, total_weight) *
                         layout->micro_batches / (double)layout->batch_size,
                     1);
        oom_rank = find_oom_rank(&fitter, options);
        if (oom_rank < 0)
            return;
        double refused = growth[pt_mesh_replica(mesh, oom_rank)];
        if (refused == 1) {
            options->largest_shares = NULL;
            return;
        }
        for (int replica = 0; replica < mesh.replicas;
             replica++) /* those with as small a budget would fare no better */
            if (plan->cluster
                    ->workers[pt_mesh_rank(mesh, pt_mesh_stage(mesh, oom_rank), replica,
                                           pt_mesh_slice(mesh, oom_rank))]
                    .budget.bytes <= plan->cluster->workers[oom_rank].budget.bytes)
                growth[replica] = fmin(growth[replica], refused - step);
    }
}

static pt_status prepare_to_follow_speed(pt_plan *plan, const pt_listener *listener) {
    double *growth;
    PT_NEW(growth, plan->cluster->size);
    pt_layout layout;
    pt_status status = pt_cluster_lay_out(plan->cluster, &plan->chosen.options, &plan->job->graph,
                                          plan->job->train.batch_size, NULL, &layout);
    if (status == PT_OK && layout.mesh.replicas > 1)
        leave_room_to_grow(plan, &layout, growth);
    if (status == PT_OK && !plan->chosen.options.largest_shares)
        pt_notify(listener, "parallel.shares = auto has no effect: %s",
                  layout.mesh.replicas > 1 ? "no replica has the memory for more rows"
                                           : "there is one replica");
    pt_layout_destroy(&layout);
    free(growth);
    return status;
}

pt_status pt_plan_choose(pt_plan *plan, const pt_layout_options *given, const pt_listener *listener) {
    PT_NEW(plan->largest_shares, plan->cluster->size);
    PT_TRY(pt_planner_is_needed(given) ? consult_planner(plan, given)
                                       : pt_candidate_copy(&plan->chosen, given));
    return given->follows_speed && plan->job->purpose == PT_TO_TRAIN ? prepare_to_follow_speed(plan, listener)
                                                                     : PT_OK;
}

/* The split travels as nodes' numbers. */
static pt_status broadcast_lists(pt_plan *plan, pt_world *world, const pt_layout_options *firsts, int *cuts) {
    pt_layout_options *own = &plan->chosen.options;
    for (int i = 0; i < firsts->split.count && world->rank == 0; i++)
        cuts[i] = pt_graph_find(&plan->job->graph, own->split.items[i]);
    PT_TRY(pt_world_broadcast(world, cuts, firsts->split.count * (int)sizeof *cuts, 0));
    if (world->rank > 0) {
        *own = *firsts;
        own->split = (pt_words){0};
        own->shares.items = NULL;
        own->largest_shares = firsts->largest_shares ? plan->largest_shares : NULL;
        PT_NEW(own->shares.items, own->shares.count);
        for (int i = 0; i < firsts->split.count; i++) /* one stage ignores a name that is no layer's */
            PT_TRY(pt_words_append(&own->split, cuts[i] >= 0 ? plan->job->graph.nodes[cuts[i]].name : ""));
    }
    PT_TRY(pt_world_broadcast(world, own->shares.items, own->shares.count * (int)sizeof(double), 0));
    return pt_world_broadcast(world, plan->largest_shares, world->size * (int)sizeof(double), 0);
}

pt_status pt_plan_broadcast(pt_plan *plan, pt_world *world) {
    if (world->rank > 0)
        PT_NEW(plan->largest_shares, world->size);
    pt_layout_options firsts = plan->chosen.options;
    PT_TRY(pt_world_broadcast(world, &firsts, sizeof firsts, 0));
    int *cuts;
    PT_NEW(cuts, firsts.split.count);
    pt_status status = broadcast_lists(plan, world, &firsts, cuts);
    free(cuts);
    return status;
}

pt_layout_options pt_layout_options_yield(const pt_layout_options *given, pt_yielding yielding,
                                          const pt_graph *graph) {
    pt_layout_options options = *given;
    if (yielding >= PT_YIELD_LISTS) {
        options.split.count = options.shares.count = 0;
        options.is_set.shares = false;
    }
    if (yielding >= PT_YIELD_MESH) {
        options.mode = PT_MODE_AUTO;
        options.stages = options.tensor = 0;
    }
    if (yielding == PT_YIELD_ALL) {
        options.is_set.schedule = options.is_set.sharding = options.is_set.recompute =
            options.is_set.offload = false;
        options.loss = PT_PARALLEL_LOSS;
        options.chunks = options.micro_batch_size = 0;
        options.micro_batches *= pt_graph_takes_sums(graph); /* there they change the result */
    }
    return options;
}

pt_status pt_plan_tell_of_change(const pt_plan *plan, const pt_layout_options *given,
                                 const pt_listener *listener) {
    char *before = NULL, *now = NULL;
    pt_status status = pt_layout_options_text(given, false, &before);
    if (status == PT_OK)
        status = pt_layout_options_text(&plan->chosen.options, false, &now);
    if (status == PT_OK)
        pt_notify(listener, "for %s, the layout changes from %s to %s",
                  pt_text_counted(plan->cluster->size, "worker").text, before, now);
    free(before);
    free(now);
    return status;
}
