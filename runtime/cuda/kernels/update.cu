/* The gradients' norm and the update: one launch each, over a table of segments. */
#include "runtime/cuda/primitives/packs.cuh"

namespace {

/* Calls `visit(first element, its segment, that one's number)` for each of a thread's packs. They come in
 * order, so it reads on in the table only when it passes a segment's end. */
template <int SIZE, typename Visit>
__device__ __forceinline__ void for_each_pack(const pt_segment_table &table, Visit visit) {
    static_assert(PT_SEGMENT_ALIGNMENT % SIZE == 0);
    pt_update_segment segment = {};
    int next = 0;
    FOR_EACH_ELEMENT (index, table.elements.count / SIZE) {
        int64_t element = table.elements.first + index * SIZE;
        while (element >= segment.end)
            segment = pt_segment_at(&table, next++);
        visit(element, segment, next - 1);
    }
}

template <int SIZE>
__global__ void HALF_OCCUPANCY(BLOCK) sum_squares(pt_squares squares, grid_memory memory) {
    double sum[1] = {};
    for_each_pack<SIZE>(squares.table, [&](int64_t element, const pt_update_segment &segment, int) {
        if (segment.is_duplicate)
            return;
        const float *gradients = squares.gradients + element + segment.gradient_shift;
#pragma unroll
        for (float value : widen(*reinterpret_cast<const pack<float, SIZE> *>(gradients)).at)
            sum[0] += static_cast<double>(value) * value;
    });
    if (!sum_over_grid<BLOCK>(sum, memory))
        return;
    *squares.sum = sum[0];
    if (squares.start.state)
        pt_begin_update(&squares.start);
}

/* A warp takes a block of gradients at a time, and its first lanes a digit each. */
__global__ void HALF_OCCUPANCY(BLOCK) sum_squares_exactly(pt_squares squares, grid_memory memory) {
    constexpr int SIZE = PT_SQUARES_BLOCK / WARP;
    int own_place = lane_index() % PT_DIGITS;
    double scale = pt_digit_scale(own_place), digit = 0;
    for_each_pack<SIZE>(squares.table, [&](int64_t element, const pt_update_segment &segment, int) {
        if (segment.is_duplicate)
            return;
        const float *gradients = squares.gradients + element + segment.gradient_shift;
        double sum = 0;
#pragma unroll
        for (float value : widen(*reinterpret_cast<const pack<float, SIZE> *>(gradients)).at)
            sum += static_cast<double>(value) * value;
        digit += pt_digit_of(reduce<WARP>(sum, plus()), own_place, scale);
    });
    double digits[PT_DIGITS];
#pragma unroll
    for (int place = 0; place < PT_DIGITS; place++)
        digits[place] = place == lane_index() ? digit : 0;
    if (!sum_over_grid<BLOCK>(digits, memory))
        return;
#pragma unroll
    for (int place = 0; place < PT_DIGITS; place++)
        squares.sum[place] = digits[place];
    if (squares.start.state)
        pt_begin_update(&squares.start);
}

__global__ void __launch_bounds__(WARP) begin_update(pt_update_start start) {
    if (threadIdx.x == 0)
        pt_begin_update(&start);
}

/* Clipping, decay, the rule and the 16-bit copy in one pass. `Pack` is the copy's, or else of floats. */
template <typename Pack, bool IS_SGD>
__global__ void HALF_OCCUPANCY(BLOCK) apply_update(pt_update update) {
    constexpr int SIZE = Pack::SIZE;
    using Floats = float_pack<Pack>;
    pt_update_state state = *update.state;
    if (state.skips)
        return;
    if (update.scalars)
        update.learning_rate = update.scalars->learning_rate;
    for_each_pack<SIZE>(update.table, [&](int64_t element, const pt_update_segment &segment, int number) {
        auto *weight = reinterpret_cast<Floats *>(update.weights + element + segment.weight_shift);
        auto *first = reinterpret_cast<Floats *>(update.first_moments),
             *second = reinterpret_cast<Floats *>(update.second_moments);
        int64_t index = element / SIZE;
        floats<SIZE> weights = widen(*weight),
                     gradients = widen(*reinterpret_cast<const Floats *>(update.gradients + element +
                                                                         segment.gradient_shift)),
                     firsts = widen(!IS_SGD || first ? first[index] : Floats()),
                     seconds = widen(IS_SGD ? Floats() : second[index]);
#pragma unroll
        for (int i = 0; i < SIZE; i++) {
            float gradient = (IS_SGD && update.is_scaled ? 1.0F : state.gradient_scale) * gradients.at[i];
            weights.at[i] = IS_SGD ? pt_sgd(&update, &segment, weights.at[i], gradient, &firsts.at[i])
                                   : pt_adam(&update, &state, &segment, weights.at[i], gradient,
                                             &firsts.at[i], &seconds.at[i]);
        }
        *weight = narrow<Floats>(weights);
        if (!IS_SGD || first)
            first[index] = narrow<Floats>(firsts);
        if (!IS_SGD)
            second[index] = narrow<Floats>(seconds);
        if constexpr (!std::is_same_v<Pack, Floats>) /* the shift is read anew, for want of a register */
            static_cast<Pack *>(
                update.copy)[(element + pt_segment_at(&update.table, number).copy_shift) / SIZE] =
                narrow<Pack>(weights);
    });
}

template <typename Floats>
__global__ void HALF_OCCUPANCY(BLOCK) find_directions(pt_update update) {
    constexpr int SIZE = Floats::SIZE;
    float scale = update.state->gradient_scale;
    if (update.state->skips)
        return;
    for_each_pack<SIZE>(update.table, [&](int64_t element, const pt_update_segment &segment, int) {
        auto *gradient = reinterpret_cast<Floats *>(update.weights + element + segment.weight_shift),
             *momentum = reinterpret_cast<Floats *>(update.first_moments + element);
        floats<SIZE> gradients = widen(*gradient), momenta = widen(*momentum);
#pragma unroll
        for (int i = 0; i < SIZE; i++)
            gradients.at[i] = pt_muon_direction(&update, scale * gradients.at[i], &momenta.at[i]);
        *gradient = narrow<Floats>(gradients);
        *momentum = narrow<Floats>(momenta);
    });
}

template <typename Pack, typename Result>
__global__ void HALF_OCCUPANCY(BLOCK) add_multiples(pt_combination call) {
    float factor = pt_combination_factor(&call);
    FOR_EACH_ELEMENT (index, call.count / Pack::SIZE) {
        floats<Pack::SIZE> a = widen(reinterpret_cast<const float_pack<Pack> *>(call.a)[index]),
                           b = widen(call.b ? static_cast<const Pack *>(call.b)[index] : Pack());
#pragma unroll
        for (int i = 0; i < Pack::SIZE; i++)
            a.at[i] = factor * a.at[i] + call.b_factor * b.at[i];
        static_cast<Result *>(call.result)[index] = narrow<Result>(a);
    }
}

} // namespace

pt_status pt_cuda_sum_squares(pt_device *device, const pt_squares *squares) {
    pt_range elements = squares->table.elements;
    if (squares->is_exact)
        return launch<sum_squares_exactly>(device, pt_max(elements.count / PT_SQUARES_BLOCK * WARP, 1),
                                           *squares, grid_memory_of(device));
    auto run = [&](auto size) {
        constexpr int SIZE = decltype(size)::value;
        return launch<sum_squares<SIZE>>(device, pt_max(elements.count / SIZE, 1), *squares,
                                         grid_memory_of(device));
    };
    return suit_packs(PT_SEGMENT_ALIGNMENT, {elements.first, elements.count}, {squares->gradients})
               ? run(std::integral_constant<int, PT_SEGMENT_ALIGNMENT>())
               : run(std::integral_constant<int, 1>());
}

pt_status pt_cuda_begin_update(pt_device *device, const pt_update_start *start) {
    return launch_grid<begin_update, WARP>(device, 1, 0, *start);
}

pt_status pt_cuda_update(pt_device *device, const pt_update *update) {
    pt_range elements = update->table.elements;
    return with_pack(
        update->copy ? update->copy_type : PT_F32, {elements.first, elements.count},
        {update->weights, update->gradients, update->first_moments, update->second_moments, update->copy},
        [&](auto sample) {
            using Pack = decltype(sample);
            int64_t packs = elements.count / Pack::SIZE;
            if (update->rule == PT_MUON)
                return launch<find_directions<float_pack<Pack>>>(device, packs, *update);
            pt_update call = with_scalars(device, *update);
            return update->rule == PT_SGD ? launch<apply_update<Pack, true>>(device, packs, call)
                                          : launch<apply_update<Pack, false>>(device, packs, call);
        });
}

pt_status pt_cuda_combine(pt_device *device, const pt_combination *call) {
    return with_pack(call->type, {call->count}, {call->a, call->b, call->result}, [&](auto sample) {
        using Pack = decltype(sample);
        int64_t packs = call->count / Pack::SIZE;
        return call->result_type == PT_F32
                   ? launch<add_multiples<Pack, float_pack<Pack>>>(device, packs, *call)
                   : launch<add_multiples<Pack, Pack>>(device, packs, *call);
    });
}
