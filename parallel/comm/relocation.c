#include "parallel/comm/relocation.h"

#include <string.h>

#define CHUNK_BYTES (4 * PT_MIB)

/* A tensor, and pinned memory that its device can reach. */
typedef struct {
    pt_device *device;
    pt_tensor tensor;
    void *pinned;
} end;

static pt_status copy_and_wait(pt_world *world, pt_device *device, pt_direction direction, void *to,
                               const void *from, int64_t bytes) {
    PT_TRY(device->backend->copy(device, PT_STREAM_COMPUTE, direction, to, from, bytes));
    return pt_host_await_compute(world, device, "a tensor's move");
}

static pt_status carry(pt_world *world, end *from, end *to) {
    const pt_tensor *source = &from->tensor;
    PT_TRY(pt_tensor_take(to->device, source->type, source->shape, pt_block_holding(source->block)->label,
                          &to->tensor));
    PT_TRY(from->device->backend->pin(from->device, CHUNK_BYTES, &from->pinned));
    PT_TRY(to->device->backend->pin(to->device, CHUNK_BYTES, &to->pinned));
    for (int64_t first = 0, total = pt_tensor_bytes(source); first < total; first += CHUNK_BYTES) {
        int64_t bytes = pt_min(CHUNK_BYTES, total - first);
        PT_TRY(copy_and_wait(world, from->device, PT_TO_HOST, from->pinned, (char *)source->data + first,
                             bytes));
        memcpy(to->pinned, from->pinned, (size_t)bytes);
        PT_TRY(copy_and_wait(world, to->device, PT_TO_DEVICE, (char *)to->tensor.data + first, to->pinned,
                             bytes));
    }
    return PT_OK;
}

pt_status pt_tensor_relocate(pt_world *world, pt_tensor *tensor, pt_device *to) {
    if (!tensor->block)
        return PT_REFUSE("a tensor that only borrows its memory can't be moved");
    end source = {pt_block_device(tensor->block), *tensor}, target = {to};
    if (source.device == to)
        return PT_OK;
    pt_status status = carry(world, &source, &target);
    pt_device_unpin(source.device, &source.pinned);
    pt_device_unpin(to, &target.pinned);
    pt_tensor_release(status == PT_OK ? tensor : &target.tensor);
    if (status == PT_OK)
        *tensor = target.tensor;
    return status;
}
