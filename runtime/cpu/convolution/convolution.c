#include "runtime/cpu/convolution/methods.h"
#include "runtime/cpu/fixed_tiles.h"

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
    int64_t groups = convolution->groups, kernel = convolution->window.kernel,
            rows = pt_window_rows(&convolution->window);
    int64_t outputs = convolution->out_channels / groups, inputs = convolution->window.channels / groups,
            filter = rows * kernel * inputs;
    pt_type type = convolution->task == PT_PASS_BACKWARD_WEIGHTS ? PT_F32 : convolution->type;
    if (groups == 1)
        return image_of(type, outputs, inputs, rows, kernel);
    return (pt_dnn_tensor){type,
                           5,
                           {groups, outputs, inputs, rows, kernel},
                           {outputs * filter, filter, 1, kernel * inputs, inputs}};
}

static pt_dnn_request request_of(const pt_device *device, const pt_convolution *convolution) {
    const pt_window *window = &convolution->window;
    pt_type type = convolution->type;
    return (pt_dnn_request){
        .key = pt_convolution_key(convolution),
        .convolution = convolution,
        .operands = {image_of(type, window->samples, window->channels, window->height, window->width),
                     weights_of(convolution),
                     image_of(type, window->samples, convolution->out_channels, window->out_height,
                              window->out_width),
                     {type, convolution->bias != NULL, {convolution->out_channels}, {1}}},
        .relu = convolution->relu,
        .accumulate = convolution->accumulate,
        .threads = device->request.threads};
}

static pt_status run_request(pt_device *device, const pt_dnn_request *request, void *scratch) {
    const pt_convolution *call = request->convolution;
    return pt_dnn_run(device, request, (const void *[]){call->input, call->weights, call->output, call->bias},
                      scratch);
}

/* Without a stride, the input's gradient is a convolution of the output's with the mirrored filters, and with
 * AVX-512 oneDNN 2's forward kernels take as little as 0.6 of the time of its backward ones. */
static bool suits_mirroring(const pt_convolution *call) {
    const pt_window *window = &call->window;
    return call->task == PT_PASS_BACKWARD_DATA && window->stride == 1 && call->groups == 1 &&
           window->padding <= (window->kernel - 1) * (window->gap + 1) && pt_dnn_has_avx512();
}

/* It comes first in the scratch. */
static int64_t mirror_bytes(const pt_convolution *call) {
    return pt_window_taps(&call->window) > 1
               ? pt_round_up(pt_convolution_weights(call) * pt_type_size(call->type), PT_ALIGNMENT)
               : 0;
}

/* It points at `forward`. The filters' two kinds of channels change places only by their strides. */
static pt_dnn_request mirrored_request(const pt_device *device, const pt_convolution *call,
                                       pt_convolution *forward) {
    const pt_window *window = &call->window;
    *forward = (pt_convolution){PT_PASS_FORWARD,
                                call->type,
                                {window->samples, call->out_channels, window->out_height, window->out_width,
                                 window->height, window->width, window->kernel, 1,
                                 (window->kernel - 1) * (window->gap + 1) - window->padding, window->gap,
                                 window->is_line},
                                window->channels,
                                1,
                                call->output,
                                call->weights,
                                call->input};
    pt_dnn_request request = request_of(device, forward);
    pt_dnn_tensor ours = weights_of(call);
    memcpy(request.operands[PT_DNN_WEIGHTS].strides,
           (dnnl_dim_t[]){ours.strides[1], ours.strides[0], ours.strides[2], ours.strides[3]},
           4 * sizeof(dnnl_dim_t));
    request.key = pt_convolution_key(call);
    return request;
}

static void mirror_work(const void *job, pt_range filters, int part) {
    const pt_convolution *from = job, *to = from + 1;
    int64_t taps = pt_window_taps(&from->window), bytes = from->window.channels * pt_type_size(from->type);
    for (int64_t filter = filters.first; filter < filters.first + filters.count; filter++)
        for (int64_t tap = 0; tap < taps; tap++)
            memcpy((char *)to->weights + (filter * taps + tap) * bytes,
                   (const char *)from->weights + ((filter + 1) * taps - 1 - tap) * bytes, (size_t)bytes);
}

static pt_status convolve_mirrored(pt_device *device, const pt_convolution *call, void *scratch) {
    pt_convolution both[] = {*call, {0}};
    pt_dnn_request request = mirrored_request(device, call, &both[1]);
    if (mirror_bytes(call) > 0) {
        both[1].weights = scratch;
        pt_cpu_parallel(device, call->out_channels,
                        pt_cpu_row_grain(pt_convolution_weights(call) / call->out_channels), mirror_work,
                        both);
    }
    return run_request(device, &request, (char *)scratch + mirror_bytes(call));
}

/* The gradient of filters of one pixel is that of a linear layer's weights, for which oneDNN is faster. */
static bool is_a_product(const pt_convolution *call) {
    const pt_window *window = &call->window;
    return call->task == PT_PASS_BACKWARD_WEIGHTS && call->type == PT_F32 && call->groups == 1 &&
           window->kernel == 1 && window->stride == 1 && window->padding == 0;
}

static pt_matmul product_of(const pt_convolution *call) {
    const pt_window *window = &call->window;
    return (pt_matmul){call->out_channels,
                       window->channels,
                       window->samples * window->height * window->width,
                       call->output,
                       call->input,
                       call->weights,
                       .transpose_a = true,
                       .accumulate = call->accumulate};
}

static const pt_convolution_method *own_method_for(const pt_convolution *call) {
    static const pt_convolution_method *const methods[] = {&pt_thin_convolution, &pt_winograd_convolution,
                                                           &pt_unfolded_convolution};
    for (int i = 0; i < PT_LENGTH(methods); i++)
        if (methods[i]->suits(call))
            return methods[i];
    return NULL;
}

static pt_status convolve_as_it_is(pt_device *device, const pt_convolution *call, void *scratch) {
    const pt_convolution_method *method = own_method_for(call);
    if (method)
        return method->run(device, call, scratch);
    if (suits_mirroring(call))
        return convolve_mirrored(device, call, scratch);
    if (is_a_product(call)) {
        pt_device own = *device;
        own.scratch.data = scratch;
        return pt_cpu_matmul(&own, (pt_matmul[]){product_of(call)});
    }
    return run_request(device, (pt_dnn_request[]){request_of(device, call)}, scratch);
}

static pt_status size_as_it_is(pt_device *device, const pt_convolution *call, int64_t *bytes) {
    const pt_convolution_method *method = own_method_for(call);
    if (method) {
        *bytes = method->scratch_bytes(device, call);
        return PT_OK;
    }
    if (suits_mirroring(call)) {
        PT_TRY(pt_dnn_scratch(
            device, (pt_dnn_request[]){mirrored_request(device, call, &(pt_convolution){0})}, bytes));
        *bytes += mirror_bytes(call);
        return PT_OK;
    }
    return is_a_product(call) ? pt_cpu_matmul_scratch(device, (pt_matmul[]){product_of(call)}, bytes)
                              : pt_dnn_scratch(device, (pt_dnn_request[]){request_of(device, call)}, bytes);
}

/* `wide` has room for the floats of `most` samples, and holds the weights and the bias. */
static pt_status convolve_slices(pt_device *device, const pt_convolution *whole, pt_convolution wide,
                                 int64_t most, void *scratch) {
    for (int64_t first = 0; first < whole->window.samples; first += most) {
        pt_convolution slice = pt_convolution_slice(whole, first, most);
        int64_t inputs = slice.window.samples * pt_convolution_inputs(whole),
                outputs = slice.window.samples * pt_convolution_outputs(whole);
        wide.window = slice.window;
        wide.accumulate = slice.accumulate;
        if (whole->task != PT_PASS_BACKWARD_DATA)
            PT_TRY(pt_cpu_convert(device, inputs, whole->type, slice.input, PT_F32, wide.input));
        if (whole->task != PT_PASS_FORWARD)
            PT_TRY(pt_cpu_convert(device, outputs, whole->type, slice.output, PT_F32, wide.output));
        PT_TRY(convolve_as_it_is(device, &wide, scratch));
        if (whole->task == PT_PASS_BACKWARD_DATA)
            PT_TRY(pt_cpu_convert(device, inputs, PT_F32, wide.input, whole->type, slice.input));
        if (whole->task == PT_PASS_FORWARD)
            PT_TRY(pt_cpu_convert(device, outputs, PT_F32, wide.output, whole->type, slice.output));
    }
    return PT_OK;
}

/* A few samples are widened at a time, so that the floats cost little memory; but enough to be worth
 * repacking the weights. */
static int64_t most_widened(const pt_convolution *convolution) {
    int64_t floats = pt_convolution_inputs(convolution) + pt_convolution_outputs(convolution);
    return pt_min(pt_divide_up(pt_max(256 * PT_KIB, pt_convolution_weights(convolution)), floats),
                  convolution->window.samples);
}

/* They come first in the scratch. */
static int64_t widened_bytes(const pt_convolution *convolution) {
    int64_t floats = most_widened(convolution) *
                         (pt_convolution_inputs(convolution) + pt_convolution_outputs(convolution)) +
                     pt_convolution_weights(convolution) + convolution->out_channels;
    return pt_round_up(floats * (int64_t)sizeof(float), PT_ALIGNMENT);
}

static pt_status convolve_widened(pt_device *device, const pt_convolution *convolution) {
    int64_t inputs = pt_convolution_inputs(convolution), outputs = pt_convolution_outputs(convolution),
            weights = pt_convolution_weights(convolution), most = most_widened(convolution);
    pt_convolution wide = *convolution;
    wide.type = PT_F32;
    wide.output = device->scratch.data;
    wide.input = (float *)wide.output + most * outputs;
    float *parameters = (float *)wide.input + most * inputs;
    if (convolution->task != PT_PASS_BACKWARD_WEIGHTS) {
        pt_cpu_widen(convolution->type, convolution->weights, weights, parameters);
        wide.weights = parameters;
    }
    if (convolution->bias) {
        pt_cpu_widen(convolution->type, convolution->bias, convolution->out_channels, parameters + weights);
        wide.bias = parameters + weights;
    }
    return convolve_slices(device, convolution, wide, most,
                           (char *)device->scratch.data + widened_bytes(convolution));
}

/* Fixed tiles are some samples each. All but the first put their part of the weights' gradient in the
 * scratch, after what the tiles themselves use, and those are added in order. */
typedef struct {
    const pt_convolution *whole;
    int64_t samples; /* of a tile */
    int64_t part_bytes;
    char *parts;
} tiling;

static pt_convolution tile_of(const tiling *tiling, int64_t tile) {
    pt_convolution one = pt_convolution_slice(tiling->whole, tile * tiling->samples, tiling->samples);
    if (one.task == PT_PASS_BACKWARD_WEIGHTS && tile > 0) {
        one.accumulate = false;
        one.weights = tiling->parts ? tiling->parts + (tile - 1) * tiling->part_bytes : one.weights;
    }
    return one;
}

static pt_status size_tile(pt_device *lone, const void *tiling, int64_t tile, int64_t *bytes) {
    pt_convolution one = tile_of(tiling, tile);
    return pt_cpu_convolve_scratch(lone, &one, bytes);
}

static pt_status convolve_tile(pt_device *lone, const void *tiling, int64_t tile) {
    pt_convolution one = tile_of(tiling, tile);
    return pt_cpu_convolve(lone, &one);
}

/* A tile has pixels enough to be worth repacking the weights for. */
static pt_fixed_tiles tiles_of(const pt_convolution *call, tiling *plan) {
    enum { FEWEST_PIXELS = 1024, MOST_TILES = 16 };
    const pt_window *window = &call->window;
    *plan = (tiling){call, pt_max(pt_divide_up(FEWEST_PIXELS, window->out_height * window->out_width),
                                  pt_divide_up(window->samples, MOST_TILES))};
    if (call->task == PT_PASS_BACKWARD_WEIGHTS)
        plan->part_bytes = pt_round_up(pt_convolution_weights(call) * (int64_t)sizeof(float), PT_ALIGNMENT);
    int64_t last = (window->samples - 1) / plan->samples;
    return (pt_fixed_tiles){plan, last + 1, size_tile, convolve_tile, {0, pt_min(1, last), last, last}};
}

static pt_status convolve_in_tiles(pt_device *device, const pt_convolution *call) {
    tiling plan;
    pt_fixed_tiles tiles = tiles_of(call, &plan);
    int64_t bytes;
    PT_TRY(pt_fixed_tiles_scratch(device, &tiles, &bytes));
    plan.parts = plan.part_bytes > 0 && tiles.count > 1 ? (char *)device->scratch.data + bytes : NULL;
    PT_TRY(pt_fixed_tiles_run(device, &tiles));
    for (int64_t tile = 1; tile < tiles.count && plan.parts; tile++)
        PT_TRY(pt_cpu_add(device, PT_F32, pt_convolution_weights(call), call->weights,
                          tile_of(&plan, tile).weights, call->weights));
    return PT_OK;
}

pt_status pt_cpu_convolve_scratch(pt_device *device, const pt_convolution *call, int64_t *bytes) {
    int64_t samples = call->window.samples;
    if (samples == 0)
        return PT_OK;
    if (device->request.fixes_tiles) {
        tiling plan;
        pt_fixed_tiles tiles = tiles_of(call, &plan);
        PT_TRY(pt_fixed_tiles_scratch(device, &tiles, bytes));
        *bytes += (tiles.count - 1) * plan.part_bytes;
        return PT_OK;
    }
    bool is_widened = !pt_dnn_takes(device, call->type);
    int64_t most = is_widened ? most_widened(call) : samples, last = (samples - 1) / most * most;
    const int64_t firsts[] = {0, pt_min(most, last), last}; /* every other slice is like the second */
    for (int i = 0; i < PT_LENGTH(firsts); i++) {
        pt_convolution slice = pt_convolution_slice(call, firsts[i], most);
        slice.type = is_widened ? PT_F32 : slice.type;
        int64_t own = 0;
        PT_TRY(size_as_it_is(device, &slice, &own));
        *bytes = pt_max(*bytes, own);
    }
    *bytes += is_widened ? widened_bytes(call) : 0;
    return PT_OK;
}

pt_status pt_cpu_convolve(pt_device *device, const pt_convolution *convolution) {
    if (convolution->window.samples > 0 && device->request.fixes_tiles)
        return convolve_in_tiles(device, convolution);
    if (convolution->window.samples > 0)
        return pt_dnn_takes(device, convolution->type)
                   ? convolve_as_it_is(device, convolution, device->scratch.data)
                   : convolve_widened(device, convolution);
    if (convolution->task == PT_PASS_BACKWARD_WEIGHTS && !convolution->accumulate)
        memset(convolution->weights, 0, (size_t)pt_convolution_weights(convolution) * sizeof(float));
    return PT_OK;
}
