#include "runtime/device/tensor.h"

pt_status pt_tensor_take(pt_device *device, pt_type type, pt_shape shape, pt_label label, pt_tensor *tensor) {
    PT_TRY(pt_shape_check(shape));
    pt_block *block;
    PT_TRY(pt_block_take(device, &(pt_holding){label, type, shape}, &block));
    *tensor = (pt_tensor){.data = pt_block_data(block), .shape = shape, .type = type, .block = block};
    return PT_OK;
}

pt_status pt_tensor_zeros(pt_device *device, pt_type type, pt_shape shape, pt_label label,
                          pt_tensor *tensor) {
    PT_TRY(pt_tensor_take(device, type, shape, label, tensor));
    return device->backend->zero(device, tensor->data, pt_tensor_bytes(tensor));
}

pt_tensor pt_tensor_share(const pt_tensor *tensor) {
    if (tensor->block)
        pt_block_share(tensor->block);
    return *tensor;
}

pt_tensor pt_tensor_move(pt_tensor *tensor) {
    pt_tensor moved = *tensor;
    *tensor = (pt_tensor){0};
    return moved;
}

pt_tensor pt_tensor_rows(const pt_tensor *tensor, pt_range rows) {
    pt_shape row = pt_shape_of_sample(tensor->shape);
    return (pt_tensor){.data = (char *)tensor->data +
                               rows.first * pt_shape_count(row) * pt_type_size(tensor->type),
                       .shape = pt_shape_of_batch(rows.count, row),
                       .type = tensor->type};
}

pt_status pt_tensor_copy(pt_device *device, void *to, const pt_tensor *from) {
    return device->backend->copy(device, PT_STREAM_COMPUTE, PT_WITHIN_DEVICE, to, from->data,
                                 pt_tensor_bytes(from));
}

void pt_tensor_release(pt_tensor *tensor) {
    if (tensor->block)
        pt_block_release(tensor->block);
    *tensor = (pt_tensor){0};
}

bool pt_tensor_is_private(const pt_tensor *tensor) {
    return tensor->block && !pt_block_is_shared(tensor->block);
}

int64_t pt_tensor_count(const pt_tensor *tensor) {
    return pt_shape_count(tensor->shape);
}

int64_t pt_tensor_bytes(const pt_tensor *tensor) {
    return pt_tensor_count(tensor) * pt_type_size(tensor->type);
}
