#include "runtime/device/mirror.h"

pt_status pt_mirror_open(pt_mirror *mirror, pt_device *device, pt_type type, pt_shape shape, pt_label label) {
    label.lifetime = PT_LASTING;
    PT_TRY(pt_tensor_take(device, type, shape, label, &mirror->tensor));
    if (!device->backend->has_host_memory)
        return device->backend->pin(device, pt_max(pt_tensor_bytes(&mirror->tensor), 1), &mirror->host);
    mirror->host = mirror->tensor.data;
    return PT_OK;
}

void pt_mirror_close(pt_mirror *mirror, pt_device *device) {
    if (mirror->host != mirror->tensor.data)
        pt_device_unpin(device, &mirror->host);
    pt_tensor_release(&mirror->tensor);
    mirror->host = NULL;
}

pt_status pt_mirror_open_spare(pt_mirror *spare, pt_device *device, const pt_mirror *like, pt_label label) {
    return device->backend->has_host_memory
               ? pt_mirror_open(spare, device, like->tensor.type, like->tensor.shape, label)
               : device->backend->pin(device, pt_max(pt_tensor_bytes(&like->tensor), 1), &spare->host);
}

void pt_mirror_swap_hosts(pt_mirror *mirror, pt_mirror *spare) {
    pt_mirror old = *mirror;
    bool is_whole = mirror->host == mirror->tensor.data;
    *mirror = (pt_mirror){is_whole ? spare->tensor : old.tensor, spare->host};
    *spare = (pt_mirror){is_whole ? old.tensor : spare->tensor, old.host};
}

void *pt_mirror_host_row(const pt_mirror *mirror, int64_t row) {
    pt_tensor before = pt_tensor_rows(&mirror->tensor, (pt_range){0, row});
    return (char *)mirror->host + pt_tensor_bytes(&before);
}

pt_status pt_mirror_copy(const pt_mirror *mirror, pt_device *device, pt_stream stream, pt_direction direction,
                         pt_range rows) {
    if (device->backend->has_host_memory)
        return PT_OK;
    pt_tensor part = pt_tensor_rows(&mirror->tensor, rows);
    void *host = pt_mirror_host_row(mirror, rows.first);
    bool inward = direction == PT_TO_DEVICE;
    return device->backend->copy(device, stream, direction, inward ? part.data : host,
                                 inward ? host : part.data, pt_tensor_bytes(&part));
}

pt_status pt_host_buffer_take(pt_host_buffer *buffer, pt_device *device, int64_t bytes, const char *name) {
    if (!device->backend->has_host_memory)
        return device->backend->pin(device, pt_max(bytes, 1), &buffer->data);
    PT_TRY(pt_tensor_take(device, PT_U8, PT_SHAPE(bytes), (pt_label){PT_FOR_COMMUNICATION, name},
                          &buffer->tensor));
    buffer->data = buffer->tensor.data;
    return PT_OK;
}

void pt_host_buffer_release(pt_host_buffer *buffer, pt_device *device) {
    if (!buffer->tensor.data)
        pt_device_unpin(device, &buffer->data);
    pt_tensor_release(&buffer->tensor);
    buffer->data = NULL;
}
