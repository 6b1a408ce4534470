#include "runtime/device/device.h"

#define DEFINE_WITH_SCRATCH(name, call_type)                                                                 \
    static pt_status name##_with_scratch(pt_device *device, const call_type *call) {                         \
        int64_t bytes = 0;                                                                                   \
        PT_TRY(device->backend->scratch.name(device, call, &bytes));                                         \
        if (bytes > 0)                                                                                       \
            PT_TRY(pt_tensor_take(device, PT_U8, PT_SHAPE(bytes),                                            \
                                  (pt_label){PT_FOR_WORKSPACE, #name, "scratch"}, &device->scratch));        \
        pt_status status = device->backend->kernels->name(device, call);                                     \
        pt_tensor_release(&device->scratch);                                                                 \
        return status;                                                                                       \
    }
PT_FOR_EACH_KERNEL_WITH_SCRATCH(DEFINE_WITH_SCRATCH)

#define GIVE_SCRATCH(name, call_type)                                                                        \
    if (backend->scratch.name)                                                                               \
        device->kernels->name = name##_with_scratch;

pt_status pt_device_open(pt_device *device, const pt_backend *backend, pt_device_request request) {
    *device = (pt_device){.backend = backend, .kernels = {*backend->kernels}, .request = request};
    PT_FOR_EACH_KERNEL_WITH_SCRATCH(GIVE_SCRATCH)
    return backend->open(device);
}

void pt_device_close(pt_device *device) {
    if (!device->backend)
        return;
    pt_allocator_destroy(device);
    if (!device->is_lost)
        device->backend->close(device);
    pt_watchdog_stop(&device->watchdog);
    *device = (pt_device){0};
}

pt_status pt_device_take_workspace(pt_device *device, int64_t bytes) {
    pt_label label = {PT_FOR_WORKSPACE, "cuBLAS", "workspace", PT_LASTING};
    return bytes > 0 ? pt_tensor_take(device, PT_U8, PT_SHAPE(bytes), label, &device->workspace) : PT_OK;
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
