#include "runtime/cuda/primitives/packs.cuh"

namespace {

template <typename Pack>
__global__ void HALF_OCCUPANCY(BLOCK) embed(pt_lookup lookup, const Pack *table, Pack *output) {
    int64_t packs = lookup.width / Pack::SIZE;
    FOR_EACH_ROW (place, lookup.count, WARP) {
        int64_t row = pt_lookup_row(&lookup, place);
        for_each_loaded<2, int64_t>(
            lane_index(), packs, WARP, [&](int64_t i) { return row >= 0 ? table[row * packs + i] : Pack(); },
            [&](int64_t i, Pack loaded) { output[place * packs + i] = loaded; });
    }
}

/* One lane's column of the table. A row stays in registers for as long as its token repeats. */
template <typename Pack>
struct table_column {
    float_pack<Pack> *top;
    int64_t stride;
    int token = -1;
    floats<Pack::SIZE> sums;

    __device__ __forceinline__ void store() const {
        if (token >= 0)
            top[token * stride] = narrow<float_pack<Pack>>(sums);
    }

    __device__ __forceinline__ void add(int next, Pack gradient) {
        if (next != token) {
            store();
            token = next;
            sums = widen(top[token * stride]);
        }
        floats<Pack::SIZE> addends = widen(gradient);
#pragma unroll
        for (int i = 0; i < Pack::SIZE; i++)
            sums.at[i] += addends.at[i];
    }
};

/* Without atomics or sorting: a warp owns a strip of the table's columns, in the rows of one of `classes`
 * remainders, a power of two. It scans for its own tokens, and queues them so that loads overlap. */
template <typename Pack>
__global__ void HALF_OCCUPANCY(BLOCK)
    embed_backward(pt_lookup lookup, int classes, const Pack *gradient, float_pack<Pack> *table) {
    __shared__ two<int64_t, int> queues[BLOCK / WARP][2 * WARP]; /* places and their tokens */
    two<int64_t, int> *queue = queues[warp_index()];
    int64_t packs = lookup.width / Pack::SIZE;
    int lane = lane_index();
    auto token_at = [&](int64_t place) {
        return place < lookup.count ? static_cast<int>(pt_lookup_trained_row(&lookup, place)) : -1;
    };
    FOR_EACH_ROW (job, classes * pt_divide_up(packs, WARP), WARP) {
        int64_t column = job / classes * WARP + lane;
        table_column<Pack> own = {table + column, packs};
        int remainder = static_cast<int>(job % classes), queued = 0, next = token_at(lane);
        for (int64_t first = 0; first < lookup.count; first += WARP) {
            int token = next;
            next = token_at(first + WARP + lane);
            bool is_ours = token >= 0 && (token & (classes - 1)) == remainder;
            unsigned ours = __ballot_sync(WHOLE_WARP, is_ours);
            if (is_ours)
                queue[queued + __popc(ours & ((1U << lane) - 1))] = {first + lane, token};
            queued += __popc(ours);
            if (queued < WARP && first + WARP < lookup.count)
                continue;
            __syncwarp();
            for_each_loaded<4>(
                0, column < packs ? queued : 0, 1,
                [&](int i) { return gradient[queue[i].first * packs + column]; },
                [&](int i, Pack loaded) { own.add(queue[i].second, loaded); });
            __syncwarp();
            queued = 0;
        }
        own.store();
    }
}

} // namespace

pt_status pt_cuda_embed(pt_device *device, const pt_lookup *lookup, const void *table, void *output) {
    return with_pack(lookup->type, {lookup->width}, {table, output}, [&](auto sample) {
        using Pack = decltype(sample);
        return launch<embed<Pack>>(device, lookup->count * WARP, *lookup, static_cast<const Pack *>(table),
                                   static_cast<Pack *>(output));
    });
}

pt_status pt_cuda_embed_backward(pt_device *device, const pt_lookup *lookup, const void *output_gradient,
                                 float *table_gradient) {
    return with_pack(lookup->type, {lookup->width}, {output_gradient, table_gradient}, [&](auto sample) {
        using Pack = decltype(sample);
        int64_t strips = pt_divide_up(lookup->width, Pack::SIZE * WARP), resident;
        PT_TRY(count_resident_blocks<embed_backward<Pack>>(device, &resident));
        int classes = 1; /* every warp scans all tokens, so they must all run at once */
        while (2 * classes * strips * WARP <= resident * BLOCK && 2 * classes <= lookup->count)
            classes *= 2;
        return launch<embed_backward<Pack>>(device, lookup->count > 0 ? classes * strips * WARP : 0, *lookup,
                                            classes, static_cast<const Pack *>(output_gradient),
                                            reinterpret_cast<float_pack<Pack> *>(table_gradient));
    });
}
