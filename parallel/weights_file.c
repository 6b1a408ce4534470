#include "parallel/weights_file.h"

#include "runtime/io/weights_source.h"

#include <math.h>
#include <string.h>

#define CHUNK_ELEMENTS (256 * PT_KIB)

/* What loading and saving hold for a while. */
typedef struct {
    pt_executor *executor;
    void *chunk;  /* pinned */
    float *whole; /* one tensor, where its order changes */
    pt_named_array *listed;
    pt_weights_source source;
    pt_draft draft;
} courier;

static pt_status open_courier(courier *courier) {
    pt_device *device = courier->executor->device;
    return device->backend->pin(device, CHUNK_ELEMENTS * sizeof(float), &courier->chunk);
}

static void close_courier(courier *courier) {
    pt_draft_close(&courier->draft);
    pt_weights_source_close(&courier->source);
    pt_device_unpin(courier->executor->device, &courier->chunk);
    free(courier->whole);
    free(courier->listed);
}

static pt_status make_room_for(courier *courier, const pt_parameter *parameter) {
    free(courier->whole);
    PT_NEW(courier->whole, pt_shape_count(parameter->shape));
    return PT_OK;
}

static pt_range chunk_from(const pt_parameter *parameter, int64_t first) {
    return (pt_range){first, pt_min(CHUNK_ELEMENTS, pt_shape_count(parameter->shape) - first)};
}

#define FOR_EACH_CHUNK(elements, parameter)                                                                  \
    for (pt_range elements = chunk_from(parameter, 0); (elements).count > 0;                                 \
         (elements) = chunk_from(parameter, (elements).first + CHUNK_ELEMENTS))

static pt_status copy_chunk(const courier *courier, pt_direction direction, float *weights,
                            pt_range elements) {
    pt_device *device = courier->executor->device;
    bool inward = direction == PT_TO_DEVICE;
    weights += elements.first;
    PT_TRY(device->backend->copy(device, PT_STREAM_COMPUTE, direction, inward ? weights : courier->chunk,
                                 inward ? courier->chunk : weights, elements.count * (int64_t)sizeof(float)));
    return pt_host_await_compute(courier->executor->world, device, "a copy of weights");
}

static pt_status read_finite(const pt_array *array, const char *name, pt_range elements, float *values) {
    pt_array_read(array, elements, values);
    for (int64_t i = 0; i < elements.count; i++)
        if (!isfinite(values[i]))
            return PT_REFUSE("its %s holds %g at element %s", name, values[i],
                             pt_text_number(elements.first + i).text);
    return PT_OK;
}

static pt_status load_parameter(courier *courier, const pt_parameter *parameter, float *weights) {
    const pt_array *array =
        pt_graph_find_in_file(courier->executor->job.graph, &courier->source.all, parameter->name);
    bool is_reordered = pt_parameter_is_reordered(parameter);
    if (is_reordered) {
        PT_TRY(make_room_for(courier, parameter));
        PT_TRY(
            read_finite(array, parameter->name, (pt_range){0, pt_shape_count(array->shape)}, courier->whole));
    }
    FOR_EACH_CHUNK (elements, parameter) {
        if (is_reordered)
            pt_parameter_reorder(parameter, false, courier->whole, elements, courier->chunk);
        else
            PT_TRY(read_finite(array, parameter->name, elements, courier->chunk));
        PT_TRY(copy_chunk(courier, PT_TO_DEVICE, weights, elements));
    }
    return PT_OK;
}

static pt_status load_stage(courier *courier, const char *path, const pt_skipping *skipping) {
    const pt_stage *stage = &courier->executor->stage;
    PT_TRY(open_courier(courier));
    PT_TRY(pt_weights_source_open(&courier->source, path));
    PT_TRY_AT(pt_graph_check_file(stage->graph, &courier->source.all, skipping), "%s", path);
    for (int node = 0; node < stage->graph->node_count; node++)
        for (int i = 0;
             i < stage->graph->nodes[node].parameter_count && pt_portion_holds(&stage->packing.portion, node);
             i++) {
            const pt_parameter *parameter = &stage->graph->nodes[node].parameters[i];
            if (!pt_words_match(&skipping->in_model, parameter->name))
                PT_TRY_AT(load_parameter(courier, parameter, pt_stage_weight(stage, node, i)), "%s", path);
        }
    return PT_OK;
}

pt_status pt_weights_load(pt_executor *executor, const char *path, const pt_skipping *skipping) {
    courier courier = {.executor = executor};
    pt_status status = executor->replica == 0 ? load_stage(&courier, path, skipping) : PT_OK;
    close_courier(&courier);
    PT_TRY(pt_world_agree(executor->world, status));
    PT_TRY(pt_replicate(executor->job.communicator, &executor->stage.weights));
    return pt_stage_round_weights(&executor->stage, (pt_range){0, executor->stage.packing.count});
}

static pt_status begin_file(courier *courier, const char *path) {
    const pt_graph *graph = courier->executor->job.graph;
    PT_TRY(open_courier(courier));
    if (courier->executor->world->rank != 0)
        return PT_OK;
    PT_NEW(courier->listed, graph->node_count * PT_MAX_LAYER_PARAMETERS);
    int count = 0;
    for (int node = 0; node < graph->node_count; node++)
        for (int i = pt_graph_borrows_weight(graph, node); i < graph->nodes[node].parameter_count; i++) {
            const pt_parameter *parameter = &graph->nodes[node].parameters[i];
            courier->listed[count++] = (pt_named_array){
                parameter->name, {.type = PT_F32, .shape = pt_parameter_file_shape(parameter)}};
        }
    PT_TRY(pt_draft_open(&courier->draft, path));
    return pt_safetensors_write_header(courier->draft.stream, courier->listed, count);
}

/* Fills the chunk with some elements in the file's order. They are asked for from the first to the last. */
static pt_status fetch_chunk(courier *courier, const pt_parameter *parameter, float *weights,
                             pt_range elements) {
    if (!pt_parameter_is_reordered(parameter))
        return copy_chunk(courier, PT_TO_HOST, weights, elements);
    if (elements.first == 0) {
        PT_TRY(make_room_for(courier, parameter));
        FOR_EACH_CHUNK (part, parameter) {
            PT_TRY(copy_chunk(courier, PT_TO_HOST, weights, part));
            memcpy(courier->whole + part.first, courier->chunk, (size_t)part.count * sizeof(float));
        }
    }
    pt_parameter_reorder(parameter, true, courier->whole, elements, courier->chunk);
    return PT_OK;
}

/* From the worker `owner` to worker 0's file. A failed write shows when the file is committed. */
static pt_status save_parameter(courier *courier, int owner, int node, int index) {
    pt_executor *executor = courier->executor;
    pt_world *world = executor->world;
    const pt_parameter *parameter = &executor->job.graph->nodes[node].parameters[index];
    FOR_EACH_CHUNK (elements, parameter) {
        int64_t bytes = elements.count * (int64_t)sizeof(float);
        pt_request request = {0};
        if (world->rank == owner)
            PT_TRY(fetch_chunk(courier, parameter, pt_stage_weight(&executor->stage, node, index), elements));
        if (owner != 0)
            PT_TRY(world->rank == 0
                       ? pt_world_receive(world, PT_CHANNEL_FILES, owner, courier->chunk, bytes, &request)
                       : pt_world_send(world, PT_CHANNEL_FILES, 0, courier->chunk, bytes, &request));
        PT_TRY(pt_world_finish(world, &request, "weights to be saved"));
        if (world->rank == 0)
            fwrite(courier->chunk, 1, (size_t)bytes, courier->draft.stream);
    }
    return PT_OK;
}

static pt_status save_model(courier *courier, const char *path) {
    pt_world *world = courier->executor->world;
    const pt_graph *graph = courier->executor->job.graph;
    const pt_layout *layout = courier->executor->job.layout;
    PT_TRY(pt_world_agree(world, begin_file(courier, path)));
    for (int node = 0; node < graph->node_count; node++) {
        int owner = pt_grid_rank(layout->grid, pt_layout_stage_of(layout, node), 0);
        for (int i = pt_graph_borrows_weight(graph, node);
             i < graph->nodes[node].parameter_count && (world->rank == 0 || world->rank == owner); i++)
            PT_TRY(save_parameter(courier, owner, node, i));
    }
    return pt_world_agree(world, world->rank == 0 ? pt_draft_commit(&courier->draft) : PT_OK);
}

pt_status pt_weights_save(pt_executor *executor, const char *path) {
    courier courier = {.executor = executor};
    pt_status status = save_model(&courier, path);
    close_courier(&courier);
    return status;
}
