#include "runtime/cuda/footprint.h"

#include "runtime/memory/allocator.h"

int64_t pt_cuda_workspace_bytes(int major) {
    bool is_hopper = major >= 9 || major == 0; /* from which on cuBLAS asks for more */
    return (is_hopper ? 32 * PT_MIB : (int64_t)PT_CUDA_MOST_BLOCKS * PT_CUDA_PART_BYTES) +
           PT_CUDA_TICKET_BYTES;
}

/* cuBLASLt takes 32-bit sizes, and a product with a vector is better left to cuBLAS. */
pt_matmul pt_cuda_fused_part(const pt_matmul *product) {
    pt_matmul fused = *product;
    bool suits = pt_max(pt_max(product->rows, product->columns), product->depth) <= INT32_MAX &&
                 product->columns > 1 && product->depth > 1;
    fused.bias = suits ? product->bias : NULL;
    fused.relu &= suits && product->may_drop_nan;
    return fused;
}

pt_status pt_cuda_attend_scratch(pt_device *device, const pt_attention *attention, int64_t *bytes) {
    if (attention->is_fused && attention->task != PT_PASS_FORWARD)
        *bytes = attention->samples * attention->heads *
                 pt_attention_padded_queries(attention->mask.queries) * (int64_t)sizeof(float);
    return PT_OK;
}

pt_cudnn_fitting pt_cudnn_fit(const pt_convolution *convolution) {
    const pt_window *window = &convolution->window;
    bool is_short = convolution->type != PT_F32;
    int64_t size = pt_type_size(convolution->type);
    pt_cudnn_fitting fitting = {is_short && convolution->groups == 1
                                    ? pt_round_up(window->channels, PT_ROW_ALIGNMENT)
                                    : window->channels};
    int64_t inputs = window->height * window->width * fitting.channels;
    if (pt_convolution_weights(convolution) <= INT32_MAX / PT_ROW_ALIGNMENT)
        fitting.most_samples = INT32_MAX / pt_max(inputs, pt_convolution_outputs(convolution));
    if (fitting.most_samples > PT_ROW_ALIGNMENT) /* so that every slice starts on 16 bytes */
        fitting.most_samples -= fitting.most_samples % PT_ROW_ALIGNMENT;
    bool is_padded = fitting.channels != window->channels;
    if (is_padded)
        fitting.input_bytes =
            pt_round_up(pt_min(window->samples, fitting.most_samples) * inputs * size, PT_ALIGNMENT);
    if (is_padded || (is_short && convolution->task == PT_PASS_BACKWARD_WEIGHTS))
        fitting.weight_bytes = pt_round_up(convolution->out_channels * pt_window_taps(window) *
                                               (fitting.channels / convolution->groups) * size,
                                           PT_ALIGNMENT);
    return fitting;
}

/* Most algorithms that need any workspace transform each operand once. */
int64_t pt_cudnn_guess_scratch(const pt_convolution *convolution, bool at_most) {
    if (convolution->window.samples == 0)
        return 0;
    pt_cudnn_fitting fitting = pt_cudnn_fit(convolution);
    int64_t operands = convolution->window.samples *
                           (pt_convolution_inputs(convolution) + pt_convolution_outputs(convolution)) +
                       pt_convolution_weights(convolution);
    return fitting.input_bytes + fitting.weight_bytes +
           (at_most ? PT_CUDNN_MOST_WORKSPACE
                    : pt_min(operands * pt_type_size(convolution->type), PT_CUDNN_MOST_WORKSPACE));
}
