#include "runtime/cpu/internal.h"
#include "runtime/cpu/vector_math.h"

pt_status pt_cpu_begin_update(pt_device *device, double clip_norm, double beta1, double beta2,
                              pt_update_state *state) {
    pt_begin_update(clip_norm, beta1, beta2, state);
    return PT_OK;
}

/* The arguments are copies, so that the compiler sees that no store changes them. */
PT_INLINE void update_loop(pt_update update, pt_update_state state, float decay, int64_t first, int64_t end) {
    float *restrict weights = update.weights;
    float *restrict first_moments = update.first_moments, *restrict second_moments = update.second_moments;
    const float *restrict gradients = update.gradients;
    float scale = state.gradient_scale;
    if (update.rule != PT_SGD) {
        for (int64_t i = first; i < end; i++)
            weights[i] = pt_adam(&update, &state, decay, weights[i], scale * gradients[i], &first_moments[i],
                                 &second_moments[i]);
    } else if (first_moments) {
        for (int64_t i = first; i < end; i++)
            weights[i] = pt_sgd(&update, decay, weights[i], scale * gradients[i], &first_moments[i]);
    } else {
        for (int64_t i = first; i < end; i++)
            weights[i] = pt_sgd(&update, decay, weights[i], scale * gradients[i], &(float){0.0F});
    }
}

PT_VECTORISED static void update_work(const void *job, pt_range range, int part) {
    const pt_update *update = job;
    int64_t end = range.first + range.count,
            decayed_end = pt_min(pt_max(update->decayed_count, range.first), end);
    update_loop(*update, *update->state, update->weight_decay, range.first, decayed_end);
    update_loop(*update, *update->state, 0.0F, decayed_end, end);
}

pt_status pt_cpu_update(pt_device *device, const pt_update *update) {
    if (!update->state->skips)
        pt_cpu_parallel(device, update->count, PT_CPU_GRAIN, update_work, update);
    return PT_OK;
}
