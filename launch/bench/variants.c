#include "launch/bench/variants.h"

#include "launch/planning/auto_layout.h"
#include "models/tensor_parallel/slicer.h"

#include <math.h>
#include <string.h>

static pt_layout_options options_for(const pt_layout_options *wanted, pt_mode mode, pt_mesh mesh,
                                     pt_loss_place loss) {
    pt_layout_options options = {.mode = mode,
                                 .loss = loss,
                                 .recompute = wanted->recompute,
                                 .bucket_bytes = wanted->bucket_bytes,
                                 .pieces = wanted->pieces,
                                 .slices = wanted->slices,
                                 .tensor = mode != PT_MODE_TENSOR && mesh.slices > 1 ? mesh.slices : 0};
    if (mode == PT_MODE_HYBRID)
        options.stages = mesh.stages;
    if (loss == PT_PARALLEL_LOSS) {
        options.micro_batches = wanted->micro_batches;
        options.micro_batch_size = wanted->micro_batch_size;
        options.sharding = mesh.replicas > 1 ? wanted->sharding : PT_SHARD_NONE;
        options.reduce = mesh.replicas > 1 ? wanted->reduce : PT_REDUCE_FP32;
        options.offload = wanted->offload;
    }
    if (mesh.stages > 1) {
        options.schedule = wanted->schedule;
        options.chunks = pt_schedules[wanted->schedule].chunks == 0 ? wanted->chunks : 0;
    }
    if (wanted->split.count == mesh.stages * pt_layout_chunks(&options, mesh.stages) - 1)
        options.split = wanted->split;
    if (wanted->shares.count == mesh.replicas)
        options.shares = wanted->shares;
    return options;
}

pt_status pt_variant_settle(pt_variant *variant, const pt_layout_options *options) {
    pt_candidate old = variant->choice; /* whose lists the new options may borrow */
    pt_status status = pt_candidate_copy(&variant->choice, options);
    pt_candidate_destroy(&old);
    return status == PT_OK ? pt_layout_options_text(&variant->choice.options, true, &variant->section)
                           : status;
}

typedef struct {
    pt_variants *variants;
    const pt_session *session;
    pt_words wanted, offered; /* names */
    int64_t batch_size;       /* of those that are being added */
} listing;

/* `hybrid` stands for every mesh. */
static bool is_meant(const char *typed, const char *name) {
    return strcmp(typed, name) == 0 || (strcmp(typed, "pipeline") == 0 && strcmp(name, "model") == 0) ||
           (strcmp(typed, "hybrid") == 0 && strncmp(name, typed, strlen(typed)) == 0);
}

static pt_status add(listing *listing, const char *name, pt_variant_role role, pt_mesh mesh,
                     pt_layout_options options) {
    const pt_job *job = &listing->session->job;
    pt_variants *variants = listing->variants;
    bool is_wanted = listing->wanted.count == 0;
    for (int i = 0; i < listing->wanted.count; i++)
        is_wanted |= is_meant(listing->wanted.items[i], name);
    if (!pt_words_match(&listing->offered, name))
        PT_TRY(pt_words_append(&listing->offered, name));
    if (!is_wanted)
        return PT_OK;
    PT_GROW(variants->items, variants->count);
    pt_variant *variant = &variants->items[variants->count++];
    *variant =
        (pt_variant){.role = role, .worker_count = pt_mesh_size(mesh), .batch_size = listing->batch_size};
    snprintf(variant->name, sizeof variant->name, "%s", name);
    if (strcmp(name, "single") != 0 && variant->worker_count == 1)
        variant->timing = (pt_timing){PT_REFUSED, {"it needs two workers or more"}};
    if (variant->batch_size > pt_max(job->train.batch_size, job->dataset.train.count))
        variant->timing =
            (pt_timing){PT_REFUSED, pt_phrase_of("the data have only %s",
                                                 pt_text_counted(job->dataset.train.count, "sample").text)};
    if (options.micro_batch_size > 0 && options.mode != PT_MODE_AUTO &&
        pt_graph_takes_sums(&job->graph)) { /* which a run refuses; a baseline is worth timing */
        options.micro_batches =
            pt_layout_count_micro_batches(&options, &job->graph, mesh, variant->batch_size);
        options.micro_batch_size = 0;
    }
    PT_NEW(variant->workers, variant->worker_count);
    return pt_variant_settle(variant, &options);
}

/* All workers as one group, where that splits most of the model's work; and the config's own groups. */
static pt_status add_sliced(listing *listing, int workers) {
    const pt_job *job = &listing->session->job;
    const pt_layout_options *wanted = &job->config->layout;
    pt_graph sliced;
    pt_status status = pt_graph_slice(&sliced, &job->graph, (int)pt_max(workers, 2), 0);
    bool is_worth = status == PT_OK &&
                    (wanted->pieces > 0 ? wanted->slices % workers == 0 : pt_graph_is_mostly_sliced(&sliced));
    pt_graph_destroy(&sliced);
    PT_TRY(status);
    pt_mesh all = {1, 1, workers}, own = pt_layout_mesh(wanted, workers);
    if (is_worth || own.slices > 1)
        PT_TRY(add(listing, "tensor", PT_CONTENDER, all,
                   options_for(wanted, PT_MODE_TENSOR, all, PT_PARALLEL_LOSS)));
    if (own.slices == 1 || own.slices == workers || pt_mesh_size(own) != workers ||
        wanted->mode == PT_MODE_AUTO)
        return PT_OK;
    return add(listing, pt_phrase_of("tensor-%d", own.slices).text, PT_CONTENDER, own,
               options_for(wanted, wanted->mode, own, PT_PARALLEL_LOSS));
}

static pt_status add_layouts(listing *listing, int workers, bool with_primary) {
    const pt_job *job = &listing->session->job;
    const pt_layout_options *wanted = &job->config->layout;
    pt_mesh row = pt_mesh_of_replicas(workers), column = {workers, 1, 1};
    pt_layout_options data = options_for(wanted, PT_MODE_DATA, row, PT_PARALLEL_LOSS),
                      plain = options_for(wanted, PT_MODE_DATA, row, PT_PRIMARY_LOSS);
    if (with_primary)
        PT_TRY(add(listing, "data-primary", PT_PRIMARY, row, plain));
    PT_TRY(add(listing, "data", PT_CONTENDER, row, data));
    plain.loss = PT_PARALLEL_LOSS;
    if (with_primary &&
        (wanted->micro_batches > 1 || wanted->micro_batch_size > 0 || wanted->sharding != PT_SHARD_NONE ||
         wanted->offload != PT_OFFLOAD_NONE || wanted->reduce != PT_REDUCE_FP32))
        PT_TRY(add(listing, "data-plain", PT_PRIMARYS_TWIN, row, plain));
    PT_TRY(add(listing, "model", PT_CONTENDER, column,
               options_for(wanted, PT_MODE_MODEL, column, PT_PARALLEL_LOSS)));
    for (pt_mesh mesh = {2, .slices = 1}; mesh.stages < workers; mesh.stages++) {
        mesh.replicas = workers / mesh.stages;
        if (pt_mesh_size(mesh) == workers)
            PT_TRY(add(listing, pt_phrase_of("hybrid-%dx%d", mesh.stages, mesh.replicas).text, PT_CONTENDER,
                       mesh, options_for(wanted, PT_MODE_HYBRID, mesh, PT_PARALLEL_LOSS)));
    }
    pt_layout_options sharded = data;
    sharded.sharding = PT_SHARD_WEIGHTS;
    PT_TRY(add(listing, "fsdp", PT_CONTENDER, row, sharded));
    PT_TRY(add_sliced(listing, workers));
    PT_TRY(add(listing, "data-balanced", PT_BALANCED, row, data));
    /* Keys that were set for another mode don't bind the planner, unless they are a limit or change the
     * result. */
    pt_layout_options free_hand = {PT_MODE_AUTO,
                                   .micro_batches =
                                       pt_graph_takes_sums(&job->graph) ? wanted->micro_batches : 0,
                                   .micro_batch_size = wanted->micro_batch_size,
                                   .reduce = wanted->reduce,
                                   .pieces = wanted->pieces,
                                   .slices = wanted->slices};
    if (wanted->mode == PT_MODE_AUTO && workers == listing->session->world->size)
        free_hand = *wanted;
    free_hand.follows_speed = false;
    return add(listing, "auto", PT_CONTENDER, row, free_hand);
}

int pt_next_worker_count(int count, int most) {
    return count < most ? (int)pt_min(2 * (int64_t)count, most) : most + 1;
}

static pt_status add_all(listing *listing, pt_bench_options options, int *main_count) {
    const pt_job *job = &listing->session->job;
    int size = listing->session->world->size;
    PT_TRY(pt_words_split(&listing->wanted, options.layouts ? options.layouts : "", ", "));
    if (options.layouts && listing->wanted.count == 0)
        return PT_REFUSE("--layouts needs names, as in --layouts data,model");
    if (options.layouts && options.scales)
        PT_TRY(pt_words_append(&listing->wanted, "single"));
    pt_mesh one = pt_mesh_of_replicas(1);
    PT_TRY(add(listing, "single", PT_CONTENDER, one,
               options_for(&job->config->layout, PT_MODE_DATA, one, PT_PARALLEL_LOSS)));
    PT_TRY(add_layouts(listing, size, job->config->layout.pieces == 0));
    *main_count = listing->variants->count;
    for (int workers = 2; workers <= size && options.scales; workers = pt_next_worker_count(workers, size)) {
        listing->batch_size = job->train.batch_size;
        if (workers < size)
            PT_TRY(add_layouts(listing, workers, false));
        listing->batch_size *= workers;
        PT_TRY(add_layouts(listing, workers, false));
    }
    return PT_OK;
}

static pt_status check_names(const listing *listing) {
    for (int i = 0; i < listing->wanted.count; i++) {
        bool is_known = false;
        pt_phrase names = {""};
        for (int j = 0; j < listing->offered.count; j++) {
            is_known |= is_meant(listing->wanted.items[i], listing->offered.items[j]);
            pt_phrase_append(&names, "%s%s", j > 0 ? ", " : "", listing->offered.items[j]);
        }
        if (!is_known)
            return PT_REFUSE("--layouts: there is no '%s' for this config on %s; choose among %s",
                             listing->wanted.items[i],
                             pt_text_counted(listing->session->world->size, "worker").text, names.text);
    }
    return PT_OK;
}

static pt_status try_layout(const pt_session *session, const pt_layout_options *options, int workers) {
    pt_layout layout;
    pt_status status =
        pt_layout_plan(&layout, options, &session->job.graph, workers, session->job.train.batch_size, NULL);
    pt_layout_destroy(&layout);
    return status;
}

static pt_status review_keys(const pt_variants *variants, const pt_session *session,
                             const pt_listener *listener) {
    const pt_layout_options *wanted = &session->job.config->layout;

    bool uses_split = false, uses_shares = false, uses_chunks = false;
    for (const pt_variant *variant = variants->items; variant < variants->items + variants->count;
         variant++) {
        pt_layout_options bare = variant->choice.options;
        bare.split.count = bare.shares.count = 0;
        if (bare.mode != PT_MODE_AUTO && try_layout(session, &bare, variant->worker_count) ==
                                             PT_OK) /* so any fault is in the user's lists */
            PT_TRY(try_layout(session, &variant->choice.options, variant->worker_count));
        uses_split |= variant->choice.options.split.count > 0;
        uses_shares |= variant->choice.options.shares.count > 0;
        uses_chunks |= variant->choice.options.chunks > 0;
    }
    const char *idle[] = {wanted->split.count > 0 && !uses_split ? "split" : NULL,
                          wanted->shares.count > 0 && !uses_shares ? "shares" : NULL,
                          wanted->chunks > 0 && !uses_chunks ? "chunks" : NULL};
    for (size_t i = 0; i < sizeof idle / sizeof(char *); i++)
        if (idle[i])
            pt_notify(listener, "parallel.%s has no effect: it suits none of these layouts", idle[i]);
    return PT_OK;
}

pt_status pt_variants_list(pt_variants *variants, int *main_count, const pt_session *session,
                           pt_bench_options options, const pt_listener *listener) {
    listing listing = {variants, session, .batch_size = session->job.train.batch_size};
    pt_status status = add_all(&listing, options, main_count);
    if (status == PT_OK)
        status = check_names(&listing);
    pt_words_destroy(&listing.wanted);
    pt_words_destroy(&listing.offered);
    return status == PT_OK ? review_keys(variants, session, listener) : status;
}

void pt_variants_destroy(pt_variants *variants) {
    for (pt_variant *variant = variants->items; variant < variants->items + variants->count; variant++) {
        pt_candidate_destroy(&variant->choice);
        pt_load_monitor_close(&variant->load);
        pt_trace_buffer_close(&variant->trace);
        free(variant->section);
        free(variant->workers);
        json_decref(variant->timelines);
        json_decref(variant->document);
    }
    free(variants->items);
    *variants = (pt_variants){0};
}

pt_variants pt_variants_of(pt_variants all, int workers, int64_t batch_size) {
    pt_variants found = {0};
    for (int i = all.count - 1; i >= 0; i--)
        if (all.items[i].worker_count == workers && all.items[i].batch_size == batch_size)
            found = (pt_variants){&all.items[i], found.count + 1};
    return found;
}

const pt_variant *pt_variants_find(pt_variants variants, const char *name) {
    for (const pt_variant *variant = variants.items; variant < variants.items + variants.count; variant++)
        if (strcmp(variant->name, name) == 0 && pt_variant_was_timed(pt_variant_measured(variant)))
            return variant;
    return NULL;
}

const pt_variant *pt_variant_measured(const pt_variant *variant) {
    return variant->same_as ? variant->same_as : variant;
}

bool pt_variant_was_timed(const pt_variant *variant) {
    return variant->timing.status == PT_OK && variant->timing.rounds > 0;
}

double pt_variant_rate(const pt_variant *variant) {
    return (double)variant->timing.outcome.samples / variant->timing.outcome.seconds;
}

double pt_variant_spread(const pt_variant *variant) {
    const pt_timing *timing = &variant->timing;
    double least = INFINITY, most = 0;
    for (int round = 0; round < timing->rounds; round++) {
        least = fmin(least, timing->round_rates[round]);
        most = fmax(most, timing->round_rates[round]);
    }
    return timing->rounds > 1 ? (most - least) / pt_variant_rate(variant) : NAN;
}

int64_t pt_variant_largest_peak(const pt_variant *variant) {
    int64_t largest = 0;
    for (int rank = 0; rank < variant->worker_count; rank++)
        largest = pt_max(largest, variant->workers[rank].memory.peak_allocated);
    return largest;
}

double pt_variant_time_imbalance(const pt_variant *variant) {
    double largest = 0, total = 0;
    for (int rank = 0; rank < variant->worker_count; rank++) {
        largest = fmax(largest, variant->workers[rank].times.compute_seconds);
        total += variant->workers[rank].times.compute_seconds;
    }
    return total > 0 ? largest * variant->worker_count / total : 1; /* a coarse clock may see none */
}

double pt_variant_memory_imbalance(const pt_variant *variant) {
    double total = 0;
    for (int rank = 0; rank < variant->worker_count; rank++)
        total += (double)variant->workers[rank].memory.peak_allocated;
    return (double)pt_variant_largest_peak(variant) * variant->worker_count / total;
}
