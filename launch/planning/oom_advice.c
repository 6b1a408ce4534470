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

static pt_status estimate_need(const pt_plan *plan, int rank, pt_memory_counters *memory, pt_phrase *users) {
    pt_inventory peak = {0};
    pt_status status = pt_estimate_memory(plan, &plan->programs, rank, memory, &peak);
    *users = pt_inventory_largest_users(&peak);
    pt_inventory_destroy(&peak);
    return status;
}

pt_status pt_oom_check(const pt_plan *plan, int rank, bool *is_short) {
    *is_short = false;
    const pt_worker_report *worker = &plan->cluster->workers[rank];
    pt_memory_counters memory;
    pt_phrase users;
    PT_TRY(estimate_need(plan, rank, &memory, &users));
    int64_t need = memory.peak_reserved, host_need = pt_cluster_host_need(plan->cluster, &memory);
    *is_short = need > worker->budget.bytes || (worker->host_budget > 0 && host_need > worker->host_budget);
    if (!*is_short)
        return PT_OK;
    if (need <= worker->budget.bytes)
        return PT_REFUSE("the run won't fit in host memory: under parallel.offload, worker %d needs %s on "
                         "%s, and its part of what is free there is %s",
                         rank, pt_text_bytes(host_need).text, worker->host,
                         pt_text_bytes(worker->host_budget).text);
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
    bool trusts_hosts; /* whose memory isn't known */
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

static remedy in_mode(remedy remedy, pt_mode mode) {
    pt_layout_options *options = &remedy.proposal.layout;
    pt_phrase_append(&remedy.text, " parallel.mode=%s%s%s", pt_mode_names[mode],
                     mode == PT_MODE_TENSOR && options->tensor > 0 ? " parallel.tensor=" : "",
                     mode == PT_MODE_MODEL && options->stages > 0 ? " parallel.stages=" : "");
    options->mode = mode;
    options->tensor *= mode != PT_MODE_TENSOR;
    options->stages = 0;
    options->largest_shares = NULL;
    return remedy;
}

static remedy offloading(remedy remedy, pt_offloading offload) {
    pt_phrase_append(&remedy.text, " parallel.offload=%s", pt_offload_names[offload]);
    remedy.proposal.layout.offload = offload;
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
    bool trains = search->plan->job->purpose == PT_TO_TRAIN, can_shard = layout->mesh.replicas > 1;
    bool can_pipeline = layout->mesh.replicas > 1,
         can_slice = layout->mesh.slices < search->plan->cluster->size;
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
    remedy recomputed = recomputing(base), pipelined = in_mode(base, PT_MODE_MODEL),
           sliced = in_mode(base, PT_MODE_TENSOR), sharded = base;
    if (trains && !layout->recompute)
        offer(search, &recomputed);
    for (pt_sharding step = trains ? layout->sharding + 1 : PT_SHARD_WEIGHTS;
         can_shard && step <= PT_SHARD_WEIGHTS && step > layout->sharding; step++) {
        sharded = sharding(base, step);
        if (offer(search, &sharded))
            break;
    }
    if (can_pipeline)
        offer(search, &pipelined);
    if (search->found.text[0] || offer_at_all_costs(search, sharded) ||
        (can_pipeline && offer_at_all_costs(search, pipelined)) ||
        (can_slice && (offer(search, &sliced) || offer_at_all_costs(search, sliced))) || !trains ||
        !search->plan->cluster->placement.platform)
        return;
    remedy other = offloading(sharded, layout->offloads ? PT_OFFLOAD_NONE : PT_OFFLOAD_OPTIMIZER);
    search->trusts_hosts = (offer(search, &other) || offer_at_all_costs(search, other)) &&
                           !pt_cluster_can_offload(search->plan->cluster);
    if (search->trusts_hosts)
        pt_phrase_append(&search->found, ", if the hosts have the memory");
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

static void offer_model(search *search, const pt_model_options *model, pt_phrase text) {
    const pt_plan *plan = search->plan;
    pt_graph graph = {0};
    remedy other = {pt_proposal_of(plan), text};
    other.proposal.graph = &graph;
    if (pt_job_build_graph(plan->job, model, &graph) == PT_OK &&
        pt_attention_path_foresee(&graph, pt_cluster_device(plan->cluster),
                                  plan->job->config->device.attention, NULL) == PT_OK)
        offer(search, &other);
    pt_graph_destroy(&graph);
}

static void offer_fewer_bits(search *search) {
    const pt_plan *plan = search->plan;
    pt_model_options shorter = plan->job->model, quantised = shorter;
    bool has_bf16 = !plan->cluster->device.backend || plan->cluster->device.backend->is_cpu ||
                    plan->cluster->device.multiplies_natively[PT_PRECISION_BF16];
    shorter.precision = has_bf16 ? PT_PRECISION_BF16 : PT_PRECISION_FP16;
    quantised.lora.quantisation = PT_QUANTISE_NF4;
    if (plan->job->graph.type == PT_F32)
        offer_model(search, &shorter,
                    pt_phrase_of(" train.precision=%s", pt_precision_names[shorter.precision]));
    if (plan->job->graph.has_adapters && plan->job->model.lora.quantisation == PT_UNQUANTISED)
        offer_model(search, &quantised, (pt_phrase){" lora.quantize=nf4"});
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
    offer_fewer_bits(&other);
    bool has_same = same.found.text[0], has_other = other.found.text[0];
    pt_error_set(
        "%s%s%s%s%s%s", message, has_same ? ". It would fit, with the same result, under" : "",
        same.found.text, has_other ? ". It would fit, with another result, under" : "", other.found.text,
        has_same || has_other   ? ""
        : plan->job->is_dry_run ? ". None of the usual remedies is enough"
                                : ". None of the usual remedies is enough; 'ptrain plan' tries other "
                                  "limits, splits and numbers of workers");
    return has_same && !same.trusts_hosts;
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
    int64_t found = allocator->counters.reserved + pt_min(usage.free_bytes, allocator->refused_bytes - 1);
    if (found < budget->bytes)
        *budget = (pt_memory_budget){found};
    allocator->refused_bytes = 0;
    pt_memory_counters memory;
    pt_phrase users;
    if (estimate_need(plan, rank, &memory, &users) != PT_OK) {
        pt_error_set("%s", cause);
        return status;
    }
    pt_error_set("%s. It needs %s, and %s. The largest users are %s", cause,
                 pt_text_bytes(memory.peak_reserved).text,
                 budget_text(&cluster->workers[rank], memory.peak_reserved).text, users.text);
    pt_oom_suggest(plan, rank);
    return status;
}
