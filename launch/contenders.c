#include "launch/contenders.h"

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

static pt_status write_section(pt_contender *contender, const pt_config *config) {
    const pt_layout_options *options = &contender->options;
    pt_phrase stages = pt_phrase_of("%d", (int)options->stages);
    const struct {
        bool is_set;
        const char *key, *text; /* NULL: as in the config */
    } lines[] = {
        {true, "mode", pt_mode_names[options->mode]},
        {options->stages > 0, "stages", stages.text},
        {options->loss != PT_PARALLEL_LOSS, "loss", pt_loss_place_names[options->loss]},
        {options->split.count > 0, "split"},
        {options->micro_batches > 0, "micro_batches"},
        {options->schedule != PT_SCHEDULE_1F1B, "schedule"},
        {options->chunks > 0, "chunks"},
        {options->sharding != PT_SHARD_NONE, "shard"},
        {options->recompute, "recompute"},
        {options->shares.count > 0, "shares"},
    };
    PT_TRY(pt_text_set(&contender->section, "[parallel]\n"));
    for (int i = 0; i < PT_LENGTH(lines); i++)
        if (lines[i].is_set)
            PT_TRY(pt_text_set(&contender->section, "%s%s = %s\n", contender->section, lines[i].key,
                               lines[i].text ? lines[i].text
                                             : pt_config_text(config, "parallel", lines[i].key)));
    return PT_OK;
}

static pt_status add(pt_contenders *contenders, const pt_config *config, const char *name, pt_grid grid,
                     pt_layout_options options) {
    PT_GROW(contenders->items, contenders->count);
    pt_contender *contender = &contenders->items[contenders->count++];
    *contender = (pt_contender){.worker_count = pt_grid_size(grid), .options = options};
    snprintf(contender->name, sizeof contender->name, "%s", name);
    if (contenders->count > 1 && contender->worker_count == 1) {
        contender->status = PT_REFUSED;
        contender->skipped = (pt_phrase){"it needs two workers or more"};
    }
    PT_NEW(contender->workers, contender->worker_count);
    return write_section(contender, config);
}

static pt_status add_all(pt_contenders *contenders, const pt_config *config, int workers) {
    const pt_layout_options *wanted = &config->layout;
    pt_grid one = {1, 1}, row = {1, workers}, column = {workers, 1};
    pt_layout_options plain = options_for(wanted, PT_MODE_DATA, row, PT_PRIMARY_LOSS);
    PT_TRY(add(contenders, config, "single", one, options_for(wanted, PT_MODE_DATA, one, PT_PARALLEL_LOSS)));
    PT_TRY(add(contenders, config, "data-primary", row, plain));
    PT_TRY(add(contenders, config, "data", row, options_for(wanted, PT_MODE_DATA, row, PT_PARALLEL_LOSS)));
    plain.loss = PT_PARALLEL_LOSS;
    if (wanted->micro_batches > 1 || wanted->sharding != PT_SHARD_NONE)
        PT_TRY(add(contenders, config, "data-plain", row, plain));
    contenders->primarys_twin = contenders->count - 1;
    PT_TRY(add(contenders, config, "model", column,
               options_for(wanted, PT_MODE_MODEL, column, PT_PARALLEL_LOSS)));
    for (pt_grid grid = {2}; grid.stages < workers; grid.stages++) {
        grid.replicas = workers / grid.stages;
        if (pt_grid_size(grid) == workers)
            PT_TRY(add(contenders, config, pt_phrase_of("hybrid-%dx%d", grid.stages, grid.replicas).text,
                       grid, options_for(wanted, PT_MODE_HYBRID, grid, PT_PARALLEL_LOSS)));
    }
    return PT_OK;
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
    PT_TRY(add_all(contenders, session->config, session->world->size));
    bool uses_split = false, uses_shares = false, uses_chunks = false;
    for (const pt_contender *contender = contenders->items; contender < contenders->items + contenders->count;
         contender++) {
        pt_layout_options bare = contender->options;
        bare.split.count = bare.shares.count = 0;
        if (try_layout(session, &bare, contender->worker_count) ==
            PT_OK) /* so any fault is in the user's lists */
            PT_TRY(try_layout(session, &contender->options, contender->worker_count));
        uses_split |= contender->options.split.count > 0;
        uses_shares |= contender->options.shares.count > 0;
        uses_chunks |= contender->options.chunks > 0;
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
        free(contenders->items[i].section);
        free(contenders->items[i].workers);
        json_decref(contenders->items[i].document);
    }
    free(contenders->items);
    *contenders = (pt_contenders){0};
}

bool pt_contender_ran(const pt_contender *contender) {
    return contender->status == PT_OK;
}

double pt_contender_speedup(const pt_contender *contender, const pt_contenders *all) {
    const pt_contender *single = &all->items[PT_SINGLE];
    return pt_contender_ran(single) ? single->outcome.step_seconds / contender->outcome.step_seconds : NAN;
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
