#include "parallel/checkpoint/tensor_stream.h"

#include "models/state_dict.h"

#include <math.h>

pt_status pt_courier_open(pt_courier *courier, pt_executor *executor) {
    const pt_graph *graph = executor->job.graph;
    int64_t total = 0, largest_reordered = 0;
    for (int node = 0; node < graph->node_count; node++)
        for (int i = 0; i < graph->nodes[node].parameter_count; i++) {
            const pt_parameter *parameter = &graph->nodes[node].parameters[i];
            int64_t count = pt_shape_count(parameter->shape);
            total += count;
            if (executor->replica == 0 && pt_parameter_is_reordered(parameter) &&
                pt_portion_holds(&executor->stage.packing.portion, node))
                largest_reordered = pt_max(largest_reordered, count);
        }
    /* Small beside the model, so that a file is rarely the peak. */
    *courier = (pt_courier){executor, .capacity = pt_min(pt_max(total / 64, PT_KIB), 256 * PT_KIB)};
    PT_TRY(pt_host_buffer_take(&courier->buffers[0], executor->device,
                               courier->capacity * (int64_t)sizeof(float), "a file's chunk"));
    if (largest_reordered > 0)
        PT_TRY(pt_host_buffer_take(&courier->buffers[1], executor->device,
                                   largest_reordered * (int64_t)sizeof(float), "a tensor in a file's order"));
    courier->chunk = courier->buffers[0].data;
    courier->whole = courier->buffers[1].data;
    return PT_OK;
}

void pt_courier_close(pt_courier *courier) {
    pt_draft_close(&courier->draft);
    for (int i = 0; courier->executor && i < PT_LENGTH(courier->buffers); i++)
        pt_host_buffer_release(&courier->buffers[i], courier->executor->device);
    *courier = (pt_courier){0};
}

pt_status pt_courier_copy(const pt_courier *courier, pt_direction direction, float *values, int64_t count) {
    pt_device *device = courier->executor->device;
    bool inward = direction == PT_TO_DEVICE;
    PT_TRY(device->backend->copy(device, PT_STREAM_COMPUTE, direction, inward ? values : courier->chunk,
                                 inward ? courier->chunk : values, count * (int64_t)sizeof(float)));
    return pt_host_await_compute(courier->executor->world, device, "a copy of weights");
}

pt_status pt_courier_pass(const pt_courier *courier, int from, int to, int64_t count) {
    pt_world *world = courier->executor->world;
    int64_t bytes = count * (int64_t)sizeof(float);
    pt_request request = {0};
    if (from != to && world->rank == from)
        PT_TRY(pt_world_send(world, PT_CHANNEL_FILES, to, courier->chunk, bytes, &request));
    else if (from != to && world->rank == to)
        PT_TRY(pt_world_receive(world, PT_CHANNEL_FILES, from, courier->chunk, bytes, &request));
    return pt_world_finish(world, &request, "weights on their way to or from a file");
}

static pt_status begin_file(pt_draft *draft, const char *path, const pt_named_array *tensors, int count,
                            const char *notes) {
    PT_TRY(pt_draft_open(draft, path));
    return pt_safetensors_write_header(draft->stream, tensors, count, notes);
}

pt_status pt_courier_begin_file(pt_courier *courier, const char *path, const pt_named_array *tensors,
                                int count, const char *notes) {
    pt_world *world = courier->executor->world;
    return pt_world_agree(world, world->rank == 0 ? begin_file(&courier->draft, path, tensors, count, notes)
                                                  : PT_OK);
}

pt_status pt_courier_write(pt_courier *courier, int owner, const char *name, int64_t count) {
    PT_TRY(pt_courier_pass(courier, owner, 0, count));
    if (courier->executor->world->rank != 0)
        return PT_OK;
    int64_t finite = 0;
    for (int64_t i = 0; i < count; i++)
        finite += isfinite(courier->chunk[i]) != 0;
    if (finite < count && !courier->unsound)
        courier->unsound = name;
    fwrite(courier->chunk, sizeof(float), (size_t)count, courier->draft.stream);
    return PT_OK;
}

pt_status pt_courier_end_file(pt_courier *courier, pt_digest *digest) {
    pt_world *world = courier->executor->world;
    pt_status status = PT_OK;
    if (courier->unsound)
        status =
            PT_FAIL("an update has made %s infinite, so it isn't saved; lower train.lr", courier->unsound);
    else if (world->rank == 0)
        status = pt_draft_commit(&courier->draft);
    *digest = courier->draft.digest;
    pt_draft_close(&courier->draft);
    return pt_world_agree(world, status);
}
