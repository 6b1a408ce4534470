#include "parallel/checkpoint/weights_file.h"

#include "runtime/io/formats/weights_source.h"

#include <math.h>
#include <string.h>

pt_status pt_weights_read_finite(const pt_array *array, const char *name, pt_range elements, float *values) {
    pt_array_read(array, elements, values);
    int64_t place = pt_floats_find_unsound(values, elements.count);
    return place < 0 ? PT_OK
                     : PT_REFUSE("its %s holds %g at element %s", name, values[place],
                                 pt_text_number(elements.first + place).text);
}

static pt_status load_parameter(const pt_tensor_stream *stream, const pt_array *array,
                                const pt_parameter *parameter, pt_tensor weights) {
    int64_t count = pt_shape_count(array->shape);
    bool is_reordered = pt_parameter_is_reordered(parameter);
    if (is_reordered)
        PT_TRY(pt_weights_read_finite(array, parameter->name, (pt_range){0, count}, stream->whole));
    PT_FOR_EACH_CHUNK (elements, stream, count) {
        if (is_reordered)
            pt_parameter_reorder(parameter, false, stream->whole, elements, stream->chunk);
        else
            PT_TRY(pt_weights_read_finite(array, parameter->name, elements, stream->chunk));
        PT_TRY(pt_tensor_stream_store(stream, &weights, elements));
    }
    return PT_OK;
}

enum { MODEL, ADAPTER, SOURCES };

typedef struct {
    pt_tensor_stream stream;
    const char *paths[SOURCES];
    pt_weights_source sources[SOURCES];
    pt_skipping skipping;
    uint64_t base_hash; /* this stage's part of it */
} loading;

static pt_status load_or_draw(loading *loading, int node, int index) {
    const pt_stage *stage = &loading->stream.executor->stage;
    const pt_parameter *parameter = &stage->graph->nodes[node].parameters[index];
    for (int which = MODEL; which < SOURCES; which++) {
        const pt_safetensors *file = &loading->sources[which].all;
        if (!loading->paths[which] || !pt_file_supplies(file, &loading->skipping, parameter))
            continue;
        const pt_array *array = pt_graph_find_in_file(stage->graph, file, parameter->name);
        loading->base_hash += pt_graph_hash_in_file(stage->graph, file, node, index);
        PT_TRY_AT(load_parameter(&loading->stream, array, parameter, pt_stage_parameter(stage, node, index)),
                  "%s", loading->paths[which]);
        pt_weights_source_evict(&loading->sources[which], array);
        return PT_OK;
    }
    return pt_stage_draw_parameter(stage, node, index);
}

static pt_status load_stage(loading *loading) {
    const pt_stage *stage = &loading->stream.executor->stage;
    const pt_graph *graph = stage->graph;
    for (int which = MODEL; which < SOURCES; which++) {
        if (!loading->paths[which])
            continue;
        PT_TRY(pt_weights_source_open(&loading->sources[which], loading->paths[which]));
        PT_TRY_AT(pt_graph_check_file(graph, &loading->sources[which].all, &loading->skipping), "%s",
                  loading->paths[which]);
    }
    for (int node = 0; node < graph->node_count; node++) {
        bool shares = pt_graph_borrows_weight(graph, node) &&
                      pt_portion_find_tie(&stage->flat.portion, graph, graph->nodes[node].tie) != node;
        for (int i = shares;
             i < graph->nodes[node].parameter_count && pt_portion_holds(&stage->flat.portion, node); i++)
            PT_TRY(load_or_draw(loading, node, i));
    }
    return PT_OK;
}

pt_status pt_weights_replicate(pt_executor *executor) {
    PT_TRY(pt_replicate(executor->spec.communicator, &executor->stage.weights));
    return pt_stage_cast_weights(&executor->stage, (pt_range){0, executor->stage.flat.count});
}

static pt_status sum_hashes(pt_world *world, uint64_t own, uint64_t *sum) {
    uint64_t *all;
    PT_NEW(all, world->size);
    pt_status status = pt_world_all_gather(world, &own, sizeof own, all);
    *sum = 0;
    for (int rank = 0; rank < world->size; rank++)
        *sum += all[rank];
    free(all);
    return status;
}

pt_status pt_weights_load(pt_executor *executor, const pt_initial_weights *initial, uint64_t *base_hash) {
    loading loading = {.paths = {initial->model, initial->adapter}, .skipping = initial->skipping};
    pt_status status = pt_tensor_stream_open(&loading.stream, executor);
    if (status == PT_OK && executor->replica == 0)
        status = load_stage(&loading);
    for (int which = MODEL; which < SOURCES; which++)
        pt_weights_source_close(&loading.sources[which]);
    pt_tensor_stream_close(&loading.stream);
    pt_allocator_empty_cache(executor->device);
    PT_TRY(pt_world_agree(executor->world, status));
    PT_TRY(sum_hashes(executor->world, loading.base_hash, base_hash));
    if (executor->stage.frozen_operands.data)
        PT_TRY(pt_replicate(executor->spec.communicator, &executor->stage.frozen_operands));
    return pt_weights_replicate(executor);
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

static pt_status write_tensors(pt_tensor_stream *stream, const char *path, pt_saved_tensors *tensors) {
    const pt_executor *executor = stream->executor;
    PT_TRY(pt_saved_tensors_list(executor->spec.graph, tensors));
    PT_TRY(pt_tensor_stream_begin_file(stream, path, tensors->headers, tensors->names.count,
                                       executor->spec.metadata));
    for (const pt_saved_tensor *tensor = tensors->items; tensor < tensors->items + tensors->names.count;
         tensor++) {
        int owner = owner_of(executor->spec.layout, tensor->node);
        PT_FOR_EACH_CHUNK (elements, stream, pt_shape_count(tensor->parameter->shape)) {
            if (executor->world->rank == owner)
                PT_TRY(fetch_chunk(stream, tensor->parameter,
                                   pt_stage_weight(&executor->stage, tensor->node, tensor->index), elements));
            PT_TRY(pt_tensor_stream_write(stream, owner, tensor->parameter->name, elements.count));
        }
    }
    return PT_OK;
}

pt_status pt_weights_write(pt_tensor_stream *stream, const char *path, pt_digest *digest) {
    pt_saved_tensors tensors = {0};
    pt_status status = write_tensors(stream, path, &tensors);
    pt_saved_tensors_destroy(&tensors);
    return status == PT_OK ? pt_tensor_stream_end_file(stream, digest) : status;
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
            if (parameter->is_of_base)
                continue;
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
