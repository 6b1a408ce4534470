#include "launch/selftest/kernels/cases.h"

static pt_window slide(pt_trial *trial, pt_window window) {
    int64_t spread = window.gap + 1;
    window.out_height =
        (window.height + 2 * pt_window_top_padding(&window) - (pt_window_rows(&window) - 1) * spread - 1) /
            window.stride +
        1;
    window.out_width =
        (window.width + 2 * window.padding - (window.kernel - 1) * spread - 1) / window.stride + 1;
    trial->description = pt_phrase_of("%d images of %d channels, kernel %d, stride %d", (int)window.samples,
                                      (int)window.channels, (int)window.kernel, (int)window.stride);
    return window;
}

#define WINDOW(samples, channels, height, width, size, step, border, ...)                                    \
    { samples, channels, height, width, .kernel = (size), .stride = (step), .padding = (border), __VA_ARGS__ }

pt_status pt_check_convolve(pt_trial *trial) {
    static const pt_convolution forms[] = {
        {.window = WINDOW(0, 2, 3, 3, 3, 1, 1), 4, 1},
        {.window = WINDOW(1, 1, 1, 1, 1, 1, 0), 1, 1},
        {.window = WINDOW(3, 3, 9, 7, 3, 2, 1), 8, 1},
        {.window = WINDOW(2, 3, 4, 70, 3, 2, 1), 16, 1},
        {.window = WINDOW(1, 1, 6, 5, 5, 1, 2), 80, 1},
        {.window = WINDOW(2, 16, 5, 6, 1, 2, 0), 17, 1},
        {.window = WINDOW(2, 6, 4, 5, 2, 1, 2), 9, 3},
        {.window = WINDOW(2, 5, 7, 7, 5, 3, 0), 5, 5},
        {.window = WINDOW(2, 9, 5, 4, 2, 3, 2), 8, 1},
        {.window = WINDOW(2, 3, 36, 30, 3, 4, 1), 8, 1},
        {.window = WINDOW(2, 8, 7, 9, 3, 2, 2, .gap = 1), 8, 1},
        {.window = WINDOW(2, 7, 6, 5, 2, 1, 1, .gap = 2), 18, 1},
        {.window = WINDOW(2, 5, 1, 9, 3, 1, 0, .is_line = true), 6, 1},
        {.window = WINDOW(3, 20, 3, 4, 1, 1, 0), 9, 1},
        {.window = WINDOW(2, 4, 3, 4, 1, 1, 1), 5, 1},
        {.window = WINDOW(3, 16, 7, 7, 3, 1, 1), 16, 1},
        {.window = WINDOW(2, 6, 1, 12, 4, 1, 3, .gap = 2, .is_line = true), 4, 2}};
    pt_convolution convolution = CHOOSE(trial, forms);
    convolution.window = slide(trial, convolution.window);
    convolution.type = pt_trial_choose_product_type(trial);
    pt_kernel_task task = convolution.task = (pt_kernel_task)pt_trial_choose(trial, 3);
    bool has_ending = pt_trial_choose(trial, 2);
    convolution.relu = has_ending && task == PT_PASS_FORWARD;
    convolution.accumulate = has_ending && task == PT_PASS_BACKWARD_WEIGHTS;
    pt_phrase_append(&trial->description, ", task %d, ending %d", task, has_ending);
    /* cuDNN rounds a weight gradient to the inputs' type, and an output before its bias. */
    trial->tolerance = 2e-5;
    trial->roundings = task == PT_PASS_BACKWARD_WEIGHTS || convolution.relu ? 1.5 : 0;
    trial->misaligned = false; /* cuDNN needs whole vectors, and a layer's tensors always start on one */
    int64_t samples = convolution.window.samples;
    PT_TRY(pt_take_values(trial, samples * pt_convolution_inputs(&convolution),
                          task == PT_PASS_BACKWARD_DATA ? NAN : 1, &convolution.input));
    PT_TRY(pt_take_values(trial, samples * pt_convolution_outputs(&convolution),
                          task == PT_PASS_FORWARD ? NAN : 1, &convolution.output));
    if (task == PT_PASS_BACKWARD_WEIGHTS)
        PT_TRY(pt_take_floats(trial, pt_convolution_weights(&convolution), has_ending ? 1 : NAN,
                              &convolution.weights));
    else
        PT_TRY(pt_take_values(trial, pt_convolution_weights(&convolution), 1, &convolution.weights));
    if (convolution.relu)
        PT_TRY(pt_take_values(trial, convolution.out_channels, 1, &convolution.bias));
    PT_TRY(pt_trial_upload(trial));
    pt_status (*prepare)(pt_device *) = trial->device->backend->prepare_convolutions;
    if (prepare)
        PT_TRY(prepare(trial->device));
    return trial->kernels->convolve(trial->device, &convolution);
}

static pt_status check_pooling(pt_trial *trial, bool goes_back) {
    static const pt_window windows[] = {WINDOW(0, 3, 4, 4, 2, 2, 0),  WINDOW(2, 1, 5, 7, 2, 2, 0),
                                        WINDOW(3, 37, 7, 6, 3, 2, 1), WINDOW(1, 1030, 2, 3, 2, 1, 1),
                                        WINDOW(2, 8, 9, 9, 2, 4, 0),  WINDOW(2, 32, 5, 7, 2, 2, 0),
                                        WINDOW(1, 16, 6, 5, 3, 2, 1), WINDOW(5, 64, 15, 14, 3, 2, 1)};
    pt_pooling pooling = {.window = slide(trial, CHOOSE(trial, windows))};
    pooling.kind = (pt_pooling_kind)pt_trial_choose(trial, PT_MEAN_OF_PLACES + 1);
    pooling.type = pt_trial_choose_type(trial);
    pooling.undoes_relu = pooling.kind == PT_MAXIMUM && pt_trial_choose(trial, 2);
    if (pooling.kind >= PT_FIRST_PLACE)
        pooling.window.height = pooling.window.out_height = pooling.window.out_width = 1;
    pt_phrase_append(&trial->description, ", kind %d", pooling.kind);
    const pt_window *window = &pooling.window;
    int64_t planes = window->samples * window->channels;
    int64_t inputs = planes * window->height * window->width,
            outputs = planes * window->out_height * window->out_width;
    void *from, *to;
    PT_TRY(pt_take_values(trial, goes_back ? outputs : inputs, 1, &from));
    for (int64_t i = 0; i < inputs / 3 && !goes_back; i++) /* ties, which the first wins */
        pt_trial_set(trial, i, -0.5);
    PT_TRY(pt_take_values(trial, goes_back ? inputs : outputs, NAN, &to));
    if (pooling.kind == PT_MAXIMUM && (goes_back || !trial->misaligned))
        PT_TRY(pt_trial_take(trial, PT_U16, outputs, 0, (double)(window->kernel * window->kernel - 1),
                             &pooling.choices));
    if (pooling.kind >= PT_FIRST_PLACE && !trial->misaligned)
        PT_TRY(pt_trial_take(trial, PT_I32, window->samples, 1, (double)window->width, &pooling.lengths));
    PT_TRY(pt_trial_upload(trial));
    return (goes_back ? trial->kernels->pool_backward : trial->kernels->pool)(trial->device, &pooling, from,
                                                                              to);
}

pt_status pt_check_pool(pt_trial *trial) {
    return check_pooling(trial, false);
}

pt_status pt_check_pool_backward(pt_trial *trial) {
    return check_pooling(trial, true);
}
