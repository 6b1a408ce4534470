#include "runtime/device/kernel_work.h"

#include "runtime/cuda/footprint.h"

static double size_of(pt_type type) {
    return (double)pt_type_size(type);
}

pt_kernel_work pt_streaming_work(const char *name, pt_type type, int64_t count, double passes) {
    return (pt_kernel_work){name, .bytes = passes * (double)count * size_of(type), .launches = count > 0};
}

static void add_pass(pt_kernel_work *work, double bytes) {
    work->bytes += bytes;
    work->launches++;
}

/* cuBLAS wants every matrix's rows, as stored, to be whole multiples of 16 bytes and to start on one. */
static bool is_fast(const void *matrix, pt_type type, int64_t width, pt_strides strides, int64_t batches) {
    int64_t counts = width | strides.row | (batches > 1 ? strides.batch : 0);
    return ((uintptr_t)matrix | (uintptr_t)(counts * pt_type_size(type))) % 16 == 0;
}

pt_kernel_work pt_matmul_work(const pt_matmul *call) {
    pt_matmul product = pt_matmul_spelled_out(call);
    pt_kernel_work work = {product.transpose_a   ? "matmul TN"
                           : product.transpose_b ? "matmul NT"
                                                 : "matmul NN"};
    double rows = (double)product.rows, columns = (double)product.columns, depth = (double)product.depth;
    double result = (double)product.batches * rows * columns * size_of(product.c_type);
    if (rows * columns * depth == 0)
        return work;
    work.flops = 2 * (double)product.batches * rows * columns * depth;
    add_pass(&work, (double)product.batches * (rows + columns) * depth * size_of(product.type) +
                        (1 + product.accumulate) * result);
    pt_matmul fused = pt_cuda_fused_part(&product);
    if (fused.bias != product.bias || fused.relu != product.relu)
        add_pass(&work, 2 * result);
    work.slow_products =
        product.type != PT_F32 &&
        !(is_fast(product.a, product.type, product.transpose_a ? product.rows : product.depth,
                  product.a_strides, product.batches) &&
          is_fast(product.b, product.type, product.transpose_b ? product.depth : product.columns,
                  product.b_strides, product.batches) &&
          is_fast(product.c, product.c_type, product.columns, product.c_strides, product.batches));
    return work;
}

/* Backward finds the scores again, and so has five products to forward's two. On a GPU it is two kernels,
 * which both find the scores and their gradient. It counts as if there were one document, and no padding. */
pt_kernel_work pt_fused_attention_work(const pt_attention *call, bool is_cpu) {
    bool goes_back = call->task != PT_PASS_FORWARD;
    int kernels = 1 + (goes_back && !is_cpu);
    double queries = (double)call->mask.queries, keys = (double)call->mask.keys,
           seeing = queries < keys ? queries : keys;
    double scores = call->mask.causal ? seeing * (keys - (seeing - 1) / 2) : queries * keys;
    double each = (double)(call->samples * call->head_size), by_query = each * (double)call->heads * queries,
           by_key = each * (double)call->kv_heads * keys;
    return (pt_kernel_work){goes_back ? "attention backward" : "attention",
                            2 * (goes_back ? 3 + 2 * kernels : 2) * each * (double)call->heads * scores,
                            (goes_back ? 2 + 2 * kernels : 2) * (by_query + by_key) * size_of(call->type),
                            call->samples > 0 ? kernels : 0, .is_attention = !is_cpu};
}

pt_kernel_work pt_softmax_work(const pt_softmax *call) {
    double passes = (call->probability_gradient ? 2 : 1) * (1 + sizeof(float) / size_of(call->type));
    return pt_streaming_work("softmax", call->type, call->batches * call->rows * call->columns, passes);
}

static void add_slice(pt_kernel_work *work, const pt_convolution *call, int64_t channels,
                      bool has_weight_copy) {
    const pt_window *window = &call->window;
    double size = size_of(call->type), growth = (double)channels / (double)window->channels;
    double input = (double)window->samples * (double)pt_convolution_inputs(call) * size,
           output = (double)window->samples * (double)pt_convolution_outputs(call) * size,
           weights = (double)pt_convolution_weights(call) * size;
    bool finds_weights = call->task == PT_PASS_BACKWARD_WEIGHTS;
    double gradient = weights / size * sizeof(float) * (1 + call->accumulate);
    work->flops += 2 * output / size * growth * weights / size / (double)call->out_channels;
    add_pass(work,
             growth * input + output + (finds_weights && !has_weight_copy ? gradient : growth * weights));
    if (channels != window->channels)
        add_pass(work, (1 + growth) * input);
    if (has_weight_copy)
        add_pass(work, growth * weights + (finds_weights ? gradient : weights));
}

pt_kernel_work pt_convolution_work(const pt_convolution *call, bool on_host) {
    static const char *const names[] = {"convolve", "convolve backward data", "convolve backward weights"};
    pt_kernel_work work = {names[call->task]};
    pt_cudnn_fitting fitting =
        on_host ? (pt_cudnn_fitting){call->window.channels, INT64_MAX / 2} : pt_cudnn_fit(call);
    for (int64_t first = 0; first < call->window.samples && fitting.most_samples > 0;
         first += fitting.most_samples) {
        pt_convolution slice = pt_convolution_slice(call, first, fitting.most_samples);
        add_slice(&work, &slice, fitting.channels, fitting.weight_bytes > 0);
        if (!on_host && (call->bias || call->relu))
            add_pass(&work, 2 * (double)slice.window.samples * (double)pt_convolution_outputs(call) *
                                size_of(call->type));
        work.slow_products += call->type != PT_F32 && call->groups == 1 &&
                              (fitting.channels | call->out_channels) % PT_ROW_ALIGNMENT != 0;
    }
    return work;
}

pt_kernel_work pt_pooling_work(const pt_pooling *call, bool goes_back) {
    const pt_window *window = &call->window;
    int64_t planes = window->samples * window->channels;
    pt_kernel_work work = pt_streaming_work(goes_back ? "pool backward" : "pool", call->type,
                                            planes * window->height * window->width, 1);
    work.bytes += (double)(planes * window->out_height * window->out_width) *
                  (size_of(call->type) + (call->choices ? size_of(PT_U16) : 0));
    return work;
}

pt_kernel_work pt_layer_norm_work(const pt_layer_norm *call) {
    int64_t count = call->rows * call->width;
    if (call->task == PT_PASS_FORWARD)
        return pt_streaming_work("layer_norm", call->type, count, call->addends[0] ? 4 : 2);
    if (call->task == PT_PASS_BACKWARD_DATA)
        return pt_streaming_work("layer_norm backward data", call->type, count,
                                 call->gradient_addend ? 4 : 3);
    pt_kernel_work work = pt_streaming_work("layer_norm backward weights", call->type, count, 2);
    work.launches = 1; /* no rows have sums too */
    return work;
}

pt_kernel_work pt_update_work(const pt_update *call) {
    double passes = 2 + (call->rule != PT_MUON) +
                    2 * ((call->first_moments != NULL) + (call->second_moments != NULL)) +
                    (call->copy ? 0.5 : 0);
    return pt_streaming_work("update", PT_F32, call->table.elements.count, passes);
}
