#include "launch/selftest/reference/reference.h"

#include <string.h>

typedef struct {
    int64_t sample, row, column, channel;
} place;

static place output_place(const pt_window *w, int64_t channels, int64_t index) {
    int64_t pixel = index / channels;
    return (place){pixel / w->out_width / w->out_height, pixel / w->out_width % w->out_height,
                   pixel % w->out_width, index % channels};
}

/* -1 in the padding. */
static int64_t input_index(const pt_window *w, place at) {
    if (at.row < 0 || at.row >= w->height || at.column < 0 || at.column >= w->width)
        return -1;
    return ((at.sample * w->height + at.row) * w->width + at.column) * w->channels + at.channel;
}

/* Every product of an input and a weight belongs to one output, so one loop serves all three tasks. */
static void add_products(const pt_convolution *c, double *sums) {
    const pt_window *w = &c->window;
    int64_t depth = w->channels / c->groups, taps = pt_window_taps(w) * depth;
    for (int64_t output = 0; output < w->samples * pt_convolution_outputs(c); output++) {
        place at = output_place(w, c->out_channels, output);
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t weight = at.channel * taps + tap;
            int64_t input = input_index(
                w, (place){at.sample,
                           at.row * w->stride - pt_window_top_padding(w) +
                               tap / depth / w->kernel * (w->gap + 1),
                           at.column * w->stride - w->padding + tap / depth % w->kernel * (w->gap + 1),
                           at.channel / (c->out_channels / c->groups) * depth + tap % depth});
            if (input >= 0 && c->task == PT_PASS_FORWARD)
                sums[output] += (double)FLOATS(c->input)[input] * FLOATS(c->weights)[weight];
            if (input >= 0 && c->task == PT_PASS_BACKWARD_DATA)
                sums[input] += (double)FLOATS(c->output)[output] * FLOATS(c->weights)[weight];
            if (input >= 0 && c->task == PT_PASS_BACKWARD_WEIGHTS)
                sums[weight] += (double)FLOATS(c->output)[output] * FLOATS(c->input)[input];
        }
    }
}

pt_status pt_reference_convolve(pt_device *device, const pt_convolution *c) {
    const int64_t counts[] = {c->window.samples * pt_convolution_outputs(c),
                              c->window.samples * pt_convolution_inputs(c), pt_convolution_weights(c)};
    float *results[] = {c->output, c->input, c->weights}, *result = results[c->task];
    double *sums;
    PT_NEW(sums, counts[c->task]);
    add_products(c, sums);
    for (int64_t i = 0; i < counts[c->task]; i++) {
        double sum = sums[i] + (c->accumulate ? result[i]
                                : c->bias     ? FLOATS(c->bias)[i % c->out_channels]
                                              : 0);
        result[i] = (float)(c->relu ? fmax(sum, 0) : sum);
    }
    free(sums);
    return PT_OK;
}

static pt_range span_of(const pt_pooling *p, int64_t index, int64_t inputs, int64_t outputs) {
    if (p->kind != PT_ADAPTIVE_AVERAGE)
        return (pt_range){index * p->window.stride - p->window.padding, p->window.kernel};
    double first = floor((double)(index * inputs) / (double)outputs);
    return (pt_range){(int64_t)first,
                      (int64_t)(ceil((double)((index + 1) * inputs) / (double)outputs) - first)};
}

/* Forward fills `outputs`; backward adds them to `inputs`. */
static void pool(const pt_pooling *p, bool is_forward, float *inputs, float *outputs) {
    const pt_window *w = &p->window;
    for (int64_t output = 0; output < w->samples * w->out_height * w->out_width * w->channels; output++) {
        place at = output_place(w, w->channels, output);
        pt_range rows = span_of(p, at.row, w->height, w->out_height),
                 columns = span_of(p, at.column, w->width, w->out_width);
        if (p->kind >= PT_FIRST_PLACE) {
            int64_t length = p->lengths ? p->lengths[at.sample] : w->width;
            rows = (pt_range){0, 1};
            columns = p->kind == PT_MEAN_OF_PLACES
                          ? (pt_range){0, length}
                          : (pt_range){p->kind == PT_FIRST_PLACE ? 0 : length - 1, 1};
        }
        int64_t area = rows.count * columns.count;
        double pooled = p->kind == PT_MAXIMUM ? -INFINITY : 0;
        for (int64_t i = 0; i < area; i++) {
            int64_t input = input_index(w, (place){at.sample, rows.first + i / columns.count,
                                                   columns.first + i % columns.count, at.channel});
            if (input < 0)
                continue;
            if (!is_forward) {
                inputs[input] += outputs[output] *
                                 (p->kind == PT_MAXIMUM ? (float)(p->choices[output] == i) : 1 / (float)area);
            } else if (p->kind != PT_MAXIMUM) {
                pooled += inputs[input] / (double)area;
            } else if (inputs[input] > pooled) {
                pooled = inputs[input];
                if (p->choices)
                    p->choices[output] = (uint16_t)(p->undoes_relu && pooled <= 0 ? PT_NO_CHOICE : i);
            }
        }
        if (is_forward)
            outputs[output] = (float)pooled;
    }
}

pt_status pt_reference_pool(pt_device *device, const pt_pooling *pooling, const void *input, void *output) {
    pool(pooling, true, FLOATS(input), output);
    return PT_OK;
}

pt_status pt_reference_pool_backward(pt_device *device, const pt_pooling *pooling,
                                     const void *output_gradient, void *input_gradient) {
    const pt_window *w = &pooling->window;
    memset(input_gradient, 0, (size_t)(w->samples * w->height * w->width * w->channels) * sizeof(float));
    pool(pooling, false, input_gradient, FLOATS(output_gradient));
    return PT_OK;
}
