#include "parallel/layout.h"

#include "parallel/splitter.h"

/* Large enough to use a link's bandwidth, and small enough that most of the exchange overlaps backward. */
#define BUCKET_BYTES (8 * PT_MIB)

static pt_status choose_grid(const pt_layout_options *options, int workers, const pt_listener *listener,
                             pt_grid *grid) {
    int64_t stages = options->mode == PT_MODE_DATA ? 1 : options->mode == PT_MODE_MODEL ? workers : 2;
    if (options->mode == PT_MODE_HYBRID && options->stages > 0)
        stages = options->stages;
    if (options->stages > 0 && options->stages != stages) {
        if (options->mode == PT_MODE_MODEL)
            return PT_REFUSE("parallel.stages is %s, but in model mode every worker is a stage, and there "
                             "%s; start that many, or set parallel.mode = hybrid",
                             pt_text_number(options->stages).text,
                             workers == 1 ? "is 1" : pt_phrase_of("are %d", workers).text);
        pt_notify(listener, "parallel.stages has no effect in data mode");
    }
    if (workers % stages != 0)
        return PT_REFUSE("%s can't be divided among %s: start a multiple of parallel.stages",
                         pt_text_counted(workers, "worker").text, pt_text_counted(stages, "stage").text);
    *grid = (pt_grid){.stages = (int)stages, .replicas = workers / (int)stages};
    return PT_OK;
}

static pt_status choose_shares(pt_layout *layout, const pt_reals *weights, const pt_listener *listener) {
    layout->shares = (pt_shares){.replicas = layout->grid.replicas};
    if (weights->count == 0)
        return PT_OK;
    if (layout->grid.replicas == 1) {
        pt_notify(listener, "parallel.shares has no effect with one replica");
        return PT_OK;
    }
    if (weights->count != layout->grid.replicas)
        return PT_REFUSE("parallel.shares lists %s, but there are %d replicas",
                         pt_text_counted(weights->count, "share").text, layout->grid.replicas);
    for (int i = 0; i < weights->count; i++)
        if (weights->items[i] > 0)
            layout->shares.weights = weights->items;
    return layout->shares.weights ? PT_OK : PT_REFUSE("parallel.shares are all 0");
}

/* More micro-batches shrink a pipeline's idle time, but matrix products slow down on few rows. */
static int64_t choose_micro_batches(pt_grid grid, int64_t batch_size) {
    enum { EFFICIENT_ROWS = 32, MOST_FOR_EACH_STAGE = 4 };
    int64_t rows = pt_divide_up(batch_size, grid.replicas);
    if (grid.stages == 1)
        return 1;
    return pt_min(pt_min(pt_max(rows / EFFICIENT_ROWS, grid.stages), MOST_FOR_EACH_STAGE * grid.stages),
                  rows);
}

pt_status pt_layout_plan(pt_layout *layout, const pt_layout_options *options, const pt_graph *graph,
                         int workers, int64_t batch_size, const pt_listener *listener) {
    *layout = (pt_layout){.mode = options->mode,
                          .schedule = options->schedule,
                          .batch_size = batch_size,
                          .bucket_bytes = BUCKET_BYTES};
    PT_TRY(choose_grid(options, workers, listener, &layout->grid));
    PT_TRY(choose_shares(layout, &options->shares, listener));
    layout->micro_batches =
        (int)(options->micro_batches > 0 ? options->micro_batches
                                         : choose_micro_batches(layout->grid, batch_size));

    int stages = layout->grid.stages;
    PT_NEW(layout->cuts, stages + 1);
    if (options->split.count > 0 && stages > 1)
        return pt_split_by_names(graph, stages, &options->split, layout->cuts);
    if (options->split.count > 0)
        pt_notify(listener, "parallel.split has no effect with one stage");
    return pt_split_by_cost(graph, stages, layout->cuts);
}

void pt_layout_destroy(pt_layout *layout) {
    free(layout->cuts);
    *layout = (pt_layout){0};
}

pt_range pt_layout_nodes(const pt_layout *layout, int stage) {
    return (pt_range){layout->cuts[stage], layout->cuts[stage + 1] - layout->cuts[stage]};
}

pt_range pt_layout_rows(const pt_layout *layout, int64_t batch_rows, int micro_batch, int replica) {
    pt_range piece = pt_range_piece(batch_rows, layout->micro_batches, micro_batch);
    pt_range share = pt_share_of(layout->shares, piece.count, replica);
    return (pt_range){piece.first + share.first, share.count};
}

int64_t pt_layout_replica_rows(const pt_layout *layout, int64_t batch_rows, int replica) {
    int64_t rows = 0;
    for (int micro_batch = 0; micro_batch < layout->micro_batches; micro_batch++)
        rows += pt_layout_rows(layout, batch_rows, micro_batch, replica).count;
    return rows;
}
