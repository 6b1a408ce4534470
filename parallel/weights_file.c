#include "parallel/weights_file.h"

#include "runtime/io/safetensors.h"

#include <math.h>
#include <string.h>

#define CHUNK_ELEMENTS (256 * PT_KIB)

/* What loading and saving hold for a while. */
typedef struct {
    pt_executor *executor;
    pt_named_array *listed; /* every parameter of the model, in its order */
    int listed_count;
    void *chunk; /* pinned */
    pt_safetensors file;
    pt_draft draft;
} courier;

static pt_status open_courier(courier *courier) {
    const pt_graph *graph = courier->executor->job.graph;
    pt_device *device = courier->executor->device;
    PT_NEW(courier->listed, graph->node_count * PT_MAX_LAYER_PARAMETERS);
    for (const pt_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        for (int i = 0; i < node->parameter_count; i++)
            courier->listed[courier->listed_count++] = (pt_named_array){
                node->parameters[i].name, {.type = PT_F32, .shape = node->parameters[i].shape}};
    return device->backend->pin(device, CHUNK_ELEMENTS * sizeof(float), &courier->chunk);
}

static void close_courier(courier *courier) {
    pt_draft_close(&courier->draft);
    pt_safetensors_close(&courier->file);
    pt_device_unpin(courier->executor->device, &courier->chunk);
    free(courier->listed);
}

static pt_status copy_chunk(const courier *courier, pt_direction direction, float *weights, int64_t count) {
    pt_device *device = courier->executor->device;
    bool inward = direction == PT_TO_DEVICE;
    PT_TRY(device->backend->copy(device, PT_STREAM_COMPUTE, direction, inward ? weights : courier->chunk,
                                 inward ? courier->chunk : weights, count * (int64_t)sizeof(float)));
    return pt_host_await_compute(courier->executor->world, device, "a copy of weights");
}

static pt_status compare_tables(const courier *courier) {
    const pt_safetensors *file = &courier->file;
    for (const pt_named_array *wanted = courier->listed; wanted < courier->listed + courier->listed_count;
         wanted++) {
        const pt_array *found = pt_safetensors_find(file, wanted->name);
        pt_spelling spelling = {.typed = wanted->name};
        for (int i = 0; i < file->count && !found; i++)
            pt_spelling_offer(&spelling, file->tensors[i].name);
        if (!found)
            return PT_REFUSE("it has no tensor %s%s%s", wanted->name,
                             spelling.nearest ? "; its nearest name is " : "",
                             spelling.nearest ? spelling.nearest : "");
        if (!pt_shape_equal(found->shape, wanted->array.shape))
            return PT_REFUSE("its %s has the shape %s, but the model's has %s", wanted->name,
                             pt_shape_text(found->shape).text, pt_shape_text(wanted->array.shape).text);
        if (!pt_type_is_real(found->type))
            return PT_REFUSE("its %s has the type %s; weights are floating-point numbers", wanted->name,
                             pt_type_name(found->type));
    }
    const pt_safetensors model = {.tensors = courier->listed, .count = courier->listed_count};
    for (int i = 0; i < file->count; i++)
        if (!pt_safetensors_find(&model, file->tensors[i].name))
            return PT_REFUSE("it has a tensor %s that the model hasn't", file->tensors[i].name);
    return PT_OK;
}

static pt_status load_parameter(const courier *courier, const char *name, float *weights) {
    const pt_array *array = pt_safetensors_find(&courier->file, name);
    float *chunk = courier->chunk;
    for (int64_t first = 0, total = pt_shape_count(array->shape); first < total; first += CHUNK_ELEMENTS) {
        int64_t count = pt_min(CHUNK_ELEMENTS, total - first);
        pt_array_read(array, (pt_range){first, count}, chunk);
        for (int64_t i = 0; i < count; i++)
            if (!isfinite(chunk[i]))
                return PT_REFUSE("its %s holds %g at element %s", name, chunk[i],
                                 pt_text_number(first + i).text);
        PT_TRY(copy_chunk(courier, PT_TO_DEVICE, weights + first, count));
    }
    return PT_OK;
}

static pt_status load_stage(courier *courier, const char *path) {
    const pt_stage *stage = &courier->executor->stage;
    PT_TRY(open_courier(courier));
    PT_TRY(pt_safetensors_open(&courier->file, path));
    PT_TRY_AT(compare_tables(courier), "%s", path);
    for (int node = 0; node < stage->graph->node_count; node++)
        for (int i = 0;
             i < stage->graph->nodes[node].parameter_count && pt_portion_holds(&stage->packing.portion, node);
             i++)
            PT_TRY_AT(load_parameter(courier, stage->graph->nodes[node].parameters[i].name,
                                     pt_stage_weight(stage, node, i)),
                      "%s", path);
    return PT_OK;
}

pt_status pt_weights_load(pt_executor *executor, const char *path) {
    courier courier = {.executor = executor};
    pt_status status = executor->replica == 0 ? load_stage(&courier, path) : PT_OK;
    close_courier(&courier);
    PT_TRY(pt_world_agree(executor->world, status));
    return pt_replicate(executor->job.communicator, &executor->stage.weights);
}

static pt_status begin_file(courier *courier, const char *path) {
    PT_TRY(open_courier(courier));
    if (courier->executor->world->rank != 0)
        return PT_OK;
    PT_TRY(pt_draft_open(&courier->draft, path));
    return pt_safetensors_write_header(courier->draft.stream, courier->listed, courier->listed_count);
}

/* From the worker `owner` to worker 0's file. A failed write shows when the file is committed. */
static pt_status save_parameter(const courier *courier, int owner, int node, int parameter) {
    pt_executor *executor = courier->executor;
    pt_world *world = executor->world;
    int64_t total = pt_shape_count(executor->job.graph->nodes[node].parameters[parameter].shape);
    for (int64_t first = 0; first < total; first += CHUNK_ELEMENTS) {
        int64_t count = pt_min(CHUNK_ELEMENTS, total - first), bytes = count * (int64_t)sizeof(float);
        pt_request request = {0};
        if (world->rank == owner)
            PT_TRY(copy_chunk(courier, PT_TO_HOST, pt_stage_weight(&executor->stage, node, parameter) + first,
                              count));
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
    pt_executor *executor = courier->executor;
    pt_world *world = executor->world;
    const pt_layout *layout = executor->job.layout;
    PT_TRY(pt_world_agree(world, begin_file(courier, path)));
    for (int part = 0; part < pt_layout_part_count(layout); part++) {
        int owner = pt_grid_rank(layout->grid, part % layout->grid.stages, 0);
        for (int node = layout->cuts[part];
             node < layout->cuts[part + 1] && (world->rank == 0 || world->rank == owner); node++)
            for (int i = 0; i < executor->job.graph->nodes[node].parameter_count; i++)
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
