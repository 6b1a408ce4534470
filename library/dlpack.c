/* Tensors to and from other libraries. */
#include "library/handles.h"

#include <dlpack/dlpack.h>
#include <string.h>

static const DLDataType types[] = {[PTRAIN_FP32] = {kDLFloat, 32, 1},
                                   [PTRAIN_FP16] = {kDLFloat, 16, 1},
                                   [PTRAIN_BF16] = {kDLBfloat, 16, 1},
                                   [PTRAIN_INT64] = {kDLInt, 64, 1},
                                   [PTRAIN_UINT8] = {kDLUInt, 8, 1}};

static pt_status find_type(DLDataType given, pt_type *type) {
    for (int i = 0; i < PT_LENGTH(types); i++)
        if (given.code == types[i].code && given.bits == types[i].bits && given.lanes == 1)
            return pt_handle_type((ptrain_type)i, type);
    return PT_REFUSE(
        "a tensor is fp32, fp16, bf16, int64 or uint8, and DLPack's type %d of %d bits is none of them",
        given.code, given.bits);
}

static pt_status find_device(ptrain_context *context, DLDevice given, ptrain_device **device) {
    if (given.device_type == kDLCPU || given.device_type == kDLCUDAHost)
        return ptrain_device_find(context, "cpu", device);
    return given.device_type == kDLCUDA
               ? ptrain_device_find(context, pt_phrase_of("cuda:%d", given.device_id).text, device)
               : PT_REFUSE("DLPack's device type %d is neither the CPU nor CUDA", (int)given.device_type);
}

static bool is_row_major(const DLTensor *given) {
    int64_t stride = 1;
    for (int axis = given->ndim - 1; axis >= 0 && given->strides; stride *= given->shape[axis--])
        if (given->shape[axis] > 1 && given->strides[axis] != stride)
            return false;
    return true;
}

/* From the first element, in elements; strides may be negative. */
static pt_range span_of(const DLTensor *given) {
    int64_t lowest = 0, highest = 0;
    for (int axis = 0; axis < given->ndim; axis++) {
        lowest += pt_min(given->strides[axis], 0) * (given->shape[axis] - 1);
        highest += pt_max(given->strides[axis], 0) * (given->shape[axis] - 1);
    }
    return (pt_range){lowest, highest - lowest + 1};
}

static void gather(const DLTensor *given, const char *first, int64_t count, int64_t size, char *to) {
    for (int64_t index = 0; index < count; index++) {
        int64_t offset = 0, rest = index;
        for (int axis = given->ndim - 1; axis >= 0; rest /= given->shape[axis--])
            offset += rest % given->shape[axis] * given->strides[axis];
        memcpy(to + index * size, first + offset * size, (size_t)size);
    }
}

/* Strided elements are put in order on the host. */
static pt_status copy_elements(ptrain_device *device, const DLTensor *given, const pt_tensor *to) {
    int64_t count = pt_tensor_count(to), size = pt_type_size(to->type);
    if (count == 0)
        return PT_OK;
    const char *first = (const char *)given->data + given->byte_offset;
    if (is_row_major(given)) {
        PT_TRY(pt_tensor_copy(device->open, to->data, (pt_tensor[]){pt_elements_at(first, to->type, count)}));
        return ptrain_device_wait(device);
    }
    pt_range span = span_of(given);
    pt_view from = {0}, ordered = {0};
    pt_status status = pt_view_open(&from, &device->copier, device->open,
                                    pt_elements_at(first + span.first * size, to->type, span.count), to->type,
                                    PT_VIEW_CONTENT);
    if (status == PT_OK)
        status = pt_view_open(&ordered, &device->copier, device->open, *to, to->type, PT_VIEW_ZEROS);
    if (status == PT_OK) {
        gather(given, (const char *)from.data - span.first * size, count, size, ordered.data);
        status = pt_view_write_back(&ordered, &device->copier, device->open);
    }
    pt_view_close(&from);
    pt_view_close(&ordered);
    return status;
}

ptrain_status ptrain_tensor_from_dlpack(ptrain_context *context, DLManagedTensor *managed,
                                        ptrain_tensor **tensor) {
    PT_NEED_OUTPUT(tensor);
    PT_NEED(context, managed);
    const DLTensor *given = &managed->dl_tensor;
    ptrain_device *device = NULL;
    pt_type type = PT_F32;
    pt_shape shape;
    pt_tensor elements = {0};
    PT_TRY(find_type(given->dtype, &type));
    PT_TRY(find_device(context, given->device, &device));
    PT_TRY(pt_handle_shape(given->ndim, given->shape, &shape));
    PT_TRY(pt_handle_take(device, type, shape, &elements));
    PT_TRY(pt_handle_wrap(copy_elements(device, given, &elements), device, &elements, "tensor", tensor));
    if (managed->deleter)
        managed->deleter(managed);
    return PT_OK;
}

typedef struct {
    DLManagedTensor managed; /* first, so that the deleter finds the rest */
    ptrain_tensor *owner;
    int64_t strides[PT_MAX_RANK];
} loan;

static void end_loan(DLManagedTensor *managed) {
    ptrain_tensor_free(((loan *)managed)->owner);
    free(managed);
}

static pt_status lend(const ptrain_tensor *tensor, loan *loan) {
    ptrain_type type = ptrain_tensor_type(tensor);
    PT_TRY(ptrain_tensor_convert(tensor, type, &loan->owner));
    pt_tensor *elements = &loan->owner->elements;
    int gpu = tensor->device->gpu;
    int64_t stride = 1;
    for (int axis = elements->shape.rank - 1; axis >= 0; stride *= elements->shape.size[axis--])
        loan->strides[axis] = stride;
    loan->managed = (DLManagedTensor){{elements->data,
                                       {gpu < 0 ? kDLCPU : kDLCUDA, gpu < 0 ? 0 : gpu},
                                       elements->shape.rank,
                                       types[type],
                                       elements->shape.size,
                                       loan->strides},
                                      .deleter = end_loan};
    return ptrain_device_wait(tensor->device);
}

ptrain_status ptrain_tensor_to_dlpack(const ptrain_tensor *tensor, DLManagedTensor **managed) {
    PT_NEED_OUTPUT(managed);
    PT_NEED(tensor);
    loan *loan;
    PT_NEW(loan, 1);
    return PT_HAND_OUT(lend(tensor, loan), &loan->managed, managed, end_loan);
}
