#include "runtime/device.h"

pt_status pt_device_open(pt_device *device, const pt_backend *backend, pt_device_request request) {
    *device = (pt_device){.backend = backend, .kernels = backend->kernels, .request = request};
    return backend->open(device);
}

void pt_device_close(pt_device *device) {
    if (!device->backend)
        return;
    pt_allocator_destroy(device);
    if (!device->is_lost)
        device->backend->close(device);
    *device = (pt_device){0};
}

pt_status pt_device_workspace(pt_device *device, int64_t bytes, void **data) {
    if (!device->workspace.data || pt_tensor_bytes(&device->workspace) < bytes) {
        pt_tensor_release(&device->workspace);
        PT_TRY(pt_tensor_take(device, PT_U8, PT_SHAPE(bytes), PT_LASTING, &device->workspace));
    }
    *data = device->workspace.data;
    return PT_OK;
}

pt_type pt_precision_type(pt_precision precision) {
    return precision == PT_PRECISION_BF16 ? PT_BF16 : precision == PT_PRECISION_FP16 ? PT_F16 : PT_F32;
}

void pt_device_destroy_event(pt_device *device, pt_event **event) {
    if (*event)
        device->backend->destroy_event(device, *event);
    *event = NULL;
}

void pt_device_unpin(pt_device *device, void **data) {
    if (*data && !device->is_lost)
        device->backend->unpin(device, *data);
    *data = NULL;
}

void pt_device_begin_range(const pt_device *device, const char *name) {
    if (device->backend->begin_range)
        device->backend->begin_range(name);
}

void pt_device_end_range(const pt_device *device) {
    if (device->backend->end_range)
        device->backend->end_range();
}
