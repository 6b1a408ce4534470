#include "parallel/comm/host_copy.h"

#include "runtime/base/math/half_floats.h"
#include "runtime/io/formats/array.h"

#include <math.h>
#include <string.h>

#define CHUNK_BYTES (4 * PT_MIB)

static int64_t whole_part(double value) {
    return isnan(value) ? 0 : value >= 0x1p63 ? INT64_MAX : value <= -0x1p63 ? INT64_MIN : (int64_t)value;
}

static void store(pt_type type, void *elements, int64_t index, double value) {
    switch (type) {
    case PT_I64:
        ((int64_t *)elements)[index] = whole_part(value);
        break;
    case PT_U8:
        ((uint8_t *)elements)[index] = (uint8_t)pt_min(pt_max(whole_part(value), 0), UINT8_MAX);
        break;
    case PT_F32:
        ((float *)elements)[index] = (float)value;
        break;
    default:
        ((uint16_t *)elements)[index] = type == PT_F16 ? pt_to_f16((float)value) : pt_to_bf16((float)value);
    }
}

void pt_convert_on_host(int64_t count, pt_type from_type, const void *from, pt_type to_type, void *to) {
    const pt_array array = {from, from_type, PT_SHAPE(count)};
    if (count == 0)
        return;
    if (from_type == to_type)
        memcpy(to, from, (size_t)(count * pt_type_size(to_type)));
    else if (to_type == PT_F32)
        pt_array_read(&array, (pt_range){0, count}, to);
    else
        for (int64_t i = 0; i < count; i++)
            store(to_type, to, i, pt_array_at(&array, i));
}

pt_tensor pt_elements_at(const void *data, pt_type type, int64_t count) {
    return (pt_tensor){(void *)data, PT_SHAPE(count), type};
}

pt_status pt_copy_pinned(pt_world *world, pt_device *device, pt_direction direction, void *data, void *pinned,
                         int64_t bytes) {
    bool inward = direction == PT_TO_DEVICE;
    PT_TRY(device->backend->copy(device, PT_STREAM_COMPUTE, direction, inward ? data : pinned,
                                 inward ? pinned : data, bytes));
    return pt_host_await_compute(world, device, "a copy between the host and its device");
}

static pt_status carry_chunk(pt_host_copier *copier, pt_direction direction, pt_tensor chunk, pt_type type,
                             void *host) {
    bool inward = direction == PT_TO_DEVICE;
    if (inward)
        pt_convert_on_host(pt_tensor_count(&chunk), type, host, chunk.type, copier->pinned);
    PT_TRY(pt_copy_pinned(copier->world, copier->device, direction, chunk.data, copier->pinned,
                          pt_tensor_bytes(&chunk)));
    if (!inward)
        pt_convert_on_host(pt_tensor_count(&chunk), chunk.type, copier->pinned, type, host);
    return PT_OK;
}

static pt_status carry(pt_host_copier *copier, pt_device *device, pt_direction direction,
                       const pt_tensor *tensor, pt_type type, void *host) {
    copier->device = device;
    if (!copier->pinned)
        PT_TRY(device->backend->pin(device, CHUNK_BYTES, &copier->pinned));
    int64_t total = pt_tensor_count(tensor), most = CHUNK_BYTES / pt_type_size(tensor->type);
    for (int64_t first = 0; first < total; first += most)
        PT_TRY(carry_chunk(copier, direction,
                           pt_elements_at(pt_element(tensor->type, tensor->data, first), tensor->type,
                                          pt_min(most, total - first)),
                           type, pt_element(type, host, first)));
    return PT_OK;
}

pt_status pt_copy_to_host(pt_host_copier *copier, pt_device *device, const pt_tensor *from, pt_type type,
                          void *to) {
    if (!device->backend->has_host_memory)
        return carry(copier, device, PT_TO_HOST, from, type, to);
    pt_convert_on_host(pt_tensor_count(from), from->type, from->data, type, to);
    return PT_OK;
}

pt_status pt_copy_to_device(pt_host_copier *copier, pt_device *device, pt_type type, const void *from,
                            const pt_tensor *to) {
    if (!device->backend->has_host_memory)
        return carry(copier, device, PT_TO_DEVICE, to, type, (void *)from);
    pt_convert_on_host(pt_tensor_count(to), type, from, to->type, to->data);
    return PT_OK;
}

void pt_host_copier_close(pt_host_copier *copier) {
    pt_device_unpin(copier->device, &copier->pinned);
}

pt_status pt_view_open(pt_view *view, pt_host_copier *copier, pt_device *device, pt_tensor original,
                       pt_type type, pt_view_start start) {
    *view = (pt_view){original, type};
    if (device->backend->has_host_memory && original.data && original.type == type) {
        view->data = original.data;
        return start == PT_VIEW_ZEROS ? device->backend->zero(device, view->data, pt_tensor_bytes(&original))
                                      : PT_OK;
    }
    char *copy;
    PT_NEW(copy, pt_tensor_count(&original) * pt_type_size(type));
    view->data = copy;
    return start == PT_VIEW_CONTENT && original.data ? pt_copy_to_host(copier, device, &original, type, copy)
                                                     : PT_OK;
}

pt_status pt_view_write_back(const pt_view *view, pt_host_copier *copier, pt_device *device) {
    return !view->original.data || view->data == view->original.data
               ? PT_OK
               : pt_copy_to_device(copier, device, view->type, view->data, &view->original);
}

void pt_view_close(pt_view *view) {
    if (view->data != view->original.data)
        free(view->data);
    *view = (pt_view){0};
}

pt_status pt_tensor_relocate(pt_world *world, pt_tensor *tensor, pt_device *to) {
    if (!tensor->block)
        return PT_REFUSE("a tensor that only borrows its memory can't be moved");
    if (pt_block_device(tensor->block) == to)
        return PT_OK;
    pt_host_copier out = {world}, in = {world};
    pt_tensor moved;
    pt_view view;
    PT_TRY(pt_tensor_take(to, tensor->type, tensor->shape, pt_block_holding(tensor->block)->label, &moved));
    pt_status status =
        pt_view_open(&view, &out, pt_block_device(tensor->block), *tensor, tensor->type, PT_VIEW_CONTENT);
    if (status == PT_OK)
        status = pt_copy_to_device(&in, to, tensor->type, view.data, &moved);
    pt_view_close(&view);
    pt_host_copier_close(&out);
    pt_host_copier_close(&in);
    pt_tensor_release(status == PT_OK ? tensor : &moved);
    *tensor = status == PT_OK ? moved : *tensor;
    return status;
}
