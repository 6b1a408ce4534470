#include "parallel/checkpoint/tensor_stream.h"

#include "models/state_dict.h"
#include "parallel/comm/host_copy.h"
#include "runtime/io/formats/array.h"

#include <string.h>

pt_status pt_tensor_stream_open(pt_tensor_stream *stream, pt_executor *executor) {
    const pt_graph *graph = executor->spec.graph;
    int64_t total = 0, largest_reordered = 0;
    for (int node = 0; node < graph->node_count; node++)
        for (int i = 0; i < graph->nodes[node].parameter_count; i++) {
            const pt_parameter *parameter = &graph->nodes[node].parameters[i];
            int64_t count = pt_parameter_whole_count(parameter);
            total += count;
            if (executor->replica == 0 && executor->slice == 0 && pt_parameter_is_reordered(parameter) &&
                (executor->stage_index == 0 || pt_portion_holds(&executor->stage.flat.portion, node)))
                largest_reordered = pt_max(largest_reordered, count);
        }
    /* Small beside the model, so that a file is rarely the peak. */
    *stream = (pt_tensor_stream){
        executor, .capacity = pt_min(pt_round_up(pt_max(total / 128, 1), PT_KIB), 256 * PT_KIB)};
    PT_TRY(pt_host_buffer_take(&stream->buffers[0], executor->device,
                               2 * stream->capacity * (int64_t)sizeof(float), "a file's chunk"));
    if (largest_reordered > 0)
        PT_TRY(pt_host_buffer_take(&stream->buffers[1], executor->device,
                                   largest_reordered * (int64_t)sizeof(float), "a tensor in a file's order"));
    stream->chunk = stream->buffers[0].data;
    stream->piece = stream->chunk + stream->capacity;
    stream->whole = stream->buffers[1].data;
    return PT_OK;
}

void pt_tensor_stream_close(pt_tensor_stream *stream) {
    pt_atomic_file_close(&stream->atomic);
    for (int i = 0; stream->executor && i < PT_LENGTH(stream->buffers); i++)
        pt_host_buffer_release(&stream->buffers[i], stream->executor->device);
    *stream = (pt_tensor_stream){0};
}

pt_status pt_tensor_stream_copy(const pt_tensor_stream *stream, pt_direction direction, float *values,
                                int64_t count) {
    return pt_copy_pinned(stream->executor->world, stream->executor->device, direction, values, stream->piece,
                          count * (int64_t)sizeof(float));
}

/* Elements that lie together on one worker. */
typedef struct {
    pt_streamed_tensor tensor;
    const pt_parameter *parameter;
    int slice, owner, bucket;
    pt_range own;              /* of the slice's */
    int64_t within;            /* the first one's place in the bucket */
    const pt_executor *holder; /* on the owner */
} piece;

static pt_status move_floats(const pt_tensor_stream *stream, pt_direction direction, float *values,
                             int64_t count, bool are_on_host) {
    if (!are_on_host)
        return pt_tensor_stream_copy(stream, direction, values, count);
    memcpy(direction == PT_TO_DEVICE ? values : stream->piece,
           direction == PT_TO_DEVICE ? stream->piece : values, (size_t)count * sizeof(float));
    return PT_OK;
}

static pt_status move_piece(const pt_tensor_stream *stream, pt_direction direction, const piece *piece) {
    bool is_offloaded;
    float *values = pt_optimizer_find(&piece->holder->optimizer, piece->tensor.node, piece->tensor.parameter,
                                      piece->tensor.kind, piece->within, &is_offloaded);
    return move_floats(stream, direction, values, piece->own.count, is_offloaded);
}

/* Into every array that has the bucket. The one that needs another type comes last. */
static pt_status store_weights(const pt_tensor_stream *stream, const piece *piece) {
    const pt_executor *executor = piece->holder;
    for (pt_weight_array array = 0; array < PT_WEIGHT_ARRAYS; array++) {
        if (executor->stage.flat.buckets[piece->bucket].arrays[array].count == 0)
            continue;
        pt_tensor target = pt_stage_elements(&executor->stage, piece->bucket, array,
                                             (pt_range){piece->within, piece->own.count});
        if (array == PT_NF4_BLOCKS)
            pt_nf4_quantise(stream->piece, piece->own.count, stream->piece);
        else
            pt_floats_narrow(target.type, piece->own.count, stream->piece);
        PT_TRY(array == PT_HOST_FLOATS
                   ? move_floats(stream, PT_TO_DEVICE, target.data, piece->own.count, true)
                   : pt_copy_pinned(executor->world, executor->device, PT_TO_DEVICE, target.data,
                                    stream->piece, pt_tensor_bytes(&target)));
    }
    return PT_OK;
}

/* On the hub, between the piece and its places in the chunk, which starts with the whole tensor's element
 * `first`. */
static void arrange(const pt_tensor_stream *stream, const piece *piece, int64_t first, bool to_chunk) {
    for (int64_t done = 0; done < piece->own.count;) {
        pt_range run = pt_parameter_run(piece->parameter, piece->slice, piece->own.first + done);
        float *places[] = {stream->piece + done, stream->chunk + (run.first - first)};
        run.count = pt_min(run.count, piece->own.count - done);
        memcpy(places[to_chunk], places[!to_chunk], (size_t)run.count * sizeof(float));
        done += run.count;
    }
}

static pt_status pass(const pt_tensor_stream *stream, int from, int to, int64_t count) {
    pt_world *world = stream->executor->world;
    int64_t bytes = count * (int64_t)sizeof(float);
    pt_request request = {0};
    if (from == to || (world->rank != from && world->rank != to))
        return PT_OK;
    PT_TRY(world->rank == from
               ? pt_world_send(world, PT_CHANNEL_FILES, to, stream->piece, bytes, &request)
               : pt_world_receive(world, PT_CHANNEL_FILES, from, stream->piece, bytes, &request));
    return pt_world_finish(world, &request, "weights on their way to or from a file");
}

static pt_status deal_piece(const pt_tensor_stream *stream, const piece *piece, int64_t first, int hub) {
    int rank = stream->executor->world->rank;
    if (rank == hub)
        arrange(stream, piece, first, false);
    PT_TRY(pass(stream, hub, piece->owner, piece->own.count));
    if (rank != piece->owner)
        return PT_OK;
    return piece->tensor.kind == PT_WEIGHT_VALUES ? store_weights(stream, piece)
                                                  : move_piece(stream, PT_TO_DEVICE, piece);
}

static pt_status collect_piece(const pt_tensor_stream *stream, const piece *piece, int64_t first, int hub) {
    int rank = stream->executor->world->rank;
    if (rank == piece->owner)
        PT_TRY(move_piece(stream, PT_TO_HOST, piece));
    PT_TRY(pass(stream, piece->owner, hub, piece->own.count));
    if (rank == hub)
        arrange(stream, piece, first, true);
    return PT_OK;
}

/* What a slice has of a chunk lies together in it, and divides where the shards do. */
static pt_status move_pieces(const pt_tensor_stream *stream, pt_streamed_tensor tensor, pt_range elements,
                             int hub, bool deals) {
    const pt_executor_spec *spec = &stream->executor->spec;
    int stage = pt_layout_stage_of(spec->layout, tensor.node),
        own_slices = pt_layout_own_slices(spec->layout);
    const pt_flat_params *flat = &spec->programs->inference.stages[stage].flat;
    const pt_node_place *place = &flat->places[tensor.node];
    piece piece = {tensor, &spec->graph->nodes[tensor.node].parameters[tensor.parameter],
                   .bucket = place->buckets[tensor.parameter]};
    int64_t shard = pt_flat_params_shard(flat, piece.bucket).count;
    for (int slices = deals || piece.parameter->slicing.kind != PT_UNSLICED ? spec->layout->slices : 1;
         piece.slice < slices; piece.slice++) {
        piece.holder = piece.slice % own_slices == 0 ? stream->executor : piece.holder->next_slice;
        int64_t end =
            pt_parameter_count_before(piece.parameter, piece.slice, elements.first + elements.count);
        for (piece.own.first = pt_parameter_count_before(piece.parameter, piece.slice, elements.first);
             piece.own.first < end; piece.own.first += piece.own.count) {
            piece.within = place->offsets[tensor.parameter] + piece.own.first;
            piece.own.count = pt_min(end - piece.own.first, shard - piece.within % shard);
            piece.owner = pt_mesh_rank(spec->layout->mesh, stage, (int)(piece.within / shard),
                                       piece.slice / own_slices);
            PT_TRY((deals ? deal_piece : collect_piece)(stream, &piece, elements.first, hub));
        }
    }
    return PT_OK;
}

pt_status pt_tensor_stream_deal(const pt_tensor_stream *stream, pt_streamed_tensor tensor, pt_range elements,
                                int hub) {
    return move_pieces(stream, tensor, elements, hub, true);
}

pt_status pt_tensor_stream_collect(const pt_tensor_stream *stream, pt_streamed_tensor tensor,
                                   pt_range elements) {
    return move_pieces(stream, tensor, elements, 0, false);
}

static pt_status swap_piece(const pt_tensor_stream *stream, const piece *piece, float *average) {
    const pt_stage *stage = &piece->holder->stage;
    bool is_offloaded = stage->flat.portion.offloads;
    int64_t count = piece->own.count;
    float *masters = pt_stage_elements(stage, piece->bucket, is_offloaded ? PT_HOST_FLOATS : PT_FLOATS,
                                       (pt_range){piece->within, 0})
                         .data;
    PT_TRY(move_floats(stream, PT_TO_HOST, average, count, is_offloaded));
    memcpy(stream->chunk, stream->piece, (size_t)count * sizeof(float));
    PT_TRY(move_floats(stream, PT_TO_HOST, masters, count, is_offloaded));
    PT_TRY(move_floats(stream, PT_TO_DEVICE, average, count, is_offloaded));
    memcpy(stream->piece, stream->chunk, (size_t)count * sizeof(float));
    return store_weights(stream, piece);
}

pt_status pt_tensor_stream_swap_average(const pt_tensor_stream *stream) {
    PT_FOR_EACH_SLICE (own, stream->executor) {
        float *average = own->optimizer.average.data;
        for (int bucket = 0; bucket < own->stage.flat.trained_count; bucket++) {
            pt_range shard = pt_flat_params_shard(&own->stage.flat, bucket);
            PT_FOR_EACH_CHUNK (elements, stream, shard.count)
                PT_TRY(swap_piece(stream,
                                  &(piece){.bucket = bucket,
                                           .own = elements,
                                           .within = shard.first + elements.first,
                                           .holder = own},
                                  average + elements.first));
            average += shard.count;
        }
    }
    return PT_OK;
}

static pt_status begin_file(pt_atomic_file *atomic, const char *path, const pt_named_array *tensors,
                            int count, const char *metadata) {
    PT_TRY(pt_atomic_file_open(atomic, path));
    return pt_safetensors_write_header(atomic->stream, tensors, count, metadata);
}

pt_status pt_tensor_stream_begin_file(pt_tensor_stream *stream, const char *path,
                                      const pt_named_array *tensors, int count, const char *metadata) {
    pt_world *world = stream->executor->world;
    return pt_world_agree(
        world, world->rank == 0 ? begin_file(&stream->atomic, path, tensors, count, metadata) : PT_OK);
}

void pt_tensor_stream_write(pt_tensor_stream *stream, const char *name, int64_t count) {
    if (stream->executor->world->rank != 0)
        return;
    if (pt_floats_find_unsound(stream->chunk, count) >= 0 && !stream->unsound)
        stream->unsound = name;
    fwrite(stream->chunk, sizeof(float), (size_t)count, stream->atomic.stream);
}

pt_status pt_fail_to_save_infinite(const char *name) {
    return PT_FAIL("an update has made %s infinite, so it isn't saved; lower train.lr", name);
}

pt_status pt_tensor_stream_end_file(pt_tensor_stream *stream, pt_digest *digest) {
    pt_world *world = stream->executor->world;
    pt_status status = PT_OK;
    if (stream->unsound)
        status = pt_fail_to_save_infinite(stream->unsound);
    else if (world->rank == 0)
        status = pt_atomic_file_commit(&stream->atomic);
    *digest = stream->atomic.digest;
    pt_atomic_file_close(&stream->atomic);
    return pt_world_agree(world, status);
}
