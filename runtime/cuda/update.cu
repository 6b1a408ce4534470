#include "runtime/cuda/common.cuh"

namespace {

__global__ void __launch_bounds__(BLOCK)
    begin_update(double clip_norm, double beta1, double beta2, pt_update_state *state) {
    if (threadIdx.x == 0)
        pt_begin_update(clip_norm, beta1, beta2, state);
}

/* Clipping, decay and the rule in one pass: each element is read once and written once. */
template <bool IS_SGD>
__global__ void __launch_bounds__(BLOCK) apply_update(pt_update update) {
    pt_update_state state = *update.state;
    int64_t count = state.skips ? 0 : update.count;
    FOR_EACH_QUAD (first, count) {
        quad weights = load_quad(PT_F32, update.weights, first, count),
             gradients = load_quad(PT_F32, update.gradients, first, count);
        quad firsts = update.first_moments ? load_quad(PT_F32, update.first_moments, first, count) : quad{};
        quad seconds = IS_SGD ? quad{} : load_quad(PT_F32, update.second_moments, first, count);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float decay = first + i < update.decayed_count ? update.weight_decay : 0.0F;
            float gradient = state.gradient_scale * gradients.at[i];
            weights.at[i] = IS_SGD ? pt_sgd(&update, decay, weights.at[i], gradient, &firsts.at[i])
                                   : pt_adam(&update, &state, decay, weights.at[i], gradient, &firsts.at[i],
                                             &seconds.at[i]);
        }
        store_quad(PT_F32, update.weights, first, count, weights);
        if (update.first_moments)
            store_quad(PT_F32, update.first_moments, first, count, firsts);
        if (!IS_SGD)
            store_quad(PT_F32, update.second_moments, first, count, seconds);
    }
}

} // namespace

pt_status pt_cuda_begin_update(pt_device *device, double clip_norm, double beta1, double beta2,
                               pt_update_state *state) {
    return launch(device, begin_update, 1, clip_norm, beta1, beta2, state);
}

pt_status pt_cuda_update(pt_device *device, const pt_update *update) {
    return launch(device, update->rule == PT_SGD ? apply_update<true> : apply_update<false>,
                  blocks_for_quads(device, update->count), *update);
}
