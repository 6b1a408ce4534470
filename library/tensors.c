/* Tensors as a program holds them: their handles, and their ways between devices, types and the host. */
#include "library/handles.h"

#include <float.h>

static const struct {
    pt_type type;
    const char *name;
} types[] = {[PTRAIN_FP32] = {PT_F32, "fp32"},
             [PTRAIN_FP16] = {PT_F16, "fp16"},
             [PTRAIN_BF16] = {PT_BF16, "bf16"},
             [PTRAIN_INT64] = {PT_I64, "int64"},
             [PTRAIN_UINT8] = {PT_U8, "uint8"}};

pt_status pt_handle_type(ptrain_type given, pt_type *type) {
    if ((unsigned)given >= (unsigned)PT_LENGTH(types))
        return PT_REFUSE("%d is no ptrain_type", (int)given);
    *type = types[given].type;
    return PT_OK;
}

ptrain_type pt_handle_public_type(pt_type type) {
    int index = 0;
    while (index + 1 < PT_LENGTH(types) && types[index].type != type)
        index++;
    return (ptrain_type)index;
}

const char *pt_handle_type_name(pt_type type) {
    return types[pt_handle_public_type(type)].name;
}

pt_status pt_handle_shape(int rank, const int64_t *sizes, pt_shape *shape) {
    if (rank < 0 || rank > PT_MAX_RANK)
        return PT_REFUSE("a shape has from 0 to %d sizes, not %d", PT_MAX_RANK, rank);
    if (rank > 0 && !sizes)
        return PT_REFUSE("the shape's sizes are NULL");
    *shape = (pt_shape){rank};
    for (int axis = 0; axis < rank; axis++)
        shape->size[axis] = sizes[axis];
    return pt_shape_check(*shape);
}

pt_status pt_handle_sample_shape(int rank, const int64_t *sizes, pt_shape *shape) {
    PT_TRY(pt_handle_shape(rank, sizes, shape));
    if (rank > 0 && rank < PT_MAX_RANK && pt_shape_count(*shape) > 0)
        return PT_OK;
    return PT_REFUSE("a sample's shape has from 1 to %d sizes, all above 0, unlike %s", PT_MAX_RANK - 1,
                     pt_shape_text(*shape).text);
}

pt_status pt_handle_check_rate(double learning_rate) {
    return learning_rate >= 0 && learning_rate <= FLT_MAX
               ? PT_OK
               : PT_REFUSE("a learning rate is finite and not negative, unlike %g", learning_rate);
}

pt_status pt_handle_take(ptrain_device *device, pt_type type, pt_shape shape, pt_tensor *elements) {
    PT_TRY(pt_handle_use_device(device, device->context));
    return pt_tensor_take(device->open, type, shape, (pt_label){PT_FOR_ACTIVATIONS, "tensor"}, elements);
}

static pt_status make_handle(ptrain_device *device, pt_tensor *elements, const char *name,
                             ptrain_tensor **tensor) {
    PT_TRY(pt_context_keep_name(device->context, name, &name));
    PT_NEW(*tensor, 1);
    **tensor = (ptrain_tensor){device, pt_tensor_move(elements), name};
    pt_context_hold(device->context);
    if (pt_tensor_is_private(&(*tensor)->elements))
        pt_block_rename((*tensor)->elements.block, name);
    return PT_OK;
}

pt_status pt_handle_wrap(pt_status status, ptrain_device *device, pt_tensor *elements, const char *name,
                         ptrain_tensor **tensor) {
    if (status == PT_OK)
        status = make_handle(device, elements, name, tensor);
    pt_tensor_release(elements);
    return status;
}

void ptrain_tensor_free(ptrain_tensor *tensor) {
    if (!tensor)
        return;
    pt_tensor_release(&tensor->elements);
    ptrain_close(tensor->device->context);
    free(tensor);
}

ptrain_device *ptrain_tensor_device(const ptrain_tensor *tensor) {
    return tensor ? tensor->device : NULL;
}

ptrain_type ptrain_tensor_type(const ptrain_tensor *tensor) {
    return tensor ? pt_handle_public_type(tensor->elements.type) : PTRAIN_FP32;
}

int ptrain_tensor_rank(const ptrain_tensor *tensor) {
    return tensor ? tensor->elements.shape.rank : -1;
}

const int64_t *ptrain_tensor_sizes(const ptrain_tensor *tensor) {
    return tensor ? tensor->elements.shape.size : NULL;
}

int64_t ptrain_tensor_count(const ptrain_tensor *tensor) {
    return tensor ? pt_tensor_count(&tensor->elements) : 0;
}

int64_t ptrain_tensor_bytes(const ptrain_tensor *tensor) {
    return tensor ? pt_tensor_bytes(&tensor->elements) : 0;
}

const char *ptrain_tensor_name(const ptrain_tensor *tensor) {
    return tensor ? tensor->name : NULL;
}

ptrain_status ptrain_tensor_set_name(ptrain_tensor *tensor, const char *name) {
    PT_NEED(tensor, name);
    PT_TRY(pt_context_keep_name(tensor->device->context, name, &tensor->name));
    pt_block_rename(tensor->elements.block, tensor->name);
    return PT_OK;
}

ptrain_status ptrain_tensor_move(ptrain_tensor *tensor, ptrain_device *device) {
    PT_NEED(tensor, device);
    PT_TRY(pt_handle_use_device(device, tensor->device->context));
    PT_TRY(pt_tensor_relocate(&device->context->world, &tensor->elements, device->open));
    if (tensor->device != device)
        pt_block_rename(tensor->elements.block, tensor->name);
    tensor->device = device;
    return PT_OK;
}

/* The kernel goes between fp32 and the 16-bit types, which is all that a model needs. */
pt_status pt_handle_convert(ptrain_device *device, const pt_tensor *from, pt_type type, pt_tensor *to) {
    if (from->type == type) {
        *to = pt_tensor_share(from);
        return PT_OK;
    }
    PT_TRY(pt_handle_take(device, type, from->shape, to));
    if (pt_type_is_real(from->type) && pt_type_is_real(type) && (from->type == PT_F32 || type == PT_F32))
        return device->open->kernels->convert(device->open, pt_tensor_count(from), from->type, from->data,
                                              type, to->data);
    pt_view view;
    pt_status status = pt_view_open(&view, &device->copier, device->open, *from, from->type, PT_VIEW_CONTENT);
    if (status == PT_OK)
        status = pt_copy_to_device(&device->copier, device->open, from->type, view.data, to);
    pt_view_close(&view);
    return status;
}

ptrain_status ptrain_tensor_convert(const ptrain_tensor *tensor, ptrain_type type,
                                    ptrain_tensor **converted) {
    PT_NEED_OUTPUT(converted);
    PT_NEED(tensor);
    pt_type wanted;
    pt_tensor elements = {0};
    PT_TRY(pt_handle_type(type, &wanted));
    return pt_handle_wrap(pt_handle_convert(tensor->device, &tensor->elements, wanted, &elements),
                          tensor->device, &elements, tensor->name, converted);
}

ptrain_status ptrain_tensor_read(const ptrain_tensor *tensor, ptrain_type type, void *elements,
                                 int64_t count) {
    PT_NEED(tensor, elements);
    pt_type wanted;
    PT_TRY(pt_handle_type(type, &wanted));
    if (count < ptrain_tensor_count(tensor))
        return PT_REFUSE("'%s' has %s, but there is room for %s", tensor->name,
                         pt_text_counted(ptrain_tensor_count(tensor), "element").text,
                         pt_text_number(count).text);
    return pt_copy_to_host(&tensor->device->copier, tensor->device->open, &tensor->elements, wanted,
                           elements);
}
