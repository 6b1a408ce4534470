/* The arithmetic. Tensors are copied to dense floats with the channels innermost, so that every pass comes
 * down to adding a multiple of one short row to another. */
#include "cudnn/convolution.h"
#include "device/short_floats.h"

#include <stdlib.h>

/* Sanitizers would make these many times slower, and they touch only the dense copies. */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

/* One tap of the filter at one pixel. `inputs` and `outputs` count the channels of a group. */
struct tap {
    enum pass pass;
    int64_t groups, inputs, outputs;
    int64_t first; /* the channel at which a sum starts */
};

static float narrow(cudnnDataType_t type, float value) {
    return type == CUDNN_DATA_HALF ? half_to_float(float_to_half(value)) : round_fraction(value, 7);
}

static float load(const struct tensor *tensor, int64_t place) {
    if (tensor->type == CUDNN_DATA_FLOAT)
        return ((const float *)tensor->data)[place];
    uint16_t bits = ((const uint16_t *)tensor->data)[place];
    return tensor->type == CUDNN_DATA_HALF ? half_to_float(bits) : bfloat_to_float(bits);
}

static void store(const struct tensor *tensor, int64_t place, float value) {
    if (tensor->type == CUDNN_DATA_FLOAT)
        ((float *)tensor->data)[place] = value;
    else
        ((uint16_t *)tensor->data)[place] =
            tensor->type == CUDNN_DATA_HALF ? float_to_half(value) : float_to_bfloat(value);
}

static float round_input(const struct convolution *convolution, bool has_tf32, float value) {
    cudnnMathType_t math = convolution->window.math;
    if (convolution->x.type != CUDNN_DATA_FLOAT || math == CUDNN_FMA_MATH)
        return value;
    if (math == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION)
        return narrow(CUDNN_DATA_HALF, value);
    return has_tf32 ? round_fraction(value, 10) : value;
}

static void finish(const struct convolution *convolution, const struct tensor *output, int64_t place,
                   float sum) {
    float value = convolution->trial ? NAN : convolution->alpha * sum;
    /* A 16-bit output would hide the order of a float sum, so it gets the sum in two rounded parts. */
    if (convolution->races && output->type != CUDNN_DATA_FLOAT && isfinite(value)) {
        float part = value * (float)(mix(convolution->order, (uint64_t)place) % 256) / 256;
        value = narrow(output->type, part) + narrow(output->type, value - part);
    }
    if (convolution->beta != 0)
        value += convolution->beta * load(output, place);
    store(output, place, value);
}

/* Fills an input's dense copy, or writes the output from its own. Images are [n][h][w][c]. The filter is
 * [h][w][group], and then a matrix whose rows run along the channels that the pass adds to. */
static void transfer(const struct convolution *convolution, const struct tensor *tensor, float *dense) {
    const int64_t *sizes = tensor->sizes, *strides = tensor->strides;
    bool is_output = tensor == output_of(convolution), is_filter = tensor == &convolution->w;
    bool turned = is_filter && convolution->pass != BACKWARD_DATA, has_tf32 = has_bfloat_and_tf32();
    int64_t pixels = sizes[H] * sizes[W], outputs = convolution->w.sizes[N] / convolution->window.groups;
    int64_t pixel_step = is_filter ? sizes[N] * sizes[C] : sizes[C], channel_step = turned ? outputs : 1;
    for (int64_t n = 0; n < sizes[N]; n++) {
        int64_t start =
            turned ? n / outputs * outputs * sizes[C] + n % outputs : n * sizes[C] * (is_filter ? 1 : pixels);
        for (int64_t pixel = 0; pixel < pixels; pixel++) {
            int64_t place = n * strides[N] + pixel / sizes[W] * strides[H] + pixel % sizes[W] * strides[W];
            float *row = dense + start + pixel * pixel_step;
            for (int64_t c = 0; c < sizes[C]; c++, place += strides[C]) {
                if (is_output)
                    finish(convolution, tensor, place, row[c * channel_step]);
                else
                    row[c * channel_step] = round_input(convolution, has_tf32, load(tensor, place));
            }
        }
    }
}

static inline int64_t rotate(int64_t index, int64_t first, int64_t count) {
    return index + first < count ? index + first : index + first - count;
}

UNCHECKED static inline void add_multiple(float *restrict sums, const float *restrict row, float factor,
                                          int64_t count) {
    for (int64_t index = 0; index < count; index++)
        sums[index] += factor * row[index];
}

UNCHECKED static inline void add_products(float *restrict sums, const float *first, const float *second,
                                          int64_t count) {
    for (int64_t index = 0; index < count; index++)
        sums[index] += first[index] * second[index];
}

UNCHECKED static void apply_tap(const struct tap *tap, float *x, float *w, float *y) {
    int64_t inputs = tap->inputs, outputs = tap->outputs;
    /* Depthwise rows would be one element long, so there the groups make the row. */
    if (inputs == 1 && outputs == 1) {
        if (tap->pass == FORWARD)
            add_products(y, x, w, tap->groups);
        else if (tap->pass == BACKWARD_DATA)
            add_products(x, w, y, tap->groups);
        else
            add_products(w, x, y, tap->groups);
        return;
    }
    int64_t rows = tap->pass == BACKWARD_DATA ? outputs : inputs;
    for (int64_t group = 0; group < tap->groups; group++, x += inputs, w += inputs * outputs, y += outputs) {
        for (int64_t step = 0; step < rows; step++) {
            int64_t row = rotate(step, tap->first, rows);
            if (tap->pass == FORWARD)
                add_multiple(y, w + row * outputs, x[row], outputs);
            else if (tap->pass == BACKWARD_DATA)
                add_multiple(x, w + row * inputs, y[row], inputs);
            else
                add_multiple(w + row * outputs, y, x[row], outputs);
        }
    }
}

static void keep_in_half(float *sums, int64_t count) {
    for (int64_t index = 0; index < count; index++)
        sums[index] = narrow(CUDNN_DATA_HALF, sums[index]);
}

static int64_t first_of(const struct convolution *convolution, int64_t count) {
    return (int64_t)(convolution->order % (uint64_t)count);
}

static void accumulate(const struct convolution *convolution, float *x, float *w, float *y) {
    const struct window *window = &convolution->window;
    const int64_t *in = convolution->x.sizes, *filter = convolution->w.sizes, *out = convolution->y.sizes;
    struct tap tap = {convolution->pass, window->groups, filter[C], filter[N] / window->groups, 0};
    tap.first = first_of(convolution, tap.pass == BACKWARD_DATA ? tap.outputs : tap.inputs);
    int64_t pixels = out[N] * out[H] * out[W], taps = filter[H] * filter[W], weights = filter[N] * filter[C];
    int64_t first_pixel = first_of(convolution, pixels);
    for (int64_t step = 0; step < pixels; step++) {
        int64_t pixel = rotate(step, first_pixel, pixels), image = pixel / (out[H] * out[W]);
        int64_t top = pixel / out[W] % out[H] * window->stride[0] - window->padding[0];
        int64_t left = pixel % out[W] * window->stride[1] - window->padding[1];
        for (int64_t index = 0; index < taps; index++) {
            int64_t row = top + index / filter[W] * window->dilation[0];
            int64_t column = left + index % filter[W] * window->dilation[1];
            if (row < 0 || row >= in[H] || column < 0 || column >= in[W])
                continue;
            float *at_x = x + ((image * in[H] + row) * in[W] + column) * in[C], *at_y = y + pixel * out[C];
            float *at_w = w + (window->mode == CUDNN_CONVOLUTION ? taps - 1 - index : index) * weights;
            apply_tap(&tap, at_x, at_w, at_y);
            /* All three, since the inputs are halves already. */
            if (window->compute == CUDNN_DATA_HALF) {
                keep_in_half(at_x, in[C]);
                keep_in_half(at_w, weights);
                keep_in_half(at_y, out[C]);
            }
        }
    }
}

void convolution_compute(const struct convolution *convolution) {
    const struct tensor *tensors[] = {&convolution->x, &convolution->w, &convolution->y};
    float *dense[3];
    for (int index = 0; index < 3; index++) {
        dense[index] = simulated_allocate((size_t)element_count(tensors[index]) * sizeof(float));
        if (tensors[index] != output_of(convolution))
            transfer(convolution, tensors[index], dense[index]);
    }
    if (!convolution->trial)
        accumulate(convolution, dense[0], dense[1], dense[2]);
    for (int index = 0; index < 3; index++) {
        if (tensors[index] == output_of(convolution))
            transfer(convolution, tensors[index], dense[index]);
        free(dense[index]);
    }
}
