#include "launch/checks/checks.h"

#include <math.h>

static pt_status matmul(pt_device *device, const pt_matmul *p) {
    for (int64_t i = 0; i < p->rows; i++)
        for (int64_t j = 0; j < p->columns; j++) {
            double sum = p->accumulate ? p->c[i * p->columns + j] : p->bias ? p->bias[j] : 0;
            for (int64_t k = 0; k < p->depth; k++)
                sum += (double)p->a[p->transpose_a ? k * p->rows + i : i * p->depth + k] *
                       p->b[p->transpose_b ? j * p->depth + k : k * p->columns + j];
            p->c[i * p->columns + j] = (float)(p->relu ? fmax(sum, 0) : sum);
        }
    return PT_OK;
}

static pt_status sum_columns(pt_device *device, int64_t rows, int64_t columns, const float *matrix,
                             bool accumulate, float *sums) {
    for (int64_t j = 0; j < columns; j++) {
        double sum = accumulate ? sums[j] : 0;
        for (int64_t i = 0; i < rows; i++)
            sum += matrix[i * columns + j];
        sums[j] = (float)sum;
    }
    return PT_OK;
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double activation_at(pt_activation activation, double x) {
    switch (activation) {
    case PT_RELU:
        return fmax(x, 0);
    case PT_SILU:
        return x * sigmoid(x);
    case PT_TANH:
        return tanh(x);
    case PT_SIGMOID:
        return sigmoid(x);
    case PT_GELU:
        return x / 2 * erfc(-x / sqrt(2));
    default:
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * pow(x, 3))));
    }
}

static pt_status activate(pt_device *device, pt_activation activation, int64_t count, const float *input,
                          float *output) {
    for (int64_t i = 0; i < count; i++)
        output[i] = (float)activation_at(activation, input[i]);
    return PT_OK;
}

static pt_status activate_backward(pt_device *device, pt_activation activation, int64_t count,
                                   const float *saved, const float *output_gradient, float *input_gradient) {
    const double nudge = 1e-5;
    for (int64_t i = 0; i < count; i++) {
        double x = saved[i];
        double slope =
            activation == PT_RELU   ? x > 0
            : activation == PT_TANH ? 1 - x * x
            : activation == PT_SIGMOID
                ? x - x * x
                : (activation_at(activation, x + nudge) - activation_at(activation, x - nudge)) / (2 * nudge);
        input_gradient[i] = (float)(slope * output_gradient[i]);
    }
    return PT_OK;
}

static double unit_at(pt_random random, int64_t index) {
    return ldexp(pt_philox(random, (uint64_t)index / 4).word[index % 4] >> 8, -24);
}

static pt_status dropout(pt_device *device, const pt_dropout *mask, int64_t count, const float *input,
                         float *output) {
    for (int64_t i = 0; i < count; i++)
        output[i] = unit_at(mask->random, mask->first + i) < mask->probability
                        ? 0
                        : input[i] / (1 - mask->probability);
    return PT_OK;
}

static pt_status add(pt_device *device, int64_t count, const float *a, const float *b, float *sum) {
    for (int64_t i = 0; i < count; i++)
        sum[i] = a[i] + b[i];
    return PT_OK;
}

static pt_status fill_uniform(pt_device *device, pt_random random, float bound, int64_t count,
                              float *values) {
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(bound * (2 * unit_at(random, i) - 1));
    return PT_OK;
}

static double target_of(const pt_cross_entropy *loss, int64_t label, int64_t class) {
    if (label == PT_IGNORED_LABEL)
        return 0;
    double share = (class == label) * (1.0 - loss->smoothing) + loss->smoothing / (double)loss->classes;
    return share * (loss->class_weights ? loss->class_weights[class] : 1);
}

static pt_status cross_entropy(pt_device *device, const pt_cross_entropy *loss) {
    for (int64_t row = 0; row < loss->rows; row++) {
        const float *logits = loss->logits + row * loss->classes;
        int64_t label = loss->labels[row], best = 0;
        double sum = 0, targets = 0;
        for (int64_t i = 0; i < loss->classes; i++)
            best = logits[i] > logits[best] ? i : best;
        for (int64_t i = 0; i < loss->classes; i++) {
            sum += exp((double)logits[i] - logits[best]);
            targets += target_of(loss, label, i);
        }
        loss->totals->correct += best == label;
        for (int64_t i = 0; i < loss->classes; i++) {
            double log_probability = (double)logits[i] - logits[best] - log(sum),
                   target = target_of(loss, label, i);
            loss->totals->loss -= target * log_probability;
            if (loss->gradient)
                loss->gradient[row * loss->classes + i] =
                    (float)(loss->gradient_scale * (targets * exp(log_probability) - target));
        }
    }
    return PT_OK;
}

static pt_status pointwise_loss(pt_device *device, const pt_pointwise_loss *loss) {
    for (int64_t i = 0; i < loss->count; i++) {
        double x = loss->outputs[i], y = loss->targets[i];
        loss->totals->loss +=
            loss->binary ? -y * log(sigmoid(x)) - (1 - y) * log(sigmoid(-x)) : pow(x - y, 2);
        loss->totals->correct += loss->binary && (x > 0) == (y > 0.5);
        loss->totals->absolute_error += loss->binary ? 0 : fabs(x - y);
        if (loss->gradient)
            loss->gradient[i] = (float)(loss->gradient_scale * (loss->binary ? sigmoid(x) - y : 2 * (x - y)));
    }
    return PT_OK;
}

static pt_status sum_squares(pt_device *device, int64_t count, const float *values, bool accumulate,
                             double *sum) {
    *sum = accumulate ? *sum : 0;
    for (int64_t i = 0; i < count; i++)
        *sum += (double)values[i] * values[i];
    return PT_OK;
}

static pt_status begin_update(pt_device *device, double clip_norm, double beta1, double beta2,
                              pt_update_state *state) {
    state->steps++;
    state->gradient_scale =
        clip_norm == 0 ? 1 : (float)fmin(1, clip_norm / (sqrt(state->squared_norm) + 1e-6));
    state->first_correction = (float)pow(1 - pow(beta1, state->steps), -1);
    state->second_correction = (float)pow(1 - pow(beta2, state->steps), -0.5);
    return PT_OK;
}

static pt_status update(pt_device *device, const pt_update *u) {
    for (int64_t i = 0; i < u->count; i++) {
        double weight = u->weights[i], decay = i < u->decayed_count ? u->weight_decay : 0;
        double step =
            (double)u->state->gradient_scale * u->gradients[i] + (u->rule == PT_ADAMW ? 0 : decay * weight);
        if (u->rule != PT_SGD) {
            u->first_moments[i] = (float)((1.0 - u->first_rate) * u->first_moments[i] + u->first_rate * step);
            u->second_moments[i] =
                (float)((1.0 - u->second_rate) * u->second_moments[i] + u->second_rate * step * step);
            step = (double)u->first_moments[i] * u->state->first_correction /
                   (sqrt((double)u->second_moments[i]) * u->state->second_correction + u->epsilon);
        } else if (u->first_moments) {
            u->first_moments[i] = (float)((double)u->momentum * u->first_moments[i] + step);
            step = u->nesterov ? step + (double)u->momentum * u->first_moments[i] : u->first_moments[i];
        }
        u->weights[i] =
            (float)(weight - u->learning_rate * (step + (u->rule == PT_ADAMW ? decay * weight : 0)));
    }
    return PT_OK;
}

const pt_kernels pt_reference_kernels = {
    .matmul = matmul,
    .sum_columns = sum_columns,
    .activate = activate,
    .activate_backward = activate_backward,
    .dropout = dropout,
    .add = add,
    .fill_uniform = fill_uniform,
    .cross_entropy = cross_entropy,
    .pointwise_loss = pointwise_loss,
    .sum_squares = sum_squares,
    .begin_update = begin_update,
    .update = update,
};
