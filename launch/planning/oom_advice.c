#include "launch/planning/oom_advice.h"

#include "launch/planning/attention_path.h"
#include "launch/planning/memory_estimate.h"

#include <string.h>

static pt_phrase budget_text(const pt_worker_report *worker, int64_t need) {
    pt_phrase budget = pt_text_bytes(worker->budget.bytes);
    if (strcmp(budget.text, pt_text_bytes(need).text) == 0)
        pt_phrase_append(&budget, ", which is %s less", pt_text_bytes(need - worker->budget.bytes).text);
    return pt_phrase_of(worker->budget.is_limit ? "device.memory_limit allows %s"
                                                : "its part of what is free there is %s",
                        budget.text);
}

static pt_status estimate_need(const pt_plan *plan, int rank, int64_t *need, pt_phrase *users) {
    pt_memory_counters memory;
    pt_inventory peak = {0};
    pt_status status = pt_estimate_memory(plan, &plan->programs, rank, &memory, &peak);
    *need = memory.peak_reserved;
    *users = pt_inventory_largest_users(&peak);
    pt_inventory_destroy(&peak);
    return status;
}

pt_status pt_oom_check(const pt_plan *plan, int rank, bool *is_short) {
    *is_short = false;
    const pt_worker_report *worker = &plan->cluster->workers[rank];
    int64_t need;
    pt_phrase users;
    PT_TRY(estimate_need(plan, rank, &need, &users));
    *is_short = need > worker->budget.bytes;
    if (!*is_short)
        return PT_OK;
    return PT_REFUSE(
        "the run won't fit in memory: worker %d needs %s%s on %s, and %s. The largest users are %s", rank,
        plan->cluster->placement.request.autotunes && worker->workspace_bytes > 0 ? "up to " : "",
        pt_text_bytes(need).text, worker->device, budget_text(worker, need).text, users.text);
}

/* A proposal, and the overrides that make it. */
typedef struct {
    pt_proposal proposal;
    pt_phrase text;
} remedy;

typedef struct {
    const pt_plan *plan;
    int suspect;
    pt_phrase found;
} search;

static void note(search *search, const remedy *remedy) {
    pt_phrase_append(&search->found, "%s%s", search->found.text[0] ? "; or" : "", remedy->text.text);
}

static bool offer(search *search, const remedy *remedy) {
    bool fits = pt_proposal_fits(search->plan, &remedy->proposal, &search->suspect);
    if (fits)
        note(search, remedy);
    return fits;
}

/* These return the remedy with one more setting, if that changes anything. */
static remedy recomputing(remedy remedy) {
    if (!remedy.proposal.layout.recompute)
        pt_phrase_append(&remedy.text, " parallel.recompute=true");
    remedy.proposal.layout.recompute = true;
    return remedy;
}

static remedy sharding(remedy remedy, pt_sharding sharding) {
    if (remedy.proposal.layout.sharding < sharding) {
        pt_phrase_append(&remedy.text, " parallel.shard=%s", pt_sharding_names[sharding]);
        remedy.proposal.layout.sharding = sharding;
    }
    return remedy;
}

static remedy pipelined(remedy remedy) {
    pt_phrase_append(&remedy.text, " parallel.mode=model");
    remedy.proposal.layout.mode = PT_MODE_MODEL;
    remedy.proposal.layout.largest_shares = NULL;
    return remedy;
}

static bool offer_smaller_pieces(search *search, remedy remedy) {
    const pt_layout_options *options = &remedy.proposal.layout;
    if (pt_graph_takes_sums(remedy.proposal.graph) ||
        !pt_proposal_accumulate(search->plan, &remedy.proposal, &search->suspect))
        return false;
    pt_phrase_append(
        &remedy.text,
        options->micro_batch_size > 0 ? " parallel.micro_batch_size=%lld" : " parallel.micro_batches=%lld",
        (long long)(options->micro_batch_size > 0 ? options->micro_batch_size : options->micro_batches));
    note(search, &remedy);
    return true;
}

static bool offer_at_all_costs(search *search, remedy base) {
    if (search->plan->job->purpose == PT_TO_TRAIN)
        base = recomputing(base);
    return offer(search, &base) || offer_smaller_pieces(search, base);
}

static void offer_layouts(search *search, remedy base) {
    const pt_layout *layout = &search->plan->layout;
    bool trains = search->plan->job->purpose == PT_TO_TRAIN, can_shard = trains && layout->mesh.replicas > 1;
    bool can_pipeline = layout->mesh.replicas > 1;
    if (base.proposal.layout.loss == PT_PRIMARY_LOSS) {
        base.proposal.layout.loss = PT_PARALLEL_LOSS;
        pt_phrase_append(&base.text, " parallel.loss=parallel");
    } else if (layout->schedule != PT_SCHEDULE_1F1B &&
               (layout->chunks == 1 || base.proposal.layout.split.count == 0)) {
        base.proposal.layout.schedule = PT_SCHEDULE_1F1B;
        pt_phrase_append(&base.text, " parallel.schedule=1f1b");
    }
    if (base.text.text[0] && offer(search, &base))
        return;

    if (base.proposal.layout.split.count > 0 && layout->mesh.stages > 1) {
        base.proposal.layout.split.count = 0;
        pt_phrase_append(&base.text, " parallel.split=");
        if (offer(search, &base))
            return;
    }
    offer_smaller_pieces(search, base);
    remedy each[] = {recomputing(base), sharding(base, PT_SHARD_OPTIMIZER),
                     sharding(base, PT_SHARD_GRADIENTS), pipelined(base)};
    if (trains && !layout->recompute)
        offer(search, &each[0]);
    if (can_shard && layout->sharding != PT_SHARD_GRADIENTS &&
        (layout->sharding == PT_SHARD_OPTIMIZER || !offer(search, &each[1])))
        offer(search, &each[2]);
    if (can_pipeline)
        offer(search, &each[3]);
    if (!search->found.text[0] && !offer_at_all_costs(search, can_shard ? each[2] : base) && can_pipeline)
        offer_at_all_costs(search, each[3]);
}

static void offer_no_autotuning(search *search, remedy base) {
    const pt_plan *plan = search->plan;
    pt_cluster cluster = *plan->cluster;
    pt_plan untuned = *plan;
    cluster.placement.request.autotunes = false;
    untuned.cluster = &cluster;
    base.text = (pt_phrase){" device.autotune=false"};
    search->plan = &untuned;
    offer(search, &base);
    search->plan = plan;
}

static void offer_smaller_batch(search *search, remedy smaller) {
    const pt_plan *plan = search->plan;
    int64_t now = smaller.proposal.batch_size;
    smaller.proposal.batch_size = pt_proposal_largest_batch(plan, smaller.proposal, search->suspect);
    smaller.text = pt_phrase_of(" train.batch_size=%lld", (long long)smaller.proposal.batch_size);
    if (smaller.proposal.batch_size > 0 && smaller.proposal.batch_size < now &&
        pt_job_check_batch(plan->job, smaller.proposal.batch_size, plan->layout.micro_batches, NULL) == PT_OK)
        offer(search, &smaller);
}

static void offer_half_precision(search *search, remedy shorter) {
    const pt_plan *plan = search->plan;
    pt_model_options model = plan->job->model;
    pt_graph graph = {0};
    bool has_bf16 = !plan->cluster->device.backend || plan->cluster->device.backend->is_cpu ||
                    plan->cluster->device.multiplies_natively[PT_PRECISION_BF16];
    model.precision = has_bf16 ? PT_PRECISION_BF16 : PT_PRECISION_FP16;
    shorter.proposal.graph = &graph;
    shorter.text = pt_phrase_of(" train.precision=%s", pt_precision_names[model.precision]);
    if (plan->job->graph.type == PT_F32 && pt_job_build_graph(plan->job, &model, &graph) == PT_OK &&
        pt_attention_path_foresee(&graph, pt_cluster_device(plan->cluster),
                                  plan->job->config->device.attention, NULL) == PT_OK)
        offer(search, &shorter);
    pt_graph_destroy(&graph);
}

bool pt_oom_suggest(const pt_plan *plan, int rank) {
    char message[PT_MESSAGE_SIZE]; /* a proposal that can't be leaves its own */
    snprintf(message, sizeof message, "%s", pt_error_message());
    search same = {plan, rank}, other = same;
    if (plan->job->config->layout.mode != PT_MODE_AUTO) /* or the planner has tried them */
        offer_layouts(&same, (remedy){pt_proposal_of(plan)});
    if (plan->cluster->placement.request.autotunes)
        offer_no_autotuning(&same, (remedy){pt_proposal_of(plan)});
    offer_smaller_batch(plan->job->purpose == PT_TO_TRAIN ? &other : &same, (remedy){pt_proposal_of(plan)});
    offer_half_precision(&other, (remedy){pt_proposal_of(plan)});
    bool has_same = same.found.text[0], has_other = other.found.text[0];
    pt_error_set(
        "%s%s%s%s%s%s", message, has_same ? ". It would fit, with the same result, under" : "",
        same.found.text, has_other ? ". It would fit, with another result, under" : "", other.found.text,
        has_same || has_other   ? ""
        : plan->job->is_dry_run ? ". None of the usual remedies is enough"
                                : ". None of the usual remedies is enough; 'ptrain plan' tries other "
                                  "limits, splits and numbers of workers");
    return has_same;
}

pt_status pt_oom_explain(const pt_plan *plan, pt_cluster *cluster, int rank, pt_status status) {
    pt_allocator *allocator = &cluster->device.allocator;
    if (status == PT_OK || allocator->refused_bytes == 0)
        return status;
    char cause[PT_MESSAGE_SIZE];
    snprintf(cause, sizeof cause, "%s", pt_error_message());
    pt_memory_budget *budget = &cluster->workers[rank].budget;
    pt_memory_usage usage = {0};
    if (cluster->device.backend->measure(&cluster->device, &usage) != PT_OK)
        usage.free_bytes = 0;
    int64_t found = allocator->counters.reserved + pt_min(usage.free_bytes, allocator->refused_bytes - 1),
            need;
    if (found < budget->bytes)
        *budget = (pt_memory_budget){found};
    allocator->refused_bytes = 0;
    pt_phrase users;
    if (estimate_need(plan, rank, &need, &users) != PT_OK) {
        pt_error_set("%s", cause);
        return status;
    }
    pt_error_set("%s. It needs %s, and %s. The largest users are %s", cause, pt_text_bytes(need).text,
                 budget_text(&cluster->workers[rank], need).text, users.text);
    pt_oom_suggest(plan, rank);
    return status;
}
