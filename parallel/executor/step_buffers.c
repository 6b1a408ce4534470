#include "parallel/executor/step_buffers.h"

static int64_t most_rows_loaded(const pt_layout *layout, int replica) {
    if (pt_layout_has_primary(layout))
        return replica == 0 ? layout->batch_size : 0;
    return pt_layout_most_rows(layout, replica);
}

/* On a GPU each micro-batch's inputs start on so many bytes, as cuDNN demands. */
enum { INPUT_ALIGNMENT = 16 };

static pt_status open_inputs(pt_frame *frame, const pt_dataset *dataset, int64_t rows, int micro_batches) {
    pt_type type = dataset->has_tokens ? PT_I64 : PT_F32;
    int64_t row_bytes = pt_shape_count(dataset->shape) * pt_type_size(type);
    if (!frame->device->backend->is_host && row_bytes % INPUT_ALIGNMENT != 0)
        rows += pt_divide_up((micro_batches - 1) * (int64_t)INPUT_ALIGNMENT, row_bytes);
    return pt_mirror_open(&frame->inputs, frame->device, type, pt_shape_of_batch(rows, dataset->shape),
                          (pt_label){PT_FOR_BATCHES, "inputs"});
}

pt_status pt_frame_open(pt_frame *frame, pt_device *device, const pt_dataset *dataset,
                        const pt_layout *layout, int rank, pt_purpose purpose, bool shows_outputs) {
    frame->device = device;
    int stage = pt_grid_stage(layout->grid, rank);
    int64_t rows = most_rows_loaded(layout, pt_grid_replica(layout->grid, rank));
    if (stage == 0)
        PT_TRY(open_inputs(frame, dataset, rows, layout->micro_batches));
    if (stage == layout->grid.stages - 1 && (purpose == PT_TO_PREDICT || shows_outputs))
        PT_TRY(pt_mirror_open(&frame->outputs, device, PT_F32, pt_shape_of_batch(rows, dataset->form.output),
                              (pt_label){PT_FOR_BATCHES, "predictions"}));
    if (stage == layout->grid.stages - 1 && purpose != PT_TO_PREDICT)
        PT_TRY(pt_mirror_open(&frame->labels, device, dataset->form.kind == PT_CLASS_LABELS ? PT_I64 : PT_F32,
                              PT_SHAPE(rows, pt_label_form_count(&dataset->form)),
                              (pt_label){PT_FOR_BATCHES, "labels"}));
    PT_TRY(pt_mirror_open(&frame->tally, device, PT_U8, PT_SHAPE(1, sizeof(pt_frame_tally)),
                          (pt_label){PT_FOR_BATCHES, "loss totals"}));
    PT_TRY(device->backend->create_event(device, false, &frame->uploaded));
    return device->backend->create_event(device, false, &frame->finished);
}

void pt_frame_close(pt_frame *frame) {
    pt_mirror_close(&frame->inputs, frame->device);
    pt_mirror_close(&frame->labels, frame->device);
    pt_mirror_close(&frame->outputs, frame->device);
    pt_mirror_close(&frame->tally, frame->device);
    pt_device_destroy_event(frame->device, &frame->uploaded);
    pt_device_destroy_event(frame->device, &frame->finished);
    pt_timesheet_destroy(&frame->timesheet, frame->device);
}

static pt_status load_inputs(pt_frame *frame, int64_t rows, pt_tensor *inputs) {
    pt_device *device = frame->device;
    pt_range place = {frame->loaded_inputs, rows};
    frame->loaded_inputs += rows;
    *inputs = pt_tensor_rows(&frame->inputs.tensor, place);
    if (device->backend->is_host)
        return PT_OK;
    int64_t start = place.first > 0 ? pt_round_up(frame->end_of_inputs, INPUT_ALIGNMENT) : 0;
    frame->end_of_inputs = start + pt_tensor_bytes(inputs);
    inputs->data = pt_element(PT_U8, frame->inputs.tensor.data, start);
    return device->backend->copy(device, PT_STREAM_COPY, PT_TO_DEVICE, inputs->data,
                                 pt_mirror_host_row(&frame->inputs, place.first), pt_tensor_bytes(inputs));
}

pt_status pt_frame_load(pt_frame *frame, pt_range rows, pt_tensor *inputs, pt_tensor *labels) {
    pt_device *device = frame->device;
    if (inputs)
        PT_TRY(load_inputs(frame, rows.count, inputs));
    if (labels) {
        pt_range place = {frame->loaded_labels, rows.count};
        frame->loaded_labels += rows.count;
        if (!device->backend->only_counts)
            pt_batch_read_labels(&frame->batch, rows, pt_mirror_host_row(&frame->labels, place.first));
        PT_TRY(pt_mirror_copy(&frame->labels, device, PT_STREAM_COPY, PT_TO_DEVICE, place));
        *labels = pt_tensor_rows(&frame->labels.tensor, place);
    }
    PT_TRY(device->backend->record_event(device, frame->uploaded, PT_STREAM_COPY));
    return device->backend->await_event(device, frame->uploaded, PT_STREAM_COMPUTE);
}

pt_status pt_frame_store(pt_frame *frame, const pt_tensor *outputs) {
    pt_device *device = frame->device;
    pt_range place = {frame->stored_outputs, outputs->shape.size[0]};
    frame->stored_outputs += place.count;
    PT_TRY(device->kernels->convert(device, pt_tensor_count(outputs), outputs->type, outputs->data, PT_F32,
                                    pt_tensor_rows(&frame->outputs.tensor, place).data));
    return pt_mirror_copy(&frame->outputs, device, PT_STREAM_COMPUTE, PT_TO_HOST, place);
}
