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

static const pt_parameter *parameter_of(const pt_tensor_stream *stream, pt_streamed_tensor tensor) {
    return &stream->executor->spec.graph->nodes[tensor.node].parameters[tensor.parameter];
}

/* Fills the chunk with some elements in memory's order. They are asked for from the first to the last. */
static pt_status read_chunk(const pt_tensor_stream *stream, const pt_array *array,
                            const pt_parameter *parameter, pt_range elements) {
    if (!pt_parameter_is_reordered(parameter))
        return pt_weights_read_finite(array, parameter->name, elements, stream->chunk);
    if (elements.first == 0)
        PT_TRY(pt_weights_read_finite(array, parameter->name, (pt_range){0, pt_shape_count(array->shape)},
                                      stream->whole));
    pt_parameter_reorder(parameter, false, stream->whole, elements, stream->chunk);
    return PT_OK;
}

/* Only the hub has the array. After a fault there it goes on without reading, since the others are waiting
 * for their pieces. */
static pt_status deal_parameter(const pt_tensor_stream *stream, pt_streamed_tensor tensor,
                                const pt_array *array, int hub, const char *path, pt_fault *fault) {
    const pt_parameter *parameter = parameter_of(stream, tensor);
    PT_FOR_EACH_CHUNK (elements, stream, pt_parameter_whole_count(parameter)) {
        if (array && fault->status == PT_OK)
            pt_fault_note(fault, PT_AT(read_chunk(stream, array, parameter, elements), "%s", path));
        PT_TRY(pt_tensor_stream_deal(stream, tensor, elements, hub));
    }
    return PT_OK;
}

/* To the other replicas, from those that were dealt a bucket's shards, or from the first. */
static pt_status spread(pt_executor *executor, int bucket, pt_weight_array array, bool from_first) {
    const pt_flat_params *flat = &executor->stage.flat;
    if (!pt_flat_params_has_whole(flat, bucket, array))
        return PT_OK;
    pt_tensor whole =
        pt_stage_elements(&executor->stage, bucket, array, (pt_range){0, flat->buckets[bucket].count});
    pt_transfer gather = pt_transfer_of(PT_TRANSFER_ALL_GATHER, 0, &whole);
    return from_first
               ? pt_replicate(executor->spec.communicator, PT_MESH_DATA, &whole)
               : pt_communicator_run(executor->spec.communicator, &gather, 1, "the other replicas' weights");
}

static pt_status spread_slice(pt_executor *executor) {
    const pt_flat_params *flat = &executor->stage.flat;
    for (int bucket = 0; bucket < flat->bucket_count; bucket++) {
        PT_TRY(spread(executor, bucket, flat->buckets[bucket].source, flat->portion.shard_count == 1));
        if (flat->buckets[bucket].source == PT_FLOATS)
            PT_TRY(pt_stage_cast_weights(&executor->stage, bucket));
        else
            PT_TRY(spread(executor, bucket, PT_FLOATS, true));
    }
    return PT_OK;
}

static pt_status spread_dealt(pt_executor *executor) {
    PT_FOR_EACH_SLICE (own, executor)
        PT_TRY(spread_slice(own));
    return PT_OK;
}

pt_range pt_weights_shared_along(const pt_flat_params *flat, int bucket, pt_mesh_dim dim) {
    return dim == PT_MESH_TENSOR ? pt_flat_params_replicated(flat, bucket)
                                 : (pt_range){0, flat->buckets[bucket].count};
}

pt_status pt_weights_replicate(pt_executor *executor, pt_mesh_dim dim) {
    const pt_flat_params *flat = &executor->stage.flat;
    for (int bucket = 0; bucket < flat->bucket_count; bucket++) {
        pt_range shared = pt_weights_shared_along(flat, bucket, dim);
        if (shared.count > 0 && pt_flat_params_has_whole(flat, bucket, PT_FLOATS)) {
            pt_tensor copy = pt_stage_elements(&executor->stage, bucket, PT_FLOATS, shared);
            PT_TRY(pt_replicate(executor->spec.communicator, dim, &copy));
        }
        PT_TRY(pt_stage_cast_weights(&executor->stage, bucket));
    }
    return PT_OK;
}

enum { MODEL, ADAPTER, SOURCES };

typedef struct {
    pt_tensor_stream stream;
    int hub;
    const char *paths[SOURCES];
    pt_weights_source sources[SOURCES]; /* on the hub */
    pt_skipping skipping;
    uint8_t (*suppliers)[PT_MAX_LAYER_PARAMETERS]; /* by node: a source, or SOURCES for what is drawn */
    uint64_t base_hash;                            /* this stage's part of it */
    pt_fault fault;
} loading;

static pt_status open_sources(loading *loading, pt_executor *executor) {
    const pt_graph *graph = executor->spec.graph;
    PT_TRY(pt_tensor_stream_open(&loading->stream, executor));
    PT_NEW(loading->suppliers, graph->node_count);
    memset(loading->suppliers, SOURCES, (size_t)graph->node_count * sizeof *loading->suppliers);
    for (int which = MODEL; which < SOURCES && executor->world->rank == loading->hub; which++) {
        const pt_safetensors *file = &loading->sources[which].all;
        if (!loading->paths[which])
            continue;
        PT_TRY(pt_weights_source_open(&loading->sources[which], loading->paths[which]));
        PT_TRY_AT(pt_graph_check_file(graph, file, &loading->skipping), "%s", loading->paths[which]);
        for (int node = 0; node < graph->node_count; node++)
            for (int i = 0; i < graph->nodes[node].parameter_count; i++)
                if (loading->suppliers[node][i] == SOURCES &&
                    pt_file_supplies(file, &loading->skipping, &graph->nodes[node].parameters[i]))
                    loading->suppliers[node][i] = (uint8_t)which;
    }
    return PT_OK;
}

static pt_status load_or_draw(loading *loading, pt_streamed_tensor tensor) {
    pt_executor *executor = loading->stream.executor;
    int which = loading->suppliers[tensor.node][tensor.parameter];
    if (which == SOURCES) {
        PT_FOR_EACH_SLICE (own, executor)
            PT_TRY(pt_stage_draw_parameter(&own->stage, tensor.node, tensor.parameter));
        return PT_OK;
    }
    if (executor->world->rank != loading->hub)
        return deal_parameter(&loading->stream, tensor, NULL, loading->hub, NULL, NULL);
    const pt_safetensors *file = &loading->sources[which].all;
    const pt_array *array =
        pt_graph_find_in_file(executor->spec.graph, file, parameter_of(&loading->stream, tensor)->name);
    loading->base_hash += pt_graph_hash_in_file(executor->spec.graph, file, tensor.node, tensor.parameter);
    PT_TRY(deal_parameter(&loading->stream, tensor, array, loading->hub, loading->paths[which],
                          &loading->fault));
    pt_weights_source_evict(&loading->sources[which], array);
    return PT_OK;
}

/* Each stage reads its own copy of a tied weight, and only equal copies stay equal. */
static pt_status compare_ties(const loading *loading, const pt_executor *executor, uint64_t *all) {
    const pt_graph *graph = executor->spec.graph;
    pt_world *world = executor->world;
    for (int node = 0; node < graph->node_count; node++) {
        int which = loading->suppliers[node][PT_WEIGHT];
        const char *name = graph->nodes[node].parameters[PT_WEIGHT].name;
        if (graph->nodes[node].tie != node || which == SOURCES)
            continue;
        const pt_array *array = world->rank == loading->hub
                                    ? pt_graph_find_in_file(graph, &loading->sources[which].all, name)
                                    : NULL;
        pt_array start = array ? pt_array_contiguous(array, 0, pt_min(pt_shape_count(array->shape), PT_MIB))
                               : (pt_array){0};
        uint64_t own = pt_array_fingerprint(&start);
        PT_TRY(pt_world_all_gather(world, &own, sizeof own, all));
        PT_TRY(pt_world_agree(world, own == 0 || own == all[0]
                                         ? PT_OK
                                         : PT_REFUSE("its %s differs from worker 0's; give all workers the "
                                                     "same weights, as by seeding a module alike",
                                                     name)));
    }
    return PT_OK;
}

static pt_status load_stage(loading *loading, pt_executor *executor) {
    const pt_graph *graph = executor->spec.graph;
    PT_TRY(pt_world_agree(executor->world, open_sources(loading, executor)));
    PT_TRY(pt_world_broadcast(executor->world, loading->suppliers,
                              graph->node_count * (int)sizeof *loading->suppliers, 0));
    uint64_t *prints;
    PT_NEW(prints, executor->world->size);
    pt_status status = compare_ties(loading, executor, prints);
    free(prints);
    PT_TRY(status);
    for (int node = 0; node < graph->node_count; node++)
        for (int i = 0; i < graph->nodes[node].parameter_count; i++)
            if (pt_portion_keeps(&executor->stage.flat.portion, graph, node, i))
                PT_TRY(load_or_draw(loading, (pt_streamed_tensor){node, i}));
    return pt_world_agree(executor->world, pt_fault_raise(&loading->fault));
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
    loading loading = {.hub = pt_mesh_member(executor->spec.layout->mesh, executor->stage_index, 0),
                       .paths = {initial->model, initial->adapter},
                       .skipping = initial->skipping};
    pt_status status = load_stage(&loading, executor);
    for (int which = MODEL; which < SOURCES; which++)
        pt_weights_source_close(&loading.sources[which]);
    free(loading.suppliers);
    pt_tensor_stream_close(&loading.stream);
    pt_allocator_empty_cache(executor->device);
    PT_TRY(status);
    PT_TRY(sum_hashes(executor->world, loading.base_hash, base_hash));
    return spread_dealt(executor);
}

/* The reverse of read_chunk. */
static pt_status collect_chunk(const pt_tensor_stream *stream, pt_streamed_tensor tensor, pt_range elements) {
    const pt_parameter *parameter = parameter_of(stream, tensor);
    bool is_hub = stream->executor->world->rank == 0;
    if (!pt_parameter_is_reordered(parameter))
        return pt_tensor_stream_collect(stream, tensor, elements);
    if (elements.first == 0)
        PT_FOR_EACH_CHUNK (part, stream, pt_parameter_whole_count(parameter)) {
            PT_TRY(pt_tensor_stream_collect(stream, tensor, part));
            if (is_hub)
                memcpy(stream->whole + part.first, stream->chunk, (size_t)part.count * sizeof(float));
        }
    if (is_hub)
        pt_parameter_reorder(parameter, true, stream->whole, elements, stream->chunk);
    return PT_OK;
}

static pt_status write_tensors(pt_tensor_stream *stream, pt_state_kind kind, const char *path,
                               pt_saved_tensors *tensors) {
    const pt_executor *executor = stream->executor;
    PT_TRY(pt_saved_tensors_list(executor->spec.graph, tensors));
    PT_TRY(pt_tensor_stream_begin_file(stream, path, tensors->headers, tensors->names.count,
                                       executor->spec.metadata));
    for (const pt_saved_tensor *tensor = tensors->items; tensor < tensors->items + tensors->names.count;
         tensor++)
        PT_FOR_EACH_CHUNK (elements, stream, pt_parameter_whole_count(tensor->parameter)) {
            PT_TRY(collect_chunk(stream, (pt_streamed_tensor){tensor->node, tensor->index, kind}, elements));
            pt_tensor_stream_write(stream, tensor->parameter->name, elements.count);
        }
    return PT_OK;
}

pt_status pt_weights_write(pt_tensor_stream *stream, pt_state_kind kind, const char *path,
                           pt_digest *digest) {
    pt_saved_tensors tensors = {0};
    pt_status status = write_tensors(stream, kind, path, &tensors);
    pt_saved_tensors_destroy(&tensors);
    return status == PT_OK ? pt_tensor_stream_end_file(stream, digest) : status;
}

pt_status pt_weights_save(pt_executor *executor, pt_state_kind kind, const char *path, pt_digest *digest) {
    pt_tensor_stream stream;
    pt_status status = pt_world_agree(executor->world, pt_tensor_stream_open(&stream, executor));
    if (status == PT_OK)
        status = pt_weights_write(&stream, kind, path, digest);
    pt_tensor_stream_close(&stream);
    return status;
}

pt_status pt_weights_deal(const pt_tensor_stream *stream, const pt_safetensors *file) {
    pt_executor *executor = stream->executor;
    const pt_graph *graph = executor->spec.graph;
    pt_fault fault = {0};
    for (int node = 0; node < graph->node_count; node++)
        for (int i = 0; i < graph->nodes[node].parameter_count; i++) {
            const pt_parameter *parameter = &graph->nodes[node].parameters[i];
            if (!parameter->is_of_base)
                PT_TRY(deal_parameter(
                    stream, (pt_streamed_tensor){node, i},
                    executor->world->rank == 0 ? pt_graph_find_in_file(graph, file, parameter->name) : NULL,
                    0, "the checkpoint", &fault));
        }
    PT_TRY(pt_world_agree(executor->world, pt_fault_raise(&fault)));
    return spread_dealt(executor);
}

pt_status pt_weights_swap_average(pt_executor *executor) {
    pt_tensor_stream stream;
    if (executor->before_update)
        executor->before_update(executor->update_context);
    pt_status status = pt_tensor_stream_open(&stream, executor);
    if (status == PT_OK)
        status = pt_tensor_stream_swap_average(&stream);
    pt_tensor_stream_close(&stream);
    PT_TRY(pt_world_agree(executor->world, status));
    return spread_dealt(executor);
}
