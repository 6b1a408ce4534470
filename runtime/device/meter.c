#include "runtime/device/meter.h"

#include "runtime/device/plain_attention.h"

#include <math.h>
#include <string.h>

static void add_up(pt_meter_row *sum, const pt_meter_row *row) {
    sum->work.flops += row->work.flops;
    sum->work.bytes += row->work.bytes;
    sum->work.launches += row->work.launches;
    sum->work.slow_products += row->work.slow_products;
    sum->least_seconds += row->least_seconds;
    sum->seconds += row->seconds;
}

static pt_status mark(pt_device *device, pt_event **event) {
    PT_TRY(device->backend->create_event(device, true, event));
    return device->backend->record_event(device, *event, PT_STREAM_COMPUTE);
}

static pt_status begin(pt_device *device, pt_kernel_work work) {
    pt_meter *meter = device->meter;
    int row = 0;
    while (row < meter->row_count && strcmp(meter->rows[row].work.name, work.name) != 0)
        row++;
    if (row == meter->row_count) {
        PT_GROW(meter->rows, meter->row_count);
        meter->rows[meter->row_count++] = (pt_meter_row){{work.name, .is_attention = work.is_attention}};
    }
    pt_roofline rates = meter->roofline;
    double least = rates.bytes > 0
                       ? fmax(work.flops / (work.is_attention ? rates.attention_flops : rates.flops),
                              work.bytes / rates.bytes)
                       : 0;
    add_up(&meter->rows[row], &(pt_meter_row){work, least});
    if (!meter->is_timed)
        return PT_OK;
    PT_GROW(meter->spans, meter->span_count);
    meter->spans[meter->span_count++] = (pt_meter_span){row};
    return mark(device, &meter->spans[meter->span_count - 1].start);
}

static pt_status end(pt_device *device) {
    pt_meter *meter = device->meter;
    return meter->is_timed ? mark(device, &meter->spans[meter->span_count - 1].end) : PT_OK;
}

#define RUN(work, kernel, ...)                                                                               \
    PT_TRY(begin(device, work));                                                                             \
    PT_TRY(device->meter->inner.kernel(device, __VA_ARGS__));                                                \
    return end(device)

static pt_kernel_work conversion(const char *name, int64_t count, pt_type from, pt_type to) {
    return pt_streaming_work(name, PT_U8, count, (double)(pt_type_size(from) + pt_type_size(to)));
}

/* A sum is written even where it has no terms. */
static pt_kernel_work summing(const char *name, pt_type type, int64_t count, double passes) {
    pt_kernel_work work = pt_streaming_work(name, type, count, passes);
    work.launches = 1;
    return work;
}

static pt_status convert(pt_device *device, int64_t count, pt_type from_type, const void *from,
                         pt_type to_type, void *to) {
    RUN(conversion("convert", count, from_type, to_type), convert, count, from_type, from, to_type, to);
}

static pt_status copy_rows(pt_device *device, const pt_row_copy *call) {
    RUN(conversion("copy_rows", call->batches * call->rows * call->columns, call->from_type, call->to_type),
        copy_rows, call);
}

static pt_status transpose(pt_device *device, pt_type type, int64_t batches, int64_t rows, int64_t columns,
                           const void *input, void *output) {
    RUN(pt_streaming_work("transpose", type, batches * rows * columns, 2), transpose, type, batches, rows,
        columns, input, output);
}

static pt_status fill(pt_device *device, const pt_fill *how, int64_t count, void *values) {
    RUN(pt_streaming_work("fill", how->type, count, 1), fill, how, count, values);
}

static pt_status dequantise(pt_device *device, int64_t count, const pt_nf4_block *blocks, pt_type type,
                            void *values) {
    RUN(pt_streaming_work("dequantise", PT_U8, pt_nf4_bytes(count) + count * pt_type_size(type), 1),
        dequantise, count, blocks, type, values);
}

static pt_status add(pt_device *device, pt_type type, int64_t count, const void *a, const void *b,
                     void *sum) {
    RUN(pt_streaming_work("add", type, count, 3), add, type, count, a, b, sum);
}

static pt_status add_row(pt_device *device, pt_type type, int64_t rows, int64_t columns, const void *matrix,
                         const float *row, void *sum) {
    RUN(pt_streaming_work("add_row", type, rows * columns, 2), add_row, type, rows, columns, matrix, row,
        sum);
}

static pt_status scale(pt_device *device, pt_type type, int64_t count, float factor, const void *input,
                       void *output) {
    RUN(pt_streaming_work("scale", type, count, 2), scale, type, count, factor, input, output);
}

static pt_status multiply(pt_device *device, const pt_multiplication *call) {
    RUN(pt_streaming_work(call->gradient ? "multiply backward" : "multiply", call->type, call->count,
                          3 + (call->a_gradient != NULL) + (call->b_gradient != NULL)),
        multiply, call);
}

static pt_status activate(pt_device *device, pt_activation activation, pt_type type, int64_t count,
                          const void *input, void *output) {
    RUN(pt_streaming_work("activate", type, count, 2), activate, activation, type, count, input, output);
}

static pt_status activate_backward(pt_device *device, pt_activation activation, pt_type type, int64_t count,
                                   const void *saved, const void *from, void *to) {
    RUN(pt_streaming_work("activate backward", type, count, 3), activate_backward, activation, type, count,
        saved, from, to);
}

static pt_status dropout(pt_device *device, const pt_dropout *how, pt_type type, int64_t count,
                         const void *input, void *output) {
    RUN(pt_streaming_work("dropout", type, count, 2), dropout, how, type, count, input, output);
}

static pt_status embed(pt_device *device, const pt_lookup *lookup, const void *table, void *output) {
    RUN(pt_streaming_work("embed", lookup->type, lookup->count * lookup->width, 2), embed, lookup, table,
        output);
}

/* As if no token came twice, each row of the table is read and written. */
static pt_status embed_backward(pt_device *device, const pt_lookup *lookup, const void *gradient,
                                float *table) {
    double bytes = (double)pt_type_size(lookup->type) + 2 * sizeof(float);
    RUN(pt_streaming_work("embed backward", PT_U8, lookup->count * lookup->width, bytes), embed_backward,
        lookup, gradient, table);
}

static pt_status matmul(pt_device *device, const pt_matmul *call) {
    RUN(pt_matmul_work(call), matmul, call);
}

static pt_status sum_columns(pt_device *device, pt_type type, int64_t rows, int64_t columns, int64_t stride,
                             const void *matrix, pt_gradient sums) {
    RUN(summing("sum_columns", type, rows * columns, 1), sum_columns, type, rows, columns, stride, matrix,
        sums);
}

static pt_status attend(pt_device *device, const pt_attention *call) {
    if (pt_attention_is_plain(device, call)) /* its kernels come by one at a time */
        return device->meter->inner.attend(device, call);
    RUN(pt_fused_attention_work(call, device->backend->is_cpu), attend, call);
}

static pt_status softmax(pt_device *device, const pt_softmax *call) {
    RUN(pt_softmax_work(call), softmax, call);
}

static pt_status rotate(pt_device *device, const pt_rotation *call) {
    RUN(pt_streaming_work("rotate", call->type, call->rows * call->heads * call->head_size, 2), rotate, call);
}

static pt_status convolve(pt_device *device, const pt_convolution *call) {
    RUN(pt_convolution_work(call, device->backend->is_cpu), convolve, call);
}

static pt_status pool(pt_device *device, const pt_pooling *call, const void *input, void *output) {
    RUN(pt_pooling_work(call, false), pool, call, input, output);
}

static pt_status pool_backward(pt_device *device, const pt_pooling *call, const void *from, void *to) {
    RUN(pt_pooling_work(call, true), pool_backward, call, from, to);
}

static pt_status layer_norm(pt_device *device, const pt_layer_norm *call) {
    RUN(pt_layer_norm_work(call), layer_norm, call);
}

static pt_status sum_channels(pt_device *device, const pt_channel_sums *call) {
    RUN(summing(call->gradient ? "sum_channels backward" : "sum_channels", call->type,
                call->rows * call->channels,
                call->relu_output ? 4
                : call->gradient  ? 2
                                  : 1),
        sum_channels, call);
}

static pt_status batch_norm(pt_device *device, const pt_batch_norm *call) {
    RUN(pt_streaming_work("batch_norm", PT_F64, call->channels, 8), batch_norm, call);
}

static pt_status scale_channels(pt_device *device, const pt_channel_scaling *call) {
    int passes = 1 + (call->input != NULL) + (call->gradient || call->addend);
    RUN(pt_streaming_work(call->gradient ? "scale_channels backward" : "scale_channels", call->type,
                          call->rows * call->channels, passes),
        scale_channels, call);
}

static pt_status cross_entropy(pt_device *device, const pt_cross_entropy *call) {
    RUN(pt_streaming_work("cross_entropy", call->type, call->rows * call->stride, call->gradient ? 2 : 1),
        cross_entropy, call);
}

static pt_status pointwise_loss(pt_device *device, const pt_pointwise_loss *call) {
    double bytes = (double)pt_type_size(call->type) * (call->gradient ? 2 : 1) + sizeof(float);
    RUN(pt_streaming_work("pointwise_loss", PT_U8, call->count, bytes), pointwise_loss, call);
}

static pt_status sum_squares(pt_device *device, const pt_squares *call) {
    RUN(summing("sum_squares", PT_F32, call->table.elements.count, 1), sum_squares, call);
}

static pt_status begin_update(pt_device *device, const pt_update_start *call) {
    RUN(pt_streaming_work("begin_update", PT_U8, sizeof *call->state, 2), begin_update, call);
}

static pt_status update(pt_device *device, const pt_update *call) {
    RUN(pt_update_work(call), update, call);
}

static pt_status combine(pt_device *device, const pt_combination *call) {
    int64_t bytes =
        pt_type_size(PT_F32) + (call->b ? pt_type_size(call->type) : 0) + pt_type_size(call->result_type);
    RUN(pt_streaming_work("combine", PT_U8, call->count, (double)bytes), combine, call);
}

#define KERNEL(name) .name = (name),

void pt_meter_attach(pt_meter *meter, pt_device *device) {
    meter->inner = *device->kernels;
    *device->kernels = (pt_kernels){PT_FOR_EACH_KERNEL(KERNEL)};
    device->meter = meter;
}

static int compare_rows(const void *first, const void *second) {
    const pt_meter_row *a = first, *b = second;
    double difference = a->seconds != b->seconds               ? b->seconds - a->seconds
                        : a->least_seconds != b->least_seconds ? b->least_seconds - a->least_seconds
                                                               : b->work.bytes - a->work.bytes;
    return difference != 0 ? (difference > 0) - (difference < 0) : strcmp(a->work.name, b->work.name);
}

pt_status pt_meter_detach(pt_meter *meter, pt_device *device) {
    *device->kernels = meter->inner;
    device->meter = NULL;
    pt_status status = PT_OK;
    for (; meter->span_count > 0; meter->span_count--) {
        pt_meter_span *span = &meter->spans[meter->span_count - 1];
        double seconds = 0;
        if (status == PT_OK && span->end)
            status = device->backend->time_events(device, span->start, span->end, &seconds);
        meter->rows[span->row].seconds += seconds;
        pt_device_destroy_event(device, &span->start);
        pt_device_destroy_event(device, &span->end);
    }
    if (meter->rows)
        qsort(meter->rows, (size_t)meter->row_count, sizeof *meter->rows, compare_rows);
    return status;
}

void pt_meter_destroy(pt_meter *meter) {
    free(meter->rows);
    free(meter->spans);
    *meter = (pt_meter){0};
}

pt_meter_row pt_meter_total(const pt_meter *meter) {
    pt_meter_row total = {{"total"}};
    for (int row = 0; row < meter->row_count; row++)
        add_up(&total, &meter->rows[row]);
    return total;
}
