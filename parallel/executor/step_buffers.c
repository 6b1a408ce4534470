#include "parallel/executor/step_buffers.h"

static int64_t most_rows_loaded(const pt_layout *layout, int replica) {
    if (pt_layout_has_primary(layout))
        return replica == 0 ? layout->batch_size : 0;
    return pt_layout_most_rows(layout, replica);
}

/* On a GPU each pass's inputs start on so many bytes, as cuDNN demands. */
enum { INPUT_ALIGNMENT = 16 };

static pt_status open_inputs(pt_step_buffers *buffers, const pt_dataset *dataset, int64_t rows, int passes) {
    pt_type type = dataset->has_tokens ? PT_I64 : PT_F32;
    int64_t row_bytes = pt_shape_count(dataset->shape) * pt_type_size(type);
    if (!buffers->device->backend->has_host_memory && row_bytes % INPUT_ALIGNMENT != 0)
        rows += pt_divide_up((passes - 1) * (int64_t)INPUT_ALIGNMENT, row_bytes);
    return pt_mirror_open(&buffers->inputs, buffers->device, type, pt_shape_of_batch(rows, dataset->shape),
                          (pt_label){PT_FOR_BATCHES, "inputs"});
}

static pt_status open_documents(pt_step_buffers *buffers, const pt_graph *graph, pt_shape shape) {
    PT_TRY(pt_mirror_open(&buffers->document_starts, buffers->device, PT_I32, shape,
                          (pt_label){PT_FOR_BATCHES, "document starts"}));
    for (int node = 0; node < graph->node_count; node++)
        if (graph->nodes[node].type == &pt_positions_layer)
            return pt_mirror_open(&buffers->positions, buffers->device, PT_I64, shape,
                                  (pt_label){PT_FOR_BATCHES, "positions"});
    return PT_OK;
}

pt_status pt_step_buffers_open(pt_step_buffers *buffers, pt_device *device, const pt_dataset *dataset,
                               const pt_graph *graph, const pt_layout *layout, int rank, pt_purpose purpose) {
    buffers->device = device;
    int stage = pt_mesh_stage(layout->mesh, rank);
    int64_t rows = most_rows_loaded(layout, pt_mesh_replica(layout->mesh, rank));
    if (stage == 0)
        PT_TRY(open_inputs(buffers, dataset, rows, layout->micro_batches + layout->pieces));
    if (pt_dataset_is_packed(dataset))
        PT_TRY(
            open_documents(buffers, graph,
                           pt_shape_of_batch(pt_layout_most_rows(layout, pt_mesh_replica(layout->mesh, rank)),
                                             dataset->shape)));
    if (pt_dataset_is_padded(dataset))
        PT_TRY(pt_mirror_open(&buffers->lengths, device, PT_I32,
                              PT_SHAPE(pt_layout_most_rows(layout, pt_mesh_replica(layout->mesh, rank))),
                              (pt_label){PT_FOR_BATCHES, "lengths"}));
    if (stage == pt_layout_output_stage(layout) && (purpose == PT_TO_PREDICT || graph->shows_outputs))
        PT_TRY(pt_mirror_open(&buffers->outputs, device, PT_F32,
                              pt_shape_of_batch(graph->cached_positions > 0 ? 1 : rows, dataset->form.output),
                              (pt_label){PT_FOR_BATCHES, "predictions"}));
    if (stage == pt_layout_output_stage(layout) && purpose != PT_TO_PREDICT)
        PT_TRY(pt_mirror_open(
            &buffers->labels, device, dataset->form.kind == PT_CLASS_LABELS ? PT_I64 : PT_F32,
            PT_SHAPE(rows, pt_label_form_count(&dataset->form)), (pt_label){PT_FOR_BATCHES, "labels"}));
    PT_TRY(pt_mirror_open(
        &buffers->tally, device, PT_U8,
        PT_SHAPE(1, sizeof(pt_step_totals) + sizeof(pt_loss_totals) * layout->pieces * layout->slices),
        (pt_label){PT_FOR_BATCHES, "loss totals"}));
    PT_TRY(device->backend->create_event(device, false, &buffers->uploaded));
    return device->backend->create_event(device, false, &buffers->finished);
}

void pt_step_buffers_drop_graph(pt_step_buffers *buffers) {
    if (buffers->graph.captured && !buffers->device->is_lost)
        buffers->device->backend->destroy_captured(buffers->device, buffers->graph.captured);
    free(buffers->graph.entries);
    buffers->graph = (pt_step_graph){0};
}

void pt_step_buffers_close(pt_step_buffers *buffers) {
    pt_step_buffers_drop_graph(buffers);
    pt_mirror_close(&buffers->inputs, buffers->device);
    pt_mirror_close(&buffers->labels, buffers->device);
    pt_mirror_close(&buffers->outputs, buffers->device);
    pt_mirror_close(&buffers->document_starts, buffers->device);
    pt_mirror_close(&buffers->positions, buffers->device);
    pt_mirror_close(&buffers->lengths, buffers->device);
    pt_mirror_close(&buffers->tally, buffers->device);
    pt_device_destroy_event(buffers->device, &buffers->uploaded);
    pt_device_destroy_event(buffers->device, &buffers->finished);
    pt_step_timer_destroy(&buffers->timer, buffers->device);
}

static pt_status load_inputs(pt_step_buffers *buffers, int64_t rows, pt_tensor *inputs) {
    pt_device *device = buffers->device;
    pt_range place = {buffers->loaded_inputs, rows};
    buffers->loaded_inputs += rows;
    *inputs = pt_tensor_rows(&buffers->inputs.tensor, place);
    if (device->backend->has_host_memory)
        return PT_OK;
    int64_t start = place.first > 0 ? pt_round_up(buffers->end_of_inputs, INPUT_ALIGNMENT) : 0;
    buffers->end_of_inputs = start + pt_tensor_bytes(inputs);
    inputs->data = pt_element(PT_U8, buffers->inputs.tensor.data, start);
    if (buffers->is_uploaded)
        return PT_OK;
    return device->backend->copy(device, PT_STREAM_COPY, PT_TO_DEVICE, inputs->data,
                                 pt_mirror_host_row(&buffers->inputs, place.first), pt_tensor_bytes(inputs));
}

static pt_status await_uploads(const pt_step_buffers *buffers) {
    pt_device *device = buffers->device;
    PT_TRY(device->backend->record_event(device, buffers->uploaded, PT_STREAM_COPY));
    return device->backend->await_event(device, buffers->uploaded, PT_STREAM_COMPUTE);
}

pt_status pt_step_buffers_load(pt_step_buffers *buffers, pt_range rows, pt_tensor *inputs,
                               pt_tensor *labels) {
    pt_device *device = buffers->device;
    if (inputs)
        PT_TRY(load_inputs(buffers, rows.count, inputs));
    if (labels) {
        pt_range place = {buffers->loaded_labels, rows.count};
        buffers->loaded_labels += rows.count;
        *labels = pt_tensor_rows(&buffers->labels.tensor, place);
        if (buffers->is_uploaded)
            return PT_OK;
        if (!device->backend->is_meta)
            pt_batch_read_labels(&buffers->batch, rows, pt_mirror_host_row(&buffers->labels, place.first));
        PT_TRY(pt_mirror_copy(&buffers->labels, device, PT_STREAM_COPY, PT_TO_DEVICE, place));
    }
    return buffers->is_uploaded ? PT_OK : await_uploads(buffers);
}

static void read_documents(const pt_step_buffers *buffers, pt_range rows, int64_t first_row) {
    int32_t *starts = pt_mirror_host_row(&buffers->document_starts, first_row);
    pt_batch_read_starts(&buffers->batch, rows, starts);
    if (!buffers->positions.tensor.data)
        return;
    int64_t *positions = pt_mirror_host_row(&buffers->positions, first_row),
            length = pt_shape_last(buffers->positions.tensor.shape);
    for (int64_t i = 0; i < rows.count * length; i++)
        positions[i] = i % length - starts[i];
}

static pt_status load_lengths(pt_step_buffers *buffers, pt_range rows, pt_range place,
                              pt_documents *documents) {
    if (!buffers->device->backend->is_meta)
        pt_batch_read_lengths(&buffers->batch, rows, pt_mirror_host_row(&buffers->lengths, place.first));
    PT_TRY(pt_mirror_copy(&buffers->lengths, buffers->device, PT_STREAM_COPY, PT_TO_DEVICE, place));
    documents->lengths = pt_tensor_rows(&buffers->lengths.tensor, place).data;
    return await_uploads(buffers);
}

pt_status pt_step_buffers_load_documents(pt_step_buffers *buffers, pt_range rows, pt_documents *documents) {
    if (!buffers->document_starts.tensor.data && !buffers->lengths.tensor.data)
        return PT_OK;
    pt_range place = {buffers->loaded_documents, rows.count};
    buffers->loaded_documents += rows.count;
    if (buffers->lengths.tensor.data)
        return load_lengths(buffers, rows, place, documents);
    if (!buffers->device->backend->is_meta)
        read_documents(buffers, rows, place.first);
    PT_TRY(pt_mirror_copy(&buffers->document_starts, buffers->device, PT_STREAM_COPY, PT_TO_DEVICE, place));
    documents->starts = pt_tensor_rows(&buffers->document_starts.tensor, place).data;
    if (buffers->positions.tensor.data) {
        PT_TRY(pt_mirror_copy(&buffers->positions, buffers->device, PT_STREAM_COPY, PT_TO_DEVICE, place));
        documents->positions = pt_tensor_rows(&buffers->positions.tensor, place).data;
    }
    return await_uploads(buffers);
}

pt_status pt_step_buffers_store(pt_step_buffers *buffers, const pt_tensor *outputs) {
    pt_device *device = buffers->device;
    pt_range place = {buffers->stored_outputs, outputs->shape.size[0]};
    buffers->stored_outputs += place.count;
    PT_TRY(device->kernels->convert(device, pt_tensor_count(outputs), outputs->type, outputs->data, PT_F32,
                                    pt_tensor_rows(&buffers->outputs.tensor, place).data));
    return pt_mirror_copy(&buffers->outputs, device, PT_STREAM_COMPUTE, PT_TO_HOST, place);
}
