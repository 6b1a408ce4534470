#include "runtime/cpu/internal.h"
#include "runtime/cpu/vector_math.h"

typedef struct {
    pt_activation activation;
    const float *input;    /* or the saved value, going backward */
    const float *gradient; /* NULL going forward */
    float *output;
} activation_job;

PT_INLINE void activation_loop(pt_activation activation, const activation_job *job, pt_range range) {
    const float *input = job->input + range.first;
    float *output = job->output + range.first;
    if (job->gradient) {
        const float *gradient = job->gradient + range.first;
#pragma omp simd
        for (int64_t i = 0; i < range.count; i++)
            output[i] = pt_activate_backward(activation, input[i], gradient[i]);
    } else {
#pragma omp simd
        for (int64_t i = 0; i < range.count; i++)
            output[i] = pt_activate(activation, input[i]);
    }
}

/* Each case names its activation, so that its loop holds no switch. */
PT_VECTORISED static void activation_work(const void *job, pt_range range, int part) {
    switch (((const activation_job *)job)->activation) {
    case PT_RELU:
        activation_loop(PT_RELU, job, range);
        break;
    case PT_SILU:
        activation_loop(PT_SILU, job, range);
        break;
    case PT_TANH:
        activation_loop(PT_TANH, job, range);
        break;
    case PT_SIGMOID:
        activation_loop(PT_SIGMOID, job, range);
        break;
    case PT_GELU:
        activation_loop(PT_GELU, job, range);
        break;
    case PT_GELU_TANH:
        activation_loop(PT_GELU_TANH, job, range);
        break;
    }
}

pt_status pt_cpu_activate(pt_device *device, pt_activation activation, int64_t count, const float *input,
                          float *output) {
    pt_cpu_parallel(device, count, PT_CPU_GRAIN, activation_work,
                    &(activation_job){activation, input, NULL, output});
    return PT_OK;
}

pt_status pt_cpu_activate_backward(pt_device *device, pt_activation activation, int64_t count,
                                   const float *saved, const float *output_gradient, float *input_gradient) {
    pt_cpu_parallel(device, count, PT_CPU_GRAIN, activation_work,
                    &(activation_job){activation, saved, output_gradient, input_gradient});
    return PT_OK;
}

typedef struct {
    const float *a, *b;
    float *sum;
} add_job;

PT_VECTORISED static void add_work(const void *job, pt_range range, int part) {
    add_job add = *(const add_job *)job;
#pragma omp simd
    for (int64_t i = range.first; i < range.first + range.count; i++)
        add.sum[i] = add.a[i] + add.b[i];
}

pt_status pt_cpu_add(pt_device *device, int64_t count, const float *a, const float *b, float *sum) {
    pt_cpu_parallel(device, count, PT_CPU_GRAIN, add_work, &(add_job){a, b, sum});
    return PT_OK;
}

enum { TILE = 1024 }; /* random words drawn at a time */

/* Draws `count` words from word `first` on into `buffer`, and returns where they start in it. */
PT_INLINE const uint32_t *draw_words(pt_random random, int64_t first, int64_t count,
                                     uint32_t buffer[TILE + 4]) {
    int64_t blocks = pt_divide_up(first % 4 + count, 4);
    for (int64_t i = 0; i < blocks; i++) {
        pt_random_block block = pt_philox(random, (uint64_t)(first / 4 + i));
        PT_UNROLL
        for (int j = 0; j < 4; j++)
            buffer[4 * i + j] = block.word[j];
    }
    return buffer + first % 4;
}

typedef struct {
    pt_dropout dropout;
    const float *input;
    float *output;
} dropout_job;

PT_VECTORISED static void dropout_work(const void *job, pt_range range, int part) {
    dropout_job drop = *(const dropout_job *)job;
    float scale = pt_dropout_scale(drop.dropout.probability);
    uint32_t buffer[TILE + 4] = {0};
    for (int64_t first = range.first, end = first + range.count; first < end; first += TILE) {
        int64_t count = pt_min(TILE, end - first);
        const uint32_t *words = draw_words(drop.dropout.random, drop.dropout.first + first, count, buffer);
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            drop.output[first + i] =
                pt_drop(drop.input[first + i], words[i], drop.dropout.probability, scale);
    }
}

pt_status pt_cpu_dropout(pt_device *device, const pt_dropout *dropout, int64_t count, const float *input,
                         float *output) {
    pt_cpu_parallel(device, count, PT_CPU_GRAIN, dropout_work, &(dropout_job){*dropout, input, output});
    return PT_OK;
}

typedef struct {
    pt_random random;
    float bound;
    float *values;
} uniform_job;

PT_VECTORISED static void uniform_work(const void *job, pt_range range, int part) {
    uniform_job fill = *(const uniform_job *)job;
    uint32_t buffer[TILE + 4] = {0};
    for (int64_t first = range.first, end = first + range.count; first < end; first += TILE) {
        int64_t count = pt_min(TILE, end - first);
        const uint32_t *words = draw_words(fill.random, first, count, buffer);
        for (int64_t i = 0; i < count; i++)
            fill.values[first + i] = fill.bound * pt_random_signed(words[i]);
    }
}

pt_status pt_cpu_fill_uniform(pt_device *device, pt_random random, float bound, int64_t count,
                              float *values) {
    pt_cpu_parallel(device, count, PT_CPU_GRAIN, uniform_work, &(uniform_job){random, bound, values});
    return PT_OK;
}
