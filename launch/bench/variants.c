#include "launch/bench/variants.h"

#include "launch/planning/auto_layout.h"

#include <math.h>
#include <string.h>

static pt_layout_options options_for(const pt_layout_options *wanted, pt_mode mode, pt_grid grid,
                                     pt_loss_place loss) {
    pt_layout_options options = {.mode = mode, .loss = loss, .recompute = wanted->recompute};
    if (mode == PT_MODE_HYBRID)
        options.stages = grid.stages;
    if (loss == PT_PARALLEL_LOSS) {
        options.micro_batches = wanted->micro_batches;
        options.sharding = grid.replicas > 1 ? wanted->sharding : PT_SHARD_NONE;
    }
    if (grid.stages > 1) {
        options.schedule = wanted->schedule;
        options.chunks = wanted->schedule == PT_SCHEDULE_INTERLEAVED ? wanted->chunks : 0;
    }
    if (wanted->split.count == grid.stages * pt_layout_chunks(&options, grid.stages) - 1)
        options.split = wanted->split;
    if (wanted->shares.count == grid.replicas)
        options.shares = wanted->shares;
    return options;
}

pt_status pt_contender_settle(pt_contender *contender, const pt_layout_options *options) {
    pt_candidate old = contender->choice; /* whose lists the new options may borrow */
    pt_status status = pt_candidate_copy(&contender->choice, options);
    pt_candidate_destroy(&old);
    return status == PT_OK ? pt_layout_options_text(&contender->choice.options, true, &contender->section)
                           : status;
}

static pt_status add(pt_contenders *contenders, const char *name, pt_grid grid, pt_layout_options options) {
    PT_GROW(contenders->items, contenders->count);
    pt_contender *contender = &contenders->items[contenders->count++];
    *contender = (pt_contender){.worker_count = pt_grid_size(grid)};
    snprintf(contender->name, sizeof contender->name, "%s", name);
    if (contenders->count > 1 && contender->worker_count == 1) {
        contender->showing.status = PT_REFUSED;
        contender->showing.skipped = (pt_phrase){"it needs two workers or more"};
    }
    PT_NEW(contender->workers, contender->worker_count);
    return pt_contender_settle(contender, &options);
}

static pt_status add_all(pt_contenders *contenders, const pt_session *session) {
    const pt_layout_options *wanted = &session->config->layout;
    int workers = session->world->size;
    pt_grid one = {1, 1}, row = {1, workers}, column = {workers, 1};
    pt_layout_options plain = options_for(wanted, PT_MODE_DATA, row, PT_PRIMARY_LOSS);
    PT_TRY(add(contenders, "single", one, options_for(wanted, PT_MODE_DATA, one, PT_PARALLEL_LOSS)));
    PT_TRY(add(contenders, "data-primary", row, plain));
    PT_TRY(add(contenders, "data", row, options_for(wanted, PT_MODE_DATA, row, PT_PARALLEL_LOSS)));
    plain.loss = PT_PARALLEL_LOSS;
    if (wanted->micro_batches > 1 || wanted->sharding != PT_SHARD_NONE)
        PT_TRY(add(contenders, "data-plain", row, plain));
    contenders->primarys_twin = contenders->count - 1;
    PT_TRY(add(contenders, "model", column, options_for(wanted, PT_MODE_MODEL, column, PT_PARALLEL_LOSS)));
    for (pt_grid grid = {2}; grid.stages < workers; grid.stages++) {
        grid.replicas = workers / grid.stages;
        if (pt_grid_size(grid) == workers)
            PT_TRY(add(contenders, pt_phrase_of("hybrid-%dx%d", grid.stages, grid.replicas).text, grid,
                       options_for(wanted, PT_MODE_HYBRID, grid, PT_PARALLEL_LOSS)));
    }
    PT_TRY(add(contenders, "data-balanced", row, options_for(wanted, PT_MODE_DATA, row, PT_PARALLEL_LOSS)));
    contenders->items[contenders->count - 1].wants_measured_shares = true;
    /* Keys that were set for another mode don't bind the planner, unless they change the result. */
    pt_layout_options free_hand = {
        PT_MODE_AUTO, .micro_batches = pt_graph_takes_sums(&session->graph) ? wanted->micro_batches : 0};
    free_hand = wanted->mode == PT_MODE_AUTO ? *wanted : free_hand;
    free_hand.follows_speed = false;
    return add(contenders, "auto", row, free_hand);
}

static pt_status try_layout(const pt_session *session, const pt_layout_options *options, int workers) {
    pt_layout layout;
    pt_status status =
        pt_layout_plan(&layout, options, &session->graph, workers, session->train.batch_size, NULL);
    pt_layout_destroy(&layout);
    return status;
}

pt_status pt_contenders_list(pt_contenders *contenders, const pt_session *session,
                             const pt_listener *listener) {
    const pt_layout_options *wanted = &session->config->layout;
    PT_TRY(add_all(contenders, session));
    bool uses_split = false, uses_shares = false, uses_chunks = false;
    for (const pt_contender *contender = contenders->items; contender < contenders->items + contenders->count;
         contender++) {
        pt_layout_options bare = contender->choice.options;
        bare.split.count = bare.shares.count = 0;
        if (bare.mode != PT_MODE_AUTO && try_layout(session, &bare, contender->worker_count) ==
                                             PT_OK) /* so any fault is in the user's lists */
            PT_TRY(try_layout(session, &contender->choice.options, contender->worker_count));
        uses_split |= contender->choice.options.split.count > 0;
        uses_shares |= contender->choice.options.shares.count > 0;
        uses_chunks |= contender->choice.options.chunks > 0;
    }
    const char *idle[] = {wanted->split.count > 0 && !uses_split ? "split" : NULL,
                          wanted->shares.count > 0 && !uses_shares ? "shares" : NULL,
                          wanted->chunks > 0 && !uses_chunks ? "chunks" : NULL};
    for (size_t i = 0; i < sizeof idle / sizeof(char *); i++)
        if (idle[i])
            pt_notify(listener, "parallel.%s has no effect: it suits none of these layouts", idle[i]);
    return PT_OK;
}

void pt_contenders_destroy(pt_contenders *contenders) {
    for (int i = 0; i < contenders->count; i++) {
        pt_candidate_destroy(&contenders->items[i].choice);
        json_decref(contenders->items[i].timeline);
        free(contenders->items[i].section);
        free(contenders->items[i].workers);
        json_decref(contenders->items[i].document);
    }
    free(contenders->items);
    *contenders = (pt_contenders){0};
}

bool pt_contender_ran(const pt_contender *contender) {
    return contender->showing.status == PT_OK;
}

double pt_contender_speedup(const pt_contender *contender, const pt_contenders *all) {
    const pt_contender *single = &all->items[PT_SINGLE];
    return pt_contender_ran(single)
               ? contender->showing.samples_per_second / single->showing.samples_per_second
               : NAN;
}

int64_t pt_contender_largest_peak(const pt_contender *contender) {
    int64_t largest = 0;
    for (int rank = 0; rank < contender->worker_count; rank++)
        largest = pt_max(largest, contender->workers[rank].memory.peak_allocated);
    return largest;
}

double pt_contender_time_imbalance(const pt_contender *contender) {
    double largest = 0, total = 0;
    for (int rank = 0; rank < contender->worker_count; rank++) {
        largest = fmax(largest, contender->workers[rank].effort.compute_seconds);
        total += contender->workers[rank].effort.compute_seconds;
    }
    return total > 0 ? largest * contender->worker_count / total
                     : 1; /* a coarse clock may see no time at all */
}

double pt_contender_memory_imbalance(const pt_contender *contender) {
    double total = 0;
    for (int rank = 0; rank < contender->worker_count; rank++)
        total += (double)contender->workers[rank].memory.peak_allocated;
    return (double)pt_contender_largest_peak(contender) * contender->worker_count / total;
}
