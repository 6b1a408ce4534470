#include "launch/selftest/reference/reference.h"

static double normalised(const pt_layer_norm *n, int64_t row, int64_t column) {
    return ((double)FLOATS(n->input)[row * n->width + column] - n->statistics[row].mean) *
           n->statistics[row].inverse_deviation;
}

static void normalise_row(const pt_layer_norm *n, int64_t row) {
    float *input = FLOATS(n->input) + row * n->width;
    double mean = 0, variance = 0;
    for (int64_t i = 0; i < n->width && n->addends[0]; i++)
        input[i] = FLOATS(n->addends[0])[row * n->width + i] + FLOATS(n->addends[1])[row * n->width + i];
    for (int64_t i = 0; i < n->width && !n->is_rms; i++)
        mean += input[i] / (double)n->width;
    for (int64_t i = 0; i < n->width; i++)
        variance += pow(input[i] - mean, 2) / (double)n->width;
    if (n->statistics)
        n->statistics[row] = (pt_row_statistics){(float)mean, (float)pow(variance + n->epsilon, -0.5)};
    for (int64_t i = 0; i < n->width; i++)
        FLOATS(n->result)
    [row * n->width + i] = (float)((input[i] - mean) / sqrt(variance + n->epsilon) * n->weight[i] +
                                   (n->is_rms ? 0 : n->bias[i]));
}

static void pass_row_back(const pt_layer_norm *n, int64_t row) {
    const float *gradient = FLOATS(n->output_gradient) + row * n->width;
    double mean = 0, covariance = 0;
    for (int64_t i = 0; i < n->width; i++) {
        mean += n->is_rms ? 0 : (double)gradient[i] * n->weight[i] / (double)n->width;
        covariance += (double)gradient[i] * n->weight[i] * normalised(n, row, i) / (double)n->width;
    }
    for (int64_t i = 0; i < n->width; i++)
        FLOATS(n->result)
    [row * n->width + i] =
        (float)(((double)gradient[i] * n->weight[i] - mean - normalised(n, row, i) * covariance) *
                    n->statistics[row].inverse_deviation +
                (n->gradient_addend ? FLOATS(n->gradient_addend)[row * n->width + i] : 0));
}

pt_status pt_reference_layer_norm(pt_device *device, const pt_layer_norm *n) {
    for (int64_t row = 0; row < n->rows && n->task != PT_PASS_BACKWARD_WEIGHTS; row++)
        (n->task == PT_PASS_FORWARD ? normalise_row : pass_row_back)(n, row);
    for (int64_t i = 0; i < n->width && n->task == PT_PASS_BACKWARD_WEIGHTS; i++) {
        double products = 0, gradients = 0;
        for (int64_t row = 0; row < n->rows; row++) {
            products += FLOATS(n->output_gradient)[row * n->width + i] * normalised(n, row, i);
            gradients += FLOATS(n->output_gradient)[row * n->width + i];
        }
        pt_reference_store(n->weight_gradient, i, products);
        if (n->bias_gradient.data)
            pt_reference_store(n->bias_gradient, i, gradients);
    }
    return PT_OK;
}

pt_status pt_reference_sum_channels(pt_device *device, const pt_channel_sums *s) {
    float *relu_gradient = s->relu_gradient;
    for (int64_t j = 0; j < 2 * s->channels; j++)
        s->sums[j] = 0;
    for (int64_t i = 0; i < s->rows * s->channels; i++) {
        float term = FLOATS(s->gradient ? s->gradient : s->input)[i];
        if (s->relu_output)
            term = relu_gradient[i] = FLOATS(s->relu_output)[i] > 0 ? term : 0;
        s->sums[i % s->channels] += term;
        s->sums[s->channels + i % s->channels] += (double)term * FLOATS(s->input)[i];
    }
    return PT_OK;
}

static void normalise_channel(const pt_batch_norm *n, int64_t c) {
    double means[4] = {n->running_mean[c]}, variance = n->running_variance[c], count = (double)n->count;
    for (int i = 0; i < 4 && n->sums; i++)
        means[i] = n->sums[i * n->channels + c] / count;
    if (n->sums)
        variance = means[1] - pow(means[0], 2);
    double deviation = sqrt(variance + n->epsilon), covariance = means[3] - means[2] * means[0];
    pt_channel_map forward = {(float)means[0], (float)(n->weight[c] / deviation), 0, n->bias[c]};
    pt_channel_map backward = {forward.centre, (float)(-n->weight[c] * covariance / pow(deviation, 3)),
                               forward.input_slope, (float)(-n->weight[c] * means[2] / deviation)};
    if (n->task != PT_PASS_BACKWARD_WEIGHTS)
        n->maps[c] = n->task == PT_PASS_FORWARD ? forward : backward;
    if (n->task == PT_PASS_FORWARD && n->momentum > 0) {
        n->running_mean[c] = (float)((1.0 - n->momentum) * n->running_mean[c] + n->momentum * means[0]);
        n->running_variance[c] =
            (float)((1.0 - n->momentum) * n->running_variance[c] + n->momentum * variance / (1 - 1 / count));
    }
    if (n->weight_gradient.data)
        pt_reference_store(n->weight_gradient, c, n->share * count * covariance / deviation);
    if (n->bias_gradient.data)
        pt_reference_store(n->bias_gradient, c, n->share * count * means[2]);
}

pt_status pt_reference_batch_norm(pt_device *device, const pt_batch_norm *norm) {
    for (int64_t channel = 0; channel < norm->channels; channel++)
        normalise_channel(norm, channel);
    return PT_OK;
}

pt_status pt_reference_scale_channels(pt_device *device, const pt_channel_scaling *s) {
    for (int64_t i = 0; i < s->rows * s->channels; i++) {
        pt_channel_map map = s->maps[i % s->channels];
        double input = s->input ? FLOATS(s->input)[i] : 0,
               gradient = s->gradient ? FLOATS(s->gradient)[i] : 0;
        double result = (input - map.centre) * map.input_slope + gradient * map.gradient_slope + map.offset +
                        (s->addend ? FLOATS(s->addend)[i] : 0);
        FLOATS(s->result)[i] = (float)(s->relu ? fmax(result, 0) : result);
    }
    return PT_OK;
}
