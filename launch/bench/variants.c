#include "launch/bench/variants.h"

#include "launch/planning/auto_layout.h"

#include <math.h>

static pt_layout_options options_for(const pt_layout_options *wanted, pt_mode mode, pt_mesh mesh,
                                     pt_loss_place loss) {
    pt_layout_options options = {.mode = mode, .loss = loss, .recompute = wanted->recompute};
    if (mode == PT_MODE_HYBRID)
        options.stages = mesh.stages;
    if (loss == PT_PARALLEL_LOSS) {
        options.micro_batches = wanted->micro_batches;
        options.sharding = mesh.replicas > 1 ? wanted->sharding : PT_SHARD_NONE;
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

static pt_status add(pt_variants *variants, const char *name, pt_mesh mesh, pt_layout_options options) {
    PT_GROW(variants->items, variants->count);
    pt_variant *variant = &variants->items[variants->count++];
    *variant = (pt_variant){.worker_count = pt_mesh_size(mesh)};
    snprintf(variant->name, sizeof variant->name, "%s", name);
    if (variants->count > 1 && variant->worker_count == 1) {
        variant->timing.status = PT_REFUSED;
        variant->timing.skipped = (pt_phrase){"it needs two workers or more"};
    }
    PT_NEW(variant->workers, variant->worker_count);
    return pt_variant_settle(variant, &options);
}

static pt_status add_all(pt_variants *variants, const pt_session *session) {
    const pt_layout_options *wanted = &session->job.config->layout;
    int workers = session->world->size;
    pt_mesh one = {1, 1}, row = {1, workers}, column = {workers, 1};
    pt_layout_options plain = options_for(wanted, PT_MODE_DATA, row, PT_PRIMARY_LOSS);
    PT_TRY(add(variants, "single", one, options_for(wanted, PT_MODE_DATA, one, PT_PARALLEL_LOSS)));
    PT_TRY(add(variants, "data-primary", row, plain));
    PT_TRY(add(variants, "data", row, options_for(wanted, PT_MODE_DATA, row, PT_PARALLEL_LOSS)));
    plain.loss = PT_PARALLEL_LOSS;
    if (wanted->micro_batches > 1 || wanted->sharding != PT_SHARD_NONE)
        PT_TRY(add(variants, "data-plain", row, plain));
    variants->primarys_twin = variants->count - 1;
    PT_TRY(add(variants, "model", column, options_for(wanted, PT_MODE_MODEL, column, PT_PARALLEL_LOSS)));
    for (pt_mesh mesh = {2}; mesh.stages < workers; mesh.stages++) {
        mesh.replicas = workers / mesh.stages;
        if (pt_mesh_size(mesh) == workers)
            PT_TRY(add(variants, pt_phrase_of("hybrid-%dx%d", mesh.stages, mesh.replicas).text, mesh,
                       options_for(wanted, PT_MODE_HYBRID, mesh, PT_PARALLEL_LOSS)));
    }
    PT_TRY(add(variants, "data-balanced", row, options_for(wanted, PT_MODE_DATA, row, PT_PARALLEL_LOSS)));
    variants->items[variants->count - 1].wants_measured_shares = true;
    /* Keys that were set for another mode don't bind the planner, unless they change the result. */
    pt_layout_options free_hand = {
        PT_MODE_AUTO, .micro_batches = pt_graph_takes_sums(&session->job.graph) ? wanted->micro_batches : 0};
    free_hand = wanted->mode == PT_MODE_AUTO ? *wanted : free_hand;
    free_hand.follows_speed = false;
    return add(variants, "auto", row, free_hand);
}

static pt_status try_layout(const pt_session *session, const pt_layout_options *options, int workers) {
    pt_layout layout;
    pt_status status =
        pt_layout_plan(&layout, options, &session->job.graph, workers, session->job.train.batch_size, NULL);
    pt_layout_destroy(&layout);
    return status;
}

pt_status pt_variants_list(pt_variants *variants, const pt_session *session, const pt_listener *listener) {
    const pt_layout_options *wanted = &session->job.config->layout;
    PT_TRY(add_all(variants, session));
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

void pt_variants_destroy(pt_variants *variants) {
    for (int i = 0; i < variants->count; i++) {
        pt_candidate_destroy(&variants->items[i].choice);
        json_decref(variants->items[i].timeline);
        free(variants->items[i].section);
        free(variants->items[i].workers);
        json_decref(variants->items[i].document);
    }
    free(variants->items);
    *variants = (pt_variants){0};
}

bool pt_variant_ran(const pt_variant *variant) {
    return variant->timing.status == PT_OK;
}

double pt_variant_speedup(const pt_variant *variant, const pt_variants *all) {
    const pt_variant *single = &all->items[PT_SINGLE];
    return pt_variant_ran(single) ? variant->timing.samples_per_second / single->timing.samples_per_second
                                  : NAN;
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
