#include "parallel/checkpoint/tensor_stream.h"

#include "models/state_dict.h"
#include "parallel/comm/host_copy.h"
#include "runtime/io/formats/array.h"

#include <math.h>

pt_status pt_tensor_stream_open(pt_tensor_stream *stream, pt_executor *executor) {
    const pt_graph *graph = executor->spec.graph;
    int64_t total = 0, largest_reordered = 0;
    for (int node = 0; node < graph->node_count; node++)
        for (int i = 0; i < graph->nodes[node].parameter_count; i++) {
            const pt_parameter *parameter = &graph->nodes[node].parameters[i];
            int64_t count = pt_shape_count(parameter->shape);
            total += count;
            if (executor->replica == 0 && pt_parameter_is_reordered(parameter) &&
                pt_portion_holds(&executor->stage.flat.portion, node))
                largest_reordered = pt_max(largest_reordered, count);
        }
    /* Small beside the model, so that a file is rarely the peak. */
    *stream = (pt_tensor_stream){executor, .capacity = pt_min(pt_max(total / 64, PT_KIB), 256 * PT_KIB)};
    PT_TRY(pt_host_buffer_take(&stream->buffers[0], executor->device,
                               stream->capacity * (int64_t)sizeof(float), "a file's chunk"));
    if (largest_reordered > 0)
        PT_TRY(pt_host_buffer_take(&stream->buffers[1], executor->device,
                                   largest_reordered * (int64_t)sizeof(float), "a tensor in a file's order"));
    stream->chunk = stream->buffers[0].data;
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
    return pt_copy_pinned(stream->executor->world, stream->executor->device, direction, values, stream->chunk,
                          count * (int64_t)sizeof(float));
}

pt_status pt_tensor_stream_store(const pt_tensor_stream *stream, const pt_tensor *tensor, pt_range elements) {
    pt_floats_narrow(tensor->type, elements.count, stream->chunk);
    return pt_copy_pinned(stream->executor->world, stream->executor->device, PT_TO_DEVICE,
                          pt_element(tensor->type, tensor->data, elements.first), stream->chunk,
                          elements.count * pt_type_size(tensor->type));
}

pt_status pt_tensor_stream_pass(const pt_tensor_stream *stream, int from, int to, int64_t count) {
    pt_world *world = stream->executor->world;
    int64_t bytes = count * (int64_t)sizeof(float);
    pt_request request = {0};
    if (from != to && world->rank == from)
        PT_TRY(pt_world_send(world, PT_CHANNEL_FILES, to, stream->chunk, bytes, &request));
    else if (from != to && world->rank == to)
        PT_TRY(pt_world_receive(world, PT_CHANNEL_FILES, from, stream->chunk, bytes, &request));
    return pt_world_finish(world, &request, "weights on their way to or from a file");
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

pt_status pt_tensor_stream_write(pt_tensor_stream *stream, int owner, const char *name, int64_t count) {
    PT_TRY(pt_tensor_stream_pass(stream, owner, 0, count));
    if (stream->executor->world->rank != 0)
        return PT_OK;
    if (pt_floats_find_unsound(stream->chunk, count) >= 0 && !stream->unsound)
        stream->unsound = name;
    fwrite(stream->chunk, sizeof(float), (size_t)count, stream->atomic.stream);
    return PT_OK;
}

pt_status pt_tensor_stream_end_file(pt_tensor_stream *stream, pt_digest *digest) {
    pt_world *world = stream->executor->world;
    pt_status status = PT_OK;
    if (stream->unsound)
        status =
            PT_FAIL("an update has made %s infinite, so it isn't saved; lower train.lr", stream->unsound);
    else if (world->rank == 0)
        status = pt_atomic_file_commit(&stream->atomic);
    *digest = stream->atomic.digest;
    pt_atomic_file_close(&stream->atomic);
    return pt_world_agree(world, status);
}
