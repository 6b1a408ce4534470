#include "runtime/device/meta_device.h"

#include "runtime/device/plain_attention.h"

#include <stdio.h>

/* clang-format off */
#define IDLE(name, ...) static pt_status name(pt_device *device, __VA_ARGS__) { return PT_OK; }
IDLE(convert, int64_t count, pt_type from_type, const void *from, pt_type to_type, void *to)
IDLE(copy_rows, const pt_row_copy *call)
IDLE(transpose, pt_type type, int64_t batches, int64_t rows, int64_t columns, const void *input, void *output)
IDLE(fill, const pt_fill *how, int64_t count, void *values)
IDLE(dequantise, int64_t count, const pt_nf4_block *blocks, pt_type type, void *values)
IDLE(add, pt_type type, int64_t count, const void *a, const void *b, void *sum)
IDLE(add_row, pt_type type, int64_t rows, int64_t columns, const void *matrix, const float *row, void *sum)
IDLE(scale, pt_type type, int64_t count, float factor, const void *input, void *output)
IDLE(multiply, const pt_multiplication *call)
IDLE(activate, pt_activation activation, pt_type type, int64_t count, const void *input, void *output)
IDLE(activate_backward, pt_activation activation, pt_type type, int64_t count, const void *saved, const void *from, void *to)
IDLE(dropout, const pt_dropout *how, pt_type type, int64_t count, const void *input, void *output)
IDLE(embed, const pt_lookup *lookup, const void *table, void *output)
IDLE(embed_backward, const pt_lookup *lookup, const void *output_gradient, float *table_gradient)
IDLE(matmul, const pt_matmul *call)
IDLE(sum_columns, pt_type type, int64_t rows, int64_t columns, int64_t stride, const void *matrix, pt_gradient sums)
IDLE(softmax, const pt_softmax *call)
IDLE(rotate, const pt_rotation *call)
IDLE(convolve, const pt_convolution *call)
IDLE(pool, const pt_pooling *pooling, const void *input, void *output)
IDLE(pool_backward, const pt_pooling *pooling, const void *output_gradient, void *input_gradient)
IDLE(layer_norm, const pt_layer_norm *call)
IDLE(sum_channels, const pt_channel_sums *call)
IDLE(batch_norm, const pt_batch_norm *call)
IDLE(scale_channels, const pt_channel_scaling *call)
IDLE(cross_entropy, const pt_cross_entropy *call)
IDLE(pointwise_loss, const pt_pointwise_loss *call)
IDLE(sum_squares, const pt_squares *call)
IDLE(begin_update, const pt_update_start *call)
IDLE(update, const pt_update *call)
IDLE(combine, const pt_combination *call)
IDLE(copy, pt_stream stream, pt_direction direction, void *to, const void *from, int64_t bytes)
IDLE(zero, void *data, int64_t bytes)
IDLE(use_event, pt_event *event, pt_stream stream)
/* clang-format on */

static pt_status attend(pt_device *device, const pt_attention *call) {
    return pt_attention_is_plain(device, call) ? pt_attend_plainly(device, call) : PT_OK;
}

static pt_status settle(pt_meta_device *meta, int64_t *bytes) {
    meta->largest_scratch = pt_max(meta->largest_scratch, *bytes);
    *bytes = meta->assumes_the_worst ? meta->largest_scratch : *bytes;
    return PT_OK;
}

#define DEFINE_ASKING(name, call_type)                                                                       \
    static pt_status ask_about_##name(pt_device *device, const call_type *call, int64_t *bytes) {            \
        pt_device *asked = &((pt_meta_device *)device->state)->asked;                                        \
        if (asked->backend && asked->backend->scratch.name)                                                  \
            PT_TRY(asked->backend->scratch.name(asked, call, bytes));                                        \
        return settle(device->state, bytes);                                                                 \
    }
PT_FOR_EACH_KERNEL_WITH_SCRATCH(DEFINE_ASKING)

static pt_status size_convolution(pt_device *device, const pt_convolution *call, int64_t *bytes) {
    const pt_meta_target *target = &((pt_meta_device *)device->state)->target;
    PT_TRY(ask_about_convolve(device, call, bytes));
    if (!device->backend->is_cpu && (!target->real || target->autotunes))
        *bytes = pt_max(*bytes, target->platform->guess_convolution_scratch(call, target->autotunes));
    return settle(device->state, bytes);
}

static pt_status size_attention(pt_device *device, const pt_attention *call, int64_t *bytes) {
    if (pt_attention_is_plain(device, call))
        return PT_OK;
    if (device->backend->is_cpu)
        return ask_about_attend(device, call, bytes);
    PT_TRY(((pt_meta_device *)device->state)->target.platform->attention_scratch(device, call, bytes));
    return settle(device->state, bytes);
}

/* All segments start at one address, where nothing is. */
static pt_status reserve(pt_device *device, int64_t bytes, void **data) {
    const int64_t most_bytes = (int64_t)1 << 61; /* so that no sum overflows */
    *data = (void *)(uintptr_t)PT_ALIGNMENT;     /* NOLINT(performance-no-int-to-ptr) */
    return device->allocator.counters.reserved + bytes <= most_bytes ? PT_OK
                                                                     : PT_REFUSE("no machine has that much");
}

static void unreserve(pt_device *device, void *data, int64_t bytes) {
}

static void unpin(pt_device *device, void *data) {
}

static pt_status create_event(pt_device *device, bool timed, pt_event **event) {
    *event = NULL;
    return PT_OK;
}

static pt_status prepare_convolutions(pt_device *device) {
    pt_device *asked = &((pt_meta_device *)device->state)->asked;
    return asked->backend && asked->backend->prepare_convolutions
               ? asked->backend->prepare_convolutions(asked)
               : PT_OK;
}

static pt_status open_device(pt_device *device) {
    return PT_OK;
}

static void close_device(pt_device *device) {
}

#define KERNEL(name) .name = (name),
#define ASKING(name, call_type) .name = ask_about_##name,

pt_status pt_meta_device_open(pt_meta_device *meta, pt_meta_target target) {
    static const pt_kernels kernels = {PT_FOR_EACH_KERNEL(KERNEL)};
    *meta = (pt_meta_device){.target = target, .asked = target.real ? *target.real : (pt_device){0}};
    meta->asked.request.autotunes = false;
    const pt_backend *real = target.real ? target.real->backend : &(pt_backend){0};
    meta->backend = (pt_backend){real->has_host_memory,
                                 real->is_synchronous,
                                 real->is_cpu,
                                 .is_meta = true,
                                 .kernels = &kernels,
                                 .scratch = {PT_FOR_EACH_KERNEL_WITH_SCRATCH(ASKING)},
                                 .open = open_device,
                                 .close = close_device,
                                 .prepare_convolutions = prepare_convolutions,
                                 .reserve = reserve,
                                 .unreserve = unreserve,
                                 .pin = reserve,
                                 .unpin = unpin,
                                 .copy = copy,
                                 .zero = zero,
                                 .create_event = create_event,
                                 .record_event = use_event,
                                 .await_event = use_event};
    meta->backend.scratch.convolve = size_convolution;
    meta->backend.scratch.attend = size_attention;
    pt_device *device = &meta->device;
    PT_TRY(pt_device_open(device, &meta->backend, meta->asked.request));
    device->state = meta;
    device->can_fuse_attention = !target.real || target.real->can_fuse_attention;
    snprintf(device->name, sizeof device->name, "%s",
             target.real       ? target.real->name
             : target.platform ? target.platform->name
                               : "cpu");
    return pt_device_take_workspace(device, target.workspace_bytes);
}
