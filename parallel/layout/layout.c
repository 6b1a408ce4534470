#include "parallel/layout/layout.h"

#include "models/tensor_parallel/slicer.h"
#include "parallel/layout/splitter.h"

#include <math.h>

/* Large enough to use a link's bandwidth, and small enough that most of the exchange overlaps backward. */
#define BUCKET_BYTES (8 * PT_MIB)

enum { MOST_PEERS = 8 };

pt_mesh pt_layout_mesh(const pt_layout_options *options, int workers) {
    int slices = options->mode == PT_MODE_TENSOR ? workers : (int)pt_max(options->tensor, 1),
        groups = (int)pt_max(workers / slices, 1);
    int stages = options->mode == PT_MODE_MODEL    ? groups
                 : options->mode != PT_MODE_HYBRID ? 1
                 : options->stages > 0             ? (int)options->stages
                                                   : 2;
    return (pt_mesh){stages, (int)pt_max(groups / stages, 1), slices};
}

static pt_status check_slices(const pt_layout_options *options, int workers) {
    int tensor = (int)pt_max(options->tensor, 1), divisor = (int)pt_min(tensor, workers);
    while (workers % divisor != 0)
        divisor--;
    if (options->mode == PT_MODE_TENSOR && options->tensor > 0 && tensor != workers)
        return PT_REFUSE("parallel.tensor is %d, but in tensor mode all workers share each layer, and there "
                         "%s; start that many, or set parallel.mode = data",
                         tensor, workers == 1 ? "is 1" : pt_phrase_of("are %d", workers).text);
    return divisor == tensor ? PT_OK
                             : PT_REFUSE("%s can't be divided into groups of %d: start a multiple of "
                                         "parallel.tensor, or set that to %d",
                                         pt_text_counted(workers, "worker").text, tensor, divisor);
}

static pt_status choose_mesh(const pt_layout_options *options, int workers, const pt_listener *listener,
                             pt_mesh *mesh) {
    PT_TRY(check_slices(options, workers));
    *mesh = pt_layout_mesh(options, workers);
    int groups = workers / mesh->slices;
    const char *unit = mesh->slices > 1 ? "tensor-parallel group" : "worker";
    if (options->stages > 0 && options->stages != mesh->stages) {
        if (options->mode == PT_MODE_MODEL)
            return PT_REFUSE("parallel.stages is %s, but in model mode every %s is a stage, and there %s; "
                             "start that many, or set parallel.mode = hybrid",
                             pt_text_number(options->stages).text, unit,
                             groups == 1 ? "is 1" : pt_phrase_of("are %d", groups).text);
        pt_notify(listener, "parallel.stages has no effect in %s mode",
                  options->mode == PT_MODE_DATA ? "data" : "tensor");
    }
    if (pt_mesh_size(*mesh) != workers)
        return PT_REFUSE("%s can't be divided among %s: start a multiple of %d workers",
                         pt_text_counted(groups, unit).text, pt_text_counted(mesh->stages, "stage").text,
                         mesh->stages * mesh->slices);
    return PT_OK;
}

bool pt_layout_suits(const pt_layout_options *options, int workers) {
    pt_mesh mesh;
    if (choose_mesh(options, workers, NULL, &mesh) != PT_OK)
        return false;
    int parts = mesh.stages * pt_layout_chunks(options, mesh.stages);
    return workers % pt_max(options->stages, 1) == 0 &&
           (options->split.count == 0 || options->split.count == parts - 1) &&
           (options->shares.count == 0 || options->shares.count == mesh.replicas);
}

static pt_status slice_graph(pt_layout *layout, const pt_listener *listener) {
    const pt_graph *whole = layout->graph;
    if (layout->slices == 1)
        return PT_OK;
    PT_NEW(layout->sliced, 1);
    layout->graph = layout->sliced;
    PT_TRY(pt_graph_slice(layout->sliced, whole, layout->slices, 0));
    if (!pt_graph_is_mostly_sliced(layout->graph))
        pt_notify(listener,
                  "every slice repeats %.0f%% of this model's work: only linear "
                  "layers, attention and embeddings are split, and only where each slice gets some features, "
                  "key heads or blocks of NF4",
                  100 * pt_graph_replicated_share(layout->graph));
    return PT_OK;
}

static pt_status choose_shares(pt_layout *layout, const pt_reals *weights, const pt_listener *listener) {
    layout->shares = (pt_shares){.replicas = layout->mesh.replicas};
    if (weights->count == 0)
        return PT_OK;
    if (layout->mesh.replicas == 1) {
        pt_notify(listener, "parallel.shares has no effect with one replica");
        return PT_OK;
    }
    if (weights->count != layout->mesh.replicas)
        return PT_REFUSE("parallel.shares lists %s, but there are %d replicas",
                         pt_text_counted(weights->count, "share").text, layout->mesh.replicas);
    for (int i = 0; i < weights->count; i++)
        if (weights->items[i] > 0)
            layout->shares.weights = weights->items;
    return layout->shares.weights ? PT_OK : PT_REFUSE("parallel.shares are all 0");
}

/* That make the heaviest product efficient. Each micro-batch reads its weights and their gradient again,
 * which costs more where those don't stay in a cache. A sample is one row of a plain layer's product, but
 * many of a convolution's or a transformer's. */
static int64_t count_efficient_samples(const pt_graph *graph) {
    enum { ROWS = 64, CACHED_WEIGHTS = 1 << 20 };
    const pt_node *heaviest = NULL;
    for (const pt_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->parameter_count > 0 && node->flops > (heaviest ? heaviest->flops : 0))
            heaviest = node;
    if (!heaviest)
        return ROWS;
    pt_shape weights = heaviest->parameters[PT_WEIGHT].shape;
    return pt_divide_up(pt_shape_count(weights) > CACHED_WEIGHTS ? 2 * ROWS : ROWS,
                        pt_shape_count(heaviest->shape) / weights.size[0]);
}

/* Those beyond the batch's samples would always be empty, and so add nothing but unequal shares. */
static int64_t count_pieces(const pt_layout_options *options, int64_t batch_size) {
    return pt_min(options->pieces, batch_size);
}

/* The fewest in which no replica's share, even at its largest, is over micro_batch_size. */
static int count_by_size(const pt_layout_options *options, int replicas, int64_t batch_size) {
    double total = 0, largest = 1.0 / replicas;
    const pt_reals *shares = &options->shares;
    for (int replica = 0; replica < replicas && shares->count == replicas; replica++)
        total += shares->items[replica];
    for (int replica = 0; replica < replicas; replica++)
        largest = fmax(fmax(largest, total > 0 ? shares->items[replica] / total : 0),
                       options->largest_shares ? options->largest_shares[replica] : 0);
    int64_t units = options->pieces > 0 ? count_pieces(options, batch_size)
                                        : batch_size, /* pieces, or else samples */
        most = pt_max(options->micro_batch_size / pt_divide_up(batch_size, units), 1);
    int64_t together = (int64_t)fmin((double)most / largest + 1e-6, (double)units);
    return (int)pt_min(pt_divide_up(units, together), PT_MAX_MICRO_BATCHES + 1);
}

/* More micro-batches shrink a pipeline's bubble, but matrix products slow down on few rows. */
int pt_layout_count_micro_batches(const pt_layout_options *options, const pt_graph *graph, pt_mesh mesh,
                                  int64_t batch_size) {
    enum { MOST_FOR_EACH_STAGE = 4 };
    int64_t rows = pt_divide_up(batch_size, mesh.replicas);
    if (options->micro_batches > 0)
        return (int)(options->pieces > 0 ? pt_min(options->micro_batches, count_pieces(options, batch_size))
                                         : options->micro_batches);
    int fewest = options->micro_batch_size > 0 ? count_by_size(options, mesh.replicas, batch_size) : 1;
    if (mesh.stages == 1 ||
        pt_graph_takes_sums(graph)) /* where the count changes the result, it isn't ours to choose */
        return fewest;
    int64_t efficient = rows / count_efficient_samples(graph);
    int64_t suited = pt_min(pt_max(efficient, mesh.stages), (int64_t)MOST_FOR_EACH_STAGE * mesh.stages);
    return (int)pt_max(
        pt_min(suited, options->pieces > 0 ? count_pieces(options, batch_size) / mesh.replicas : rows),
        fewest);
}

static pt_status check_primary(const pt_layout_options *options) {
    const char *conflict = options->mode != PT_MODE_DATA         ? "parallel.mode = data"
                           : options->micro_batches > 1          ? "parallel.micro_batches = 1"
                           : options->sharding != PT_SHARD_NONE  ? "parallel.shard = none"
                           : options->tensor > 1                 ? "parallel.tensor = 1"
                           : options->offload != PT_OFFLOAD_NONE ? "parallel.offload = none"
                                                                 : NULL;
    if (options->loss == PT_PARALLEL_LOSS || !conflict)
        return PT_OK;
    return PT_REFUSE(
        "parallel.loss = primary is the classic DataParallel, which gathers a whole batch from whole "
        "replicas: it needs %s",
        conflict);
}

static pt_status check_pieces(const pt_layout_options *options, pt_mesh mesh, int64_t batch_size) {
    if (options->pieces == 0)
        return PT_OK;
    if (pt_max(options->slices, 1) % mesh.slices != 0)
        return PT_REFUSE(
            "train.pieces keeps the bits under tensor parallelism only if parallel.tensor (%d) divides "
            "train.slices (%d); set that to the most workers that may ever share a layer",
            mesh.slices, (int)pt_max(options->slices, 1));
    const char *conflict =
        options->loss == PT_PRIMARY_LOSS    ? "parallel.loss = primary, which takes the loss of a whole batch"
        : options->reduce != PT_REDUCE_FP32 ? "parallel.reduce = bf16, which rounds each replica's sum"
                                            : NULL;
    if (conflict)
        return PT_REFUSE("train.pieces can't keep the bits under %s; leave one of them out", conflict);
    int64_t rows = pt_divide_up(batch_size, options->pieces);
    return options->micro_batch_size == 0 || options->micro_batch_size >= rows
               ? PT_OK
               : PT_REFUSE("parallel.micro_batch_size is %lld, but a micro-batch has whole pieces, of up to "
                           "%s; raise it, or train.pieces",
                           (long long)options->micro_batch_size, pt_text_counted(rows, "sample").text);
}

static void tell_of_pieces(const pt_layout *layout, const pt_layout_options *options,
                           const pt_listener *listener) {
    int idle = 0;
    for (int replica = 0; replica < layout->mesh.replicas; replica++)
        idle += pt_layout_replica_pieces(layout, replica) == 0 &&
                (!layout->shares.weights || layout->shares.weights[replica] > 0);
    if (idle > 0)
        pt_notify(listener, "a batch has %s, so %d of the %d replicas %s idle: each takes whole pieces",
                  pt_text_counted(layout->pieces, "piece").text, idle, layout->mesh.replicas,
                  idle == 1 ? "stays" : "stay");
    if (options->micro_batches > layout->micro_batches)
        pt_notify(listener,
                  "a micro-batch has whole pieces, so there are %d, not parallel.micro_batches = %d",
                  layout->micro_batches, (int)options->micro_batches);
}

static pt_status check_micro_batch_size(const pt_layout *layout, const pt_layout_options *options,
                                        const pt_graph *graph) {
    if (options->micro_batch_size == 0)
        return PT_OK;
    pt_phrase setting =
        pt_phrase_of("parallel.micro_batch_size = %lld", (long long)options->micro_batch_size);
    if (layout->micro_batches > PT_MAX_MICRO_BATCHES)
        return PT_REFUSE("%s cuts a batch into more than %d micro-batches; raise it, or start more workers",
                         setting.text, PT_MAX_MICRO_BATCHES);
    if (layout->micro_batches > 1 && pt_graph_takes_sums(graph))
        return PT_REFUSE("batch norm takes its statistics over a micro-batch, so under %s the result would "
                         "change with the number of workers; "
                         "set parallel.micro_batches = %d in its place, which means the same on any number",
                         setting.text, layout->micro_batches);
    if (layout->micro_batches > 1 && options->loss == PT_PRIMARY_LOSS)
        return PT_REFUSE("parallel.loss = primary takes a whole batch at once, which %s doesn't allow",
                         setting.text);
    return PT_OK;
}

int pt_layout_chunks(const pt_layout_options *options, int stages) {
    int fixed = stages == 1 ? 1 : pt_schedules[options->schedule].chunks;
    return fixed > 0 ? fixed : options->chunks > 0 ? (int)options->chunks : 2;
}

/* One stage has no wait to fill, and another order would only hold more memory. */
static void choose_schedule(pt_layout *layout, const pt_layout_options *options,
                            const pt_listener *listener) {
    layout->schedule = layout->mesh.stages > 1 ? options->schedule : PT_SCHEDULE_1F1B;
    layout->chunks = pt_layout_chunks(options, layout->mesh.stages);
    if (layout->schedule != options->schedule)
        pt_notify(listener, "parallel.schedule has no effect with one stage");
    if (options->chunks > 0 && pt_schedules[options->schedule].chunks > 0)
        pt_notify(listener, "parallel.chunks has no effect: it is for parallel.schedule = interleaved");
}

/* Two whole buckets stay beside sharded gradients, so those must be a small part of a stage's. */
static int64_t choose_bucket_bytes(const pt_layout *layout, const pt_graph *graph) {
    int64_t gradient_bytes =
        pt_graph_count_parameters(graph, (pt_range){0, graph->node_count}, true) * (int64_t)sizeof(float);
    if (layout->sharding < PT_SHARD_GRADIENTS)
        return BUCKET_BYTES;
    return pt_min(pt_max(gradient_bytes / layout->mesh.stages / 16, 64 * PT_KIB), BUCKET_BYTES);
}

static pt_status choose_cuts(pt_layout *layout, const pt_words *split, const pt_graph *graph,
                             const pt_listener *listener) {
    int parts = pt_layout_part_count(layout);
    if (layout->chunks > 1 && parts > graph->layer_count)
        return PT_REFUSE(
            "%d stages of %d chunks are more than the model's %s: %schoose another parallel.schedule",
            layout->mesh.stages, layout->chunks, pt_text_counted(graph->layer_count, "layer").text,
            pt_schedules[layout->schedule].chunks == 0 ? "lower parallel.chunks, or " : "");
    if (layout->chunks > 1 && split->count > 0 && split->count != parts - 1)
        return PT_REFUSE(
            "parallel.split lists %s, but %d stages of %d chunks need %d: the first layer of each "
            "chunk after the first, in the model's order",
            pt_text_counted(split->count, "layer").text, layout->mesh.stages, layout->chunks, parts - 1);
    PT_NEW(layout->cuts, parts + 1);
    if (split->count > 0 && parts > 1)
        return pt_split_by_names(graph, parts, split, layout->cuts);
    if (split->count > 0)
        pt_notify(listener, "parallel.split has no effect with one stage");
    return pt_split_by_time(graph, parts, NULL, NULL, layout->cuts);
}

/* A host, or Muon, would gain nothing by updating what another replica updates too, and the pieces' sum ends
 * in shards. */
static void choose_sharding(pt_layout *layout, const pt_layout_options *options,
                            const pt_listener *listener) {
    layout->offloads = options->offload != PT_OFFLOAD_NONE;
    layout->reduce = layout->mesh.replicas > 1 ? options->reduce : PT_REDUCE_FP32;
    if (layout->mesh.replicas > 1)
        layout->sharding = (layout->offloads || layout->pieces > 0 || layout->graph->orthogonalises) &&
                                   options->sharding == PT_SHARD_NONE
                               ? PT_SHARD_OPTIMIZER
                               : options->sharding;
    else if (options->sharding != PT_SHARD_NONE)
        pt_notify(listener, "parallel.shard has no effect with one replica");
    if (layout->reduce != options->reduce)
        pt_notify(listener, "parallel.reduce has no effect with one replica");
}

static int count_loss_chunks(const pt_layout *layout, const pt_layout_options *options) {
    enum { USUAL_LOGITS = 64 << 20, MOST_CHUNKS = 256 };
    const pt_graph *graph = layout->graph;
    double logits =
        (double)pt_divide_up(layout->batch_size, (int64_t)layout->mesh.replicas * layout->micro_batches) *
        pt_graph_value_count(graph, graph->node_count);
    return pt_graph_slices_classes(graph) && layout->pieces == 0 /* which are chunks already */
               ? (int)fmin(ceil(logits /
                                (double)(options->chunk_logits > 0 ? options->chunk_logits : USUAL_LOGITS)),
                           MOST_CHUNKS)
               : 1;
}

/* It pays where those rows are fewer bytes than an all-reduce of the table, which moves its own twice. */
static bool should_gather_embedding(const pt_layout *layout) {
    const pt_graph *graph = layout->graph;
    const pt_parameter *table = &graph->nodes[0].parameters[PT_WEIGHT];
    double rows =
        (double)pt_round_up(pt_divide_up(layout->batch_size, layout->micro_batches), layout->mesh.replicas);
    return layout->mesh.stages == 1 && layout->mesh.replicas > 1 && layout->pieces == 0 &&
           !layout->shares.weights && !layout->largest_shares &&
           graph->nodes[0].type == &pt_embedding_layer && graph->nodes[0].tie == 0 && !table->frozen &&
           rows * pt_graph_value_count(graph, 1) * (double)pt_type_size(graph->type) <
               (layout->sharding == PT_SHARD_NONE ? 2.0 : 1.0) * sizeof(float) *
                   (double)pt_shape_count(table->shape);
}

bool pt_layout_resize(pt_layout *layout, const pt_layout_options *options, int64_t batch_size) {
    pt_layout before = *layout;
    layout->batch_size = batch_size;
    layout->pieces = (int)count_pieces(options, batch_size);
    layout->micro_batches =
        pt_layout_count_micro_batches(options, pt_graph_whole(layout->graph), layout->mesh, batch_size);
    layout->loss_chunks = count_loss_chunks(layout, options);
    layout->gathers_embedding = should_gather_embedding(layout);
    return layout->pieces == before.pieces && layout->micro_batches == before.micro_batches &&
           layout->loss_chunks == before.loss_chunks && layout->gathers_embedding == before.gathers_embedding;
}

pt_status pt_layout_plan(pt_layout *layout, const pt_layout_options *options, const pt_graph *graph,
                         int workers, int64_t batch_size, const pt_listener *listener) {
    *layout = (pt_layout){.graph = graph,
                          .mode = options->mode,
                          .largest_shares = options->largest_shares,
                          .pieces = (int)options->pieces,
                          .most_peers = options->most_peers > 0 ? options->most_peers : MOST_PEERS,
                          .loss = options->loss,
                          .recompute = options->recompute};
    PT_TRY(check_primary(options));
    PT_TRY(choose_mesh(options, workers, listener, &layout->mesh));
    PT_TRY(check_pieces(options, layout->mesh, batch_size));
    layout->slices = layout->pieces > 0 ? (int)pt_max(options->slices, 1) : layout->mesh.slices;
    PT_TRY(slice_graph(layout, listener));
    PT_TRY(choose_shares(layout, &options->shares, listener));
    choose_sharding(layout, options, listener);
    layout->bucket_bytes =
        options->bucket_bytes > 0 ? options->bucket_bytes : choose_bucket_bytes(layout, layout->graph);
    pt_layout_resize(layout, options, batch_size);
    PT_TRY(check_micro_batch_size(layout, options, graph));
    if (layout->pieces > 0)
        tell_of_pieces(layout, options, listener);
    if (pt_graph_takes_sums(graph) && options->micro_batches == 0 && layout->mesh.stages > 1)
        pt_notify(listener, "batch norm keeps the batch whole, so the stages can't overlap and take turns. "
                            "parallel.micro_batches would let them, with statistics over each micro-batch");
    choose_schedule(layout, options, listener);
    return choose_cuts(layout, &options->split, layout->graph, listener);
}

void pt_layout_destroy(pt_layout *layout) {
    if (layout->sliced)
        pt_graph_destroy(layout->sliced);
    free(layout->sliced);
    free(layout->cuts);
    free(layout->rank_tables);
    *layout = (pt_layout){0};
}

int pt_layout_own_slices(const pt_layout *layout) {
    return layout->slices / layout->mesh.slices;
}

int pt_layout_part_count(const pt_layout *layout) {
    return layout->mesh.stages * layout->chunks;
}

/* From a stage to its place among the parts of one chunk, and back. */
static int place_in_chunk(const pt_layout *layout, int stage, int chunk) {
    return pt_schedules[layout->schedule].is_v_shaped && chunk == 1 ? layout->mesh.stages - 1 - stage : stage;
}

int pt_layout_part(const pt_layout *layout, int stage, int chunk) {
    return chunk * layout->mesh.stages + place_in_chunk(layout, stage, chunk);
}

int pt_layout_stage_of_part(const pt_layout *layout, int part) {
    return place_in_chunk(layout, part % layout->mesh.stages, part / layout->mesh.stages);
}

int pt_layout_output_stage(const pt_layout *layout) {
    return pt_layout_stage_of_part(layout, pt_layout_part_count(layout) - 1);
}

static pt_range nodes_of_part(const pt_layout *layout, int part) {
    return (pt_range){layout->cuts[part], layout->cuts[part + 1] - layout->cuts[part]};
}

int pt_layout_stage_of(const pt_layout *layout, int node) {
    int part = 0;
    while (node >= layout->cuts[part + 1])
        part++;
    return pt_layout_stage_of_part(layout, part);
}

pt_portion pt_layout_portion(const pt_layout *layout, int stage, int replica) {
    bool is_sharded = layout->sharding != PT_SHARD_NONE;
    pt_portion portion = {.chunk_count = layout->chunks,
                          .bucket_bytes = layout->bucket_bytes,
                          .sharding = layout->sharding,
                          .shard = is_sharded ? replica : 0,
                          .shard_count = is_sharded ? layout->mesh.replicas : 1,
                          .offloads = layout->offloads};
    for (int chunk = 0; chunk < layout->chunks; chunk++)
        portion.chunks[chunk] = nodes_of_part(layout, pt_layout_part(layout, stage, chunk));
    return portion;
}

pt_portion pt_layout_portion_of(const pt_layout *layout, int rank) {
    return pt_layout_portion(layout, pt_mesh_stage(layout->mesh, rank), pt_mesh_replica(layout->mesh, rank));
}

bool pt_layout_has_primary(const pt_layout *layout) {
    return layout->loss == PT_PRIMARY_LOSS && layout->mesh.replicas > 1;
}
