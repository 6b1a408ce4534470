#include "parallel/checkpoint/weights_file.h"

#include "runtime/io/formats/weights_source.h"

#include <math.h>
#include <string.h>

pt_status pt_weights_read_finite(const pt_array *array, const char *name, pt_range elements, float *values) {
    pt_array_read(array, elements, values);
    for (int64_t i = 0; i < elements.count; i++)
        if (!isfinite(values[i]))
            return PT_REFUSE("its %s holds %g at element %s", name, values[i],
                             pt_text_number(elements.first + i).text);
    return PT_OK;
}

static pt_status load_parameter(const pt_tensor_stream *stream, const pt_safetensors *file,
                                const pt_parameter *parameter, float *weights) {
    const pt_array *array = pt_graph_find_in_file(stream->executor->spec.graph, file, parameter->name);
    int64_t count = pt_shape_count(array->shape);
    bool is_reordered = pt_parameter_is_reordered(parameter);
    if (is_reordered)
        PT_TRY(pt_weights_read_finite(array, parameter->name, (pt_range){0, count}, stream->whole));
    PT_FOR_EACH_CHUNK (elements, stream, count) {
        if (is_reordered)
            pt_parameter_reorder(parameter, false, stream->whole, elements, stream->chunk);
        else
            PT_TRY(pt_weights_read_finite(array, parameter->name, elements, stream->chunk));
        PT_TRY(pt_tensor_stream_copy(stream, PT_TO_DEVICE, weights + elements.first, elements.count));
    }
    return PT_OK;
}

static pt_status load_stage(const pt_tensor_stream *stream, pt_weights_source *source, const char *path,
                            const pt_skipping *skipping) {
    const pt_stage *stage = &stream->executor->stage;
    PT_TRY(pt_weights_source_open(source, path));
    PT_TRY_AT(pt_graph_check_file(stage->graph, &source->all, skipping), "%s", path);
    for (int node = 0; node < stage->graph->node_count; node++)
        for (int i = 0;
             i < stage->graph->nodes[node].parameter_count && pt_portion_holds(&stage->flat.portion, node);
             i++) {
            const pt_parameter *parameter = &stage->graph->nodes[node].parameters[i];
            if (!pt_words_match(&skipping->in_model, parameter->name))
                PT_TRY_AT(load_parameter(stream, &source->all, parameter, pt_stage_weight(stage, node, i)),
                          "%s", path);
        }
    return PT_OK;
}

pt_status pt_weights_replicate(pt_executor *executor) {
    PT_TRY(pt_replicate(executor->spec.communicator, &executor->stage.weights));
    return pt_stage_cast_weights(&executor->stage, (pt_range){0, executor->stage.flat.count});
}

pt_status pt_weights_load(pt_executor *executor, const char *path, const pt_skipping *skipping) {
    pt_tensor_stream stream;
    pt_weights_source source = {0};
    pt_status status = pt_tensor_stream_open(&stream, executor);
    if (status == PT_OK && executor->replica == 0)
        status = load_stage(&stream, &source, path, skipping);
    pt_weights_source_close(&source);
    pt_tensor_stream_close(&stream);
    pt_allocator_empty_cache(executor->device);
    PT_TRY(pt_world_agree(executor->world, status));
    return pt_weights_replicate(executor);
}

static pt_status begin_file(pt_tensor_stream *stream, const char *path) {
    const pt_graph *graph = stream->executor->spec.graph;
    pt_named_array *listed;
    PT_NEW(listed, graph->node_count * PT_MAX_LAYER_PARAMETERS);
    int count = 0;
    for (int node = 0; node < graph->node_count; node++)
        for (int i = pt_graph_borrows_weight(graph, node); i < graph->nodes[node].parameter_count; i++) {
            const pt_parameter *parameter = &graph->nodes[node].parameters[i];
            listed[count++] = (pt_named_array){parameter->name,
                                               {.type = PT_F32, .shape = pt_parameter_file_shape(parameter)}};
        }
    pt_status status =
        pt_tensor_stream_begin_file(stream, path, listed, count, stream->executor->spec.metadata);
    free(listed);
    return status;
}

/* Fills the chunk with some elements in the file's order. They are asked for from the first to the last. */
static pt_status fetch_chunk(const pt_tensor_stream *stream, const pt_parameter *parameter, float *weights,
                             pt_range elements) {
    if (!pt_parameter_is_reordered(parameter))
        return pt_tensor_stream_copy(stream, PT_TO_HOST, weights + elements.first, elements.count);
    if (elements.first == 0)
        PT_FOR_EACH_CHUNK (part, stream, pt_shape_count(parameter->shape)) {
            PT_TRY(pt_tensor_stream_copy(stream, PT_TO_HOST, weights + part.first, part.count));
            memcpy(stream->whole + part.first, stream->chunk, (size_t)part.count * sizeof(float));
        }
    pt_parameter_reorder(parameter, true, stream->whole, elements, stream->chunk);
    return PT_OK;
}

static int owner_of(const pt_layout *layout, int node) {
    return pt_mesh_rank(layout->mesh, pt_layout_stage_of(layout, node), 0);
}

pt_status pt_weights_write(pt_tensor_stream *stream, const char *path, pt_digest *digest) {
    const pt_executor *executor = stream->executor;
    const pt_graph *graph = executor->spec.graph;
    PT_TRY(begin_file(stream, path));
    for (int node = 0; node < graph->node_count; node++)
        for (int i = pt_graph_borrows_weight(graph, node); i < graph->nodes[node].parameter_count; i++) {
            const pt_parameter *parameter = &graph->nodes[node].parameters[i];
            int owner = owner_of(executor->spec.layout, node);
            PT_FOR_EACH_CHUNK (elements, stream, pt_shape_count(parameter->shape)) {
                if (executor->world->rank == owner)
                    PT_TRY(
                        fetch_chunk(stream, parameter, pt_stage_weight(&executor->stage, node, i), elements));
                PT_TRY(pt_tensor_stream_write(stream, owner, parameter->name, elements.count));
            }
        }
    return pt_tensor_stream_end_file(stream, digest);
}

pt_status pt_weights_save(pt_executor *executor, const char *path, pt_digest *digest) {
    pt_tensor_stream stream;
    pt_status status = pt_world_agree(executor->world, pt_tensor_stream_open(&stream, executor));
    if (status == PT_OK)
        status = pt_weights_write(&stream, path, digest);
    pt_tensor_stream_close(&stream);
    return status;
}

/* The reverse of fetch_chunk. */
static pt_status stow_chunk(const pt_tensor_stream *stream, const pt_parameter *parameter, float *weights,
                            pt_range elements) {
    int64_t total = pt_shape_count(parameter->shape);
    if (!pt_parameter_is_reordered(parameter))
        return pt_tensor_stream_copy(stream, PT_TO_DEVICE, weights + elements.first, elements.count);
    memcpy(stream->whole + elements.first, stream->chunk, (size_t)elements.count * sizeof(float));
    if (elements.first + elements.count == total)
        PT_FOR_EACH_CHUNK (part, stream, total) {
            pt_parameter_reorder(parameter, false, stream->whole, part, stream->chunk);
            PT_TRY(pt_tensor_stream_copy(stream, PT_TO_DEVICE, weights + part.first, part.count));
        }
    return PT_OK;
}

pt_status pt_weights_deal(const pt_tensor_stream *stream, const pt_safetensors *file) {
    pt_executor *executor = stream->executor;
    const pt_graph *graph = executor->spec.graph;
    int rank = executor->world->rank;
    for (int node = 0; node < graph->node_count; node++)
        for (int i = 0; i < graph->nodes[node].parameter_count; i++) {
            const pt_parameter *parameter = &graph->nodes[node].parameters[i];
            const pt_array *array = rank == 0 ? pt_graph_find_in_file(graph, file, parameter->name) : NULL;
            int owner = owner_of(executor->spec.layout, node);
            PT_FOR_EACH_CHUNK (elements, stream, pt_shape_count(parameter->shape)) {
                if (array)
                    pt_array_read(array, elements, stream->chunk);
                PT_TRY(pt_tensor_stream_pass(stream, 0, owner, elements.count));
                if (rank == owner)
                    PT_TRY(
                        stow_chunk(stream, parameter, pt_stage_weight(&executor->stage, node, i), elements));
            }
        }
    return pt_weights_replicate(executor);
}
