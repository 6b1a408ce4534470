#include "cudnn/refusals.h"

#include "cudnn/algorithms.h"

struct problem {
    struct problem *next;
    uint64_t key;
    unsigned refused; /* a bit for each algorithm */
};

static struct problem *problems;

static uint64_t key_of(const struct convolution *convolution) {
    const struct window *window = &convolution->window;
    uint64_t key = mix(mix(draw_for_shape(convolution), convolution->gpu), convolution->channels_last);
    for (int axis = 0; axis < 2; axis++)
        key = mix(mix(mix(key, window->padding[axis]), window->stride[axis]), window->dilation[axis]);
    return key;
}

static struct problem *problem_of(const struct convolution *convolution) {
    uint64_t key = key_of(convolution);
    for (struct problem *problem = problems; problem; problem = problem->next)
        if (problem->key == key)
            return problem;
    struct problem *problem = simulated_allocate(sizeof *problem);
    *problem = (struct problem){.next = problems, .key = key};
    problems = problem;
    return problem;
}

bool refusal_strikes(const struct convolution *convolution, int algorithm) {
    int limit = simulated_settings()->cudnn_refusals;
    if (!limit)
        return false;
    struct problem *problem = problem_of(convolution);
    if (__builtin_popcount(problem->refused) < limit)
        problem->refused |= 1U << algorithm;
    return problem->refused >> algorithm & 1;
}
