#include "launch/train/sampling.h"

#include "runtime/base/math/statistics.h"

#include <math.h>
#include <stdlib.h>

/* The lowest score that may still be drawn. */
static pt_status find_floor(const pt_sampling *sampling, const float *scores, int32_t count, float *lowest) {
    float *negated; /* so that the highest comes first */
    PT_NEW(negated, count);
    for (int32_t i = 0; i < count; i++)
        negated[i] = -scores[i];
    pt_floats_sort(negated, count);
    int64_t most = sampling->top_k > 0 ? pt_min(sampling->top_k, count) : count, kept = 0;
    double total = 0;
    for (int64_t i = 0; i < most; i++)
        total += exp((negated[0] - negated[i]) / sampling->temperature);
    for (double sum = 0; kept < most && (kept == 0 || sum < sampling->top_p * total); kept++)
        sum += exp((negated[0] - negated[kept]) / sampling->temperature);
    *lowest = -negated[kept - 1];
    free(negated);
    return PT_OK;
}

/* With Gumbel noise added, the largest score is a draw from their softmax. */
pt_status pt_sampling_draw(const pt_sampling *sampling, pt_random random, const float *scores, int32_t count,
                           int32_t *token) {
    const double loudest_noise = 23; /* that 32 random bits give */
    float lowest = -INFINITY;
    if (sampling->temperature > 0 && (sampling->top_k > 0 || sampling->top_p < 1))
        PT_TRY(find_floor(sampling, scores, count, &lowest));
    double highest = -INFINITY;
    for (int32_t next = 0; next < count; next++) {
        if (scores[next] < lowest || scores[next] + sampling->temperature * loudest_noise <= highest)
            continue;
        double uniform = (pt_philox(random, (uint64_t)next).word[0] + 0.5) * 0x1p-32;
        double score = scores[next] - sampling->temperature * log(-log(uniform));
        *token = score > highest ? next : *token;
        highest = fmax(highest, score);
    }
    return PT_OK;
}
