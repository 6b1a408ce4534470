#include "runtime/cpu/dnn.h"

#include <string.h>

/* oneDNN names the sizes in PyTorch's order, wherever they lie. */
static pt_dnn_tensor image_of(pt_type type, int64_t samples, int64_t channels, int64_t height,
                              int64_t width) {
    return (pt_dnn_tensor){type,
                           4,
                           {samples, channels, height, width},
                           {height * width * channels, 1, width * channels, channels}};
}

static pt_dnn_tensor weights_of(const pt_convolution *convolution) {
    int64_t groups = convolution->groups, kernel = convolution->window.kernel;
    int64_t outputs = convolution->out_channels / groups, inputs = convolution->window.channels / groups,
            filter = kernel * kernel * inputs;
    pt_type type = convolution->task == PT_FIND_WEIGHT_GRADIENT ? PT_F32 : convolution->type;
    if (groups == 1)
        return image_of(type, outputs, inputs, kernel, kernel);
    return (pt_dnn_tensor){type,
                           5,
                           {groups, outputs, inputs, kernel, kernel},
                           {outputs * filter, filter, 1, kernel * inputs, inputs}};
}

static pt_status convolve_as_it_is(pt_device *device, const pt_convolution *convolution) {
    const pt_window *window = &convolution->window;
    pt_type type = convolution->type;
    pt_dnn_request request = {
        .key = pt_convolution_key(convolution),
        .convolution = convolution,
        .operands = {image_of(type, window->samples, window->channels, window->height, window->width),
                     weights_of(convolution),
                     image_of(type, window->samples, convolution->out_channels, window->out_height,
                              window->out_width),
                     {type, convolution->bias != NULL, {convolution->out_channels}, {1}}},
        .relu = convolution->relu,
        .accumulate = convolution->accumulate};
    return pt_dnn_run(
        device, &request,
        (const void *[]){convolution->input, convolution->weights, convolution->output, convolution->bias});
}

/* `wide` has room for the floats of `most` samples, and holds the weights and the bias. */
static pt_status convolve_slices(pt_device *device, const pt_convolution *whole, pt_convolution wide,
                                 int64_t most) {
    for (int64_t first = 0; first < whole->window.samples; first += most) {
        pt_convolution slice = pt_convolution_slice(whole, first, most);
        int64_t inputs = slice.window.samples * pt_convolution_inputs(whole),
                outputs = slice.window.samples * pt_convolution_outputs(whole);
        wide.window = slice.window;
        wide.accumulate = slice.accumulate;
        if (whole->task != PT_FIND_INPUT_GRADIENT)
            PT_TRY(pt_cpu_convert(device, inputs, whole->type, slice.input, PT_F32, wide.input));
        if (whole->task != PT_FIND_OUTPUT)
            PT_TRY(pt_cpu_convert(device, outputs, whole->type, slice.output, PT_F32, wide.output));
        PT_TRY(convolve_as_it_is(device, &wide));
        if (whole->task == PT_FIND_INPUT_GRADIENT)
            PT_TRY(pt_cpu_convert(device, inputs, PT_F32, wide.input, whole->type, slice.input));
        if (whole->task == PT_FIND_OUTPUT)
            PT_TRY(pt_cpu_convert(device, outputs, PT_F32, wide.output, whole->type, slice.output));
    }
    return PT_OK;
}

/* A few samples at a time, so that the floats cost little memory; but enough to be worth repacking the
 * weights. */
static pt_status convolve_widened(pt_device *device, const pt_convolution *convolution) {
    int64_t inputs = pt_convolution_inputs(convolution), outputs = pt_convolution_outputs(convolution),
            weights = pt_convolution_weights(convolution);
    int64_t most =
        pt_min(pt_divide_up(pt_max(256 * PT_KIB, weights), inputs + outputs), convolution->window.samples);
    pt_tensor room;
    PT_TRY(pt_tensor_take(device, PT_F32,
                          PT_SHAPE(most * (inputs + outputs) + weights + convolution->out_channels),
                          PT_TRANSIENT, &room));
    pt_convolution wide = *convolution;
    wide.type = PT_F32;
    wide.output = room.data;
    wide.input = (float *)wide.output + most * outputs;
    float *parameters = (float *)wide.input + most * inputs;
    if (convolution->task != PT_FIND_WEIGHT_GRADIENT) {
        pt_cpu_widen(convolution->type, convolution->weights, weights, parameters);
        wide.weights = parameters;
    }
    if (convolution->bias) {
        pt_cpu_widen(convolution->type, convolution->bias, convolution->out_channels, parameters + weights);
        wide.bias = parameters + weights;
    }
    pt_status status = convolve_slices(device, convolution, wide, most);
    pt_tensor_release(&room);
    return status;
}

pt_status pt_cpu_convolve(pt_device *device, const pt_convolution *convolution) {
    if (convolution->window.samples > 0)
        return (pt_dnn_takes(device, convolution->type) ? convolve_as_it_is : convolve_widened)(device,
                                                                                                convolution);
    if (convolution->task == PT_FIND_WEIGHT_GRADIENT && !convolution->accumulate)
        memset(convolution->weights, 0, (size_t)pt_convolution_weights(convolution) * sizeof(float));
    return PT_OK;
}
