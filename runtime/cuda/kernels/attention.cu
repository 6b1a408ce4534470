/* Fused attention, after FlashAttention-2 (Dao, 2023): scores exist only in registers, a tile at a time, and
 * backward finds them again from each query's log-sum-exp.
 *
 * In each of the three kernels a block owns some rows of the result, which its warps divide, and streams past
 * them the tiles that they see. Nothing is added up between blocks, so the bits repeat. Exponentials are in
 * base 2. */
#include "runtime/cuda/kernels/attention_masks.cuh"

extern "C" {
#include "runtime/device/plain_attention.h"
}

namespace {

constexpr int WARPS = 4, THREADS = WARPS * WARP;
constexpr float LOG2_E = 1.44269504F;

/* A head is padded with zeros to SIZE. A warp with 32 rows uses each operand that it loads twice, which
 * shared memory's bandwidth needs; the rest is what fits in 255 registers and in the 99 KiB of the smallest
 * GPUs. */
template <typename Half, int SIZE, bool GOES_BACK>
struct tiling {
    using half = Half;
    using row = tile_row<Half, SIZE>;
    static constexpr int WIDTH = SIZE;
    static constexpr int ROWS = GOES_BACK && SIZE > 64 ? 16 : 32, BLOCK_ROWS = WARPS * ROWS;
    static constexpr int COLUMNS = GOES_BACK || SIZE > 64 ? 32 : 64;
};

/* The head and the rows that a block owns. */
struct share {
    int64_t sample, head;
    int top;

    /* Under a causal mask the last queries, and the first keys, have the most work, and so start first. */
    __device__ share(int64_t heads, int64_t rows, int block_rows, bool is_last_first) {
        auto tiles = static_cast<unsigned>(pt_divide_up(rows, block_rows));
        unsigned tile = blockIdx.x % tiles, matrix = blockIdx.x / tiles;
        sample = matrix / static_cast<unsigned>(heads);
        head = matrix % static_cast<unsigned>(heads);
        top = static_cast<int>(is_last_first ? tiles - 1 - tile : tile) * block_rows;
    }
};

template <typename Half>
__device__ __forceinline__ global_rows<Half> head_of(const pt_attention &call, void *data, pt_strides strides,
                                                     int64_t sample, int64_t head, int64_t rows) {
    using Pack = widest_pack<Half>;
    return {static_cast<Pack *>(data) + (sample * strides.batch + head * call.head_size) / Pack::SIZE,
            strides.row / Pack::SIZE, static_cast<int>(rows), static_cast<int>(call.head_size / Pack::SIZE)};
}

/* Where a head's queries start among the log-sum-exps, or the like. */
__device__ __forceinline__ int64_t first_query_of(const pt_attention &call, int64_t sample, int64_t head) {
    return (sample * call.heads + head) * pt_attention_padded_queries(call.mask.queries);
}

/* Calls `use(step, buffer)` for each step while `load(next step, other buffer)` is under way. What the block
 * had begun to load before arrives with the first. */
template <typename Load, typename Use>
__device__ __forceinline__ void stream(int steps, Load load, Use use) {
    for (int step = -1; step < steps; step++) {
        if (step + 1 < steps)
            load(step + 1, (step + 1) % 2);
        ptx::cp_async_commit_group();
        if (step >= 0)
            use(step, step % 2);
        ptx::cp_async_wait_group<0>();
        __syncthreads();
    }
}

/* Streams the keys and values that the block's queries see, and calls `use(first key, keys, values)` with the
 * tiles that this warp's do. */
template <typename Tiling, typename Tiles, typename Use>
__device__ __forceinline__ void stream_keys(const pt_attention &call, const share &own,
                                            const visibility<Tiling::ROWS, false> &visible, Tiles &tiles,
                                            Use use) {
    using Half = typename Tiling::half;
    constexpr int COLUMNS = Tiling::COLUMNS;
    interval seen = visible.of_block();
    int64_t kv_head = own.head / (call.heads / call.kv_heads);
    auto keys = head_of<Half>(call, call.k.data, call.k.strides, own.sample, kv_head, seen.end),
         values = head_of<Half>(call, call.v.data, call.v.strides, own.sample, kv_head, seen.end);
    int first = seen.first / 16 * 16;
    stream((seen.end - first + COLUMNS - 1) / COLUMNS,
           [&](int step, int buffer) {
               start_loading<THREADS>(tiles.keys[buffer], keys, first + step * COLUMNS);
               start_loading<THREADS>(tiles.values[buffer], values, first + step * COLUMNS);
           },
           [&](int step, int buffer) {
               if (visible.warp_sees_any(first + step * COLUMNS, COLUMNS))
                   use(first + step * COLUMNS, tiles.keys[buffer], tiles.values[buffer]);
           });
}

/* A softmax that grows by a tile at a time. Its exponentials are relative to the largest score so far, so
 * what it has gathered shrinks whenever a larger one turns up. */
template <int ROWS>
struct running_softmax {
    float largest[ROWS / 8], sums[ROWS / 8] = {}; /* the former is scaled; the latter is this lane's part */

    __device__ __forceinline__ running_softmax() {
#pragma unroll
        for (float &value : largest)
            value = -INFINITY;
    }

    /* Turns the scores into exponentials. */
    template <int COLUMNS, int WIDTH>
    __device__ __forceinline__ void add(fragments<ROWS, COLUMNS> &scores, float scale,
                                        fragments<ROWS, WIDTH> &outputs) {
#pragma unroll
        for (int row = 0; row < ROWS / 8; row++) {
            float top = -INFINITY;
#pragma unroll
            for (int column = 0; column < scores.OWN_COLUMNS; column++)
                top = fmaxf(top, scores.at(row, column));
            top = fmaxf(largest[row], scale * reduce<QUAD>(top, larger()));
            float base = top == -INFINITY ? 0.0F : top, shrinking = exp2f(largest[row] - base);
            largest[row] = top;
            sums[row] *= shrinking;
#pragma unroll
            for (int column = 0; column < outputs.OWN_COLUMNS; column++)
                outputs.at(row, column) *= shrinking;
#pragma unroll
            for (int column = 0; column < scores.OWN_COLUMNS; column++)
                sums[row] += scores.at(row, column) = exp2f(scale * scores.at(row, column) - base);
        }
    }
};

template <typename Tiling>
struct forward_tiles {
    typename Tiling::row queries[Tiling::BLOCK_ROWS], keys[2][Tiling::COLUMNS], values[2][Tiling::COLUMNS];
};

template <typename Tiling>
__global__ void __launch_bounds__(THREADS) attend(pt_attention call) {
    using Half = typename Tiling::half;
    constexpr int ROWS = Tiling::ROWS, COLUMNS = Tiling::COLUMNS;
    auto &tiles = *static_cast<forward_tiles<Tiling> *>(ptx::dynamic_shared_memory());
    const pt_attention_mask &mask = call.mask;
    share own(call.heads, mask.queries, Tiling::BLOCK_ROWS, true);
    start_loading<THREADS>(
        tiles.queries, head_of<Half>(call, call.q.data, call.q.strides, own.sample, own.head, mask.queries),
        own.top);

    int top = own.top + warp_index() * ROWS;
    auto *queries = tiles.queries + warp_index() * ROWS;
    visibility<ROWS, false> visible(mask, own.sample, top);
    running_softmax<ROWS> softmax;
    fragments<ROWS, Tiling::WIDTH> outputs = {};
    stream_keys<Tiling>(call, own, visible, tiles, [&](int left, const auto *keys, const auto *values) {
        dropped_scores<ROWS, COLUMNS, false> dropped(mask, own.sample, own.head, top, left);
        fragments<ROWS, COLUMNS> scores = {};
        multiply_by_transposed(scores, queries, keys);
        visible.hide(scores, left);
        softmax.add(scores, call.scale * LOG2_E, outputs);
        dropped.zero(scores);
        multiply(outputs, scores, values);
    });

    float factors[ROWS / 8];
#pragma unroll
    for (int row = 0; row < ROWS / 8; row++) {
        float sum = reduce<QUAD>(softmax.sums[row], plus());
        factors[row] = sum == 0.0F ? 0.0F : pt_dropout_scale(mask.dropout) / sum;
        if (call.log_sums && lane_index() % QUAD == 0 && top + row_of(row) < mask.queries)
            call.log_sums[first_query_of(call, own.sample, own.head) + top + row_of(row)] =
                sum == 0.0F ? 0.0F : softmax.largest[row] + log2f(sum);
    }
    outputs.for_each([&](int row, int, float &value) { value *= factors[row]; });
    store(outputs, queries,
          head_of<Half>(call, call.output.data, call.output.strides, own.sample, own.head, mask.queries),
          top);
}

/* A query's output · its gradient, which is also the mean of its probabilities' gradients. A quad shares the
 * work. */
template <typename Half>
__device__ __forceinline__ float mean_gradient_of(const global_rows<Half> &outputs,
                                                  const global_rows<Half> &gradients, int query) {
    float sum = 0.0F;
    for (int i = lane_index() % QUAD; i < outputs.packs && query < outputs.rows; i += QUAD) {
        auto output = widen(outputs.data[query * outputs.stride + i]),
             gradient = widen(gradients.data[query * gradients.stride + i]);
#pragma unroll
        for (int j = 0; j < widest_pack<Half>::SIZE; j++)
            sum += output.at[j] * gradient.at[j];
    }
    return reduce<QUAD>(sum, plus());
}

template <typename Tiling>
struct query_gradient_tiles : forward_tiles<Tiling> {
    typename Tiling::row output_gradients[Tiling::BLOCK_ROWS];
};

/* It leaves each query's mean gradient for the next kernel. */
template <typename Tiling>
__global__ void __launch_bounds__(THREADS) find_query_gradients(pt_attention call, float *mean_gradients) {
    using Half = typename Tiling::half;
    constexpr int ROWS = Tiling::ROWS, COLUMNS = Tiling::COLUMNS;
    auto &tiles = *static_cast<query_gradient_tiles<Tiling> *>(ptx::dynamic_shared_memory());
    const pt_attention_mask &mask = call.mask;
    share own(call.heads, mask.queries, Tiling::BLOCK_ROWS, true);
    auto own_head = [&](void *data, const pt_heads &heads) {
        return head_of<Half>(call, data, heads.strides, own.sample, own.head, mask.queries);
    };
    start_loading<THREADS>(tiles.queries, own_head(call.q.data, call.q), own.top);
    start_loading<THREADS>(tiles.output_gradients, own_head(call.output.gradient, call.output), own.top);

    int top = own.top + warp_index() * ROWS;
    float log_sums[ROWS / 8], means[ROWS / 8];
#pragma unroll
    for (int row = 0; row < ROWS / 8; row++) {
        int query = top + row_of(row);
        int64_t place = first_query_of(call, own.sample, own.head) + query;
        log_sums[row] = query < mask.queries ? call.log_sums[place] : 0.0F;
        means[row] = mean_gradient_of(own_head(call.output.data, call.output),
                                      own_head(call.output.gradient, call.output), query);
        if (query < mask.queries && lane_index() % QUAD == 0)
            mean_gradients[place] = means[row];
    }

    auto *queries = tiles.queries + warp_index() * ROWS;
    visibility<ROWS, false> visible(mask, own.sample, top);
    float scale = call.scale * LOG2_E, kept_scale = pt_dropout_scale(mask.dropout);
    fragments<ROWS, Tiling::WIDTH> result = {};
    stream_keys<Tiling>(call, own, visible, tiles, [&](int left, const auto *keys, const auto *values) {
        dropped_scores<ROWS, COLUMNS, false> dropped(mask, own.sample, own.head, top, left);
        fragments<ROWS, COLUMNS> scores = {}, gradients = {};
        multiply_by_transposed(scores, queries, keys);
        multiply_by_transposed(gradients, tiles.output_gradients + warp_index() * ROWS, values);
        visible.hide(scores, left);
        dropped.zero(gradients);
        gradients.for_each([&](int row, int column, float &gradient) {
            gradient =
                exp2f(scale * scores.at(row, column) - log_sums[row]) * (kept_scale * gradient - means[row]);
        });
        multiply(result, gradients, keys);
    });
    result.for_each([&](int, int, float &value) { value *= call.scale; });
    store(result, queries, own_head(call.q.gradient, call.q), top);
}

template <typename Tiling>
struct key_gradient_tiles {
    typename Tiling::row keys[Tiling::BLOCK_ROWS], values[Tiling::BLOCK_ROWS];
    typename Tiling::row queries[2][Tiling::COLUMNS], output_gradients[2][Tiling::COLUMNS];
    alignas(ACCESS_BYTES) float log_sums[2][Tiling::COLUMNS], means[2][Tiling::COLUMNS];
};

/* Starts to copy a float for each query of a tile, with zeros from `end` on. */
template <int COLUMNS>
__device__ __forceinline__ void start_loading_floats(float (&tile)[COLUMNS], const float *floats, int left,
                                                     int end) {
    int first = static_cast<int>(threadIdx.x) * 4, count = min(max(end - left - first, 0), 4);
    if (first < COLUMNS)
        ptx::cp_async_16(tile + first, count > 0 ? floats + left + first : floats,
                         count * static_cast<int>(sizeof(float)));
}

/* The values' too. Here the scores are turned: a row is a key, and it meets the queries of all heads of its
 * group. */
template <typename Tiling>
__global__ void __launch_bounds__(THREADS)
    find_key_gradients(pt_attention call, const float *mean_gradients) {
    using Half = typename Tiling::half;
    constexpr int ROWS = Tiling::ROWS, COLUMNS = Tiling::COLUMNS;
    auto &tiles = *static_cast<key_gradient_tiles<Tiling> *>(ptx::dynamic_shared_memory());
    const pt_attention_mask &mask = call.mask;
    share own(call.kv_heads, mask.keys, Tiling::BLOCK_ROWS, false);
    auto own_head = [&](void *data, const pt_heads &heads) {
        return head_of<Half>(call, data, heads.strides, own.sample, own.head, mask.keys);
    };
    start_loading<THREADS>(tiles.keys, own_head(call.k.data, call.k), own.top);
    start_loading<THREADS>(tiles.values, own_head(call.v.data, call.v), own.top);

    int top = own.top + warp_index() * ROWS, group = static_cast<int>(call.heads / call.kv_heads);
    auto *keys = tiles.keys + warp_index() * ROWS, *values = tiles.values + warp_index() * ROWS;
    visibility<ROWS, true> visible(mask, own.sample, top);
    interval seen = visible.of_block();
    int first = seen.first / 16 * 16;
    auto head_at = [&](int step) { return own.head * group + step % group; };
    auto left_at = [&](int step) { return first + step / group * COLUMNS; };
    float scale = call.scale * LOG2_E, kept_scale = pt_dropout_scale(mask.dropout);
    fragments<ROWS, Tiling::WIDTH> key_gradients = {}, value_gradients = {};
    stream((seen.end - first + COLUMNS - 1) / COLUMNS * group,
           [&](int step, int buffer) {
               int64_t head = head_at(step), place = first_query_of(call, own.sample, head);
               int left = left_at(step);
               start_loading<THREADS>(
                   tiles.queries[buffer],
                   head_of<Half>(call, call.q.data, call.q.strides, own.sample, head, seen.end), left);
               start_loading<THREADS>(
                   tiles.output_gradients[buffer],
                   head_of<Half>(call, call.output.gradient, call.output.strides, own.sample, head, seen.end),
                   left);
               start_loading_floats(tiles.log_sums[buffer], call.log_sums + place, left, seen.end);
               start_loading_floats(tiles.means[buffer], mean_gradients + place, left, seen.end);
           },
           [&](int step, int buffer) {
               int left = left_at(step);
               if (!visible.warp_sees_any(left, COLUMNS))
                   return;
               dropped_scores<ROWS, COLUMNS, true> dropped(mask, own.sample, head_at(step), top, left);
               fragments<ROWS, COLUMNS> scores = {}, gradients = {};
               multiply_by_transposed(scores, keys, tiles.queries[buffer]);
               multiply_by_transposed(gradients, values, tiles.output_gradients[buffer]);
               visible.hide(scores, left);
               dropped.zero(gradients);
               scores.for_each([&](int row, int column, float &score) {
                   score = exp2f(scale * score - tiles.log_sums[buffer][column_of(column)]);
                   float &gradient = gradients.at(row, column);
                   gradient = score * (kept_scale * gradient - tiles.means[buffer][column_of(column)]);
               });
               dropped.zero(scores);
               multiply(value_gradients, scores, tiles.output_gradients[buffer]);
               multiply(key_gradients, gradients, tiles.queries[buffer]);
           });
    key_gradients.for_each([&](int, int, float &value) { value *= call.scale; });
    value_gradients.for_each([&](int, int, float &value) { value *= kept_scale; });
    store(key_gradients, keys, own_head(call.k.gradient, call.k), top);
    store(value_gradients, values, own_head(call.v.gradient, call.v), top);
}

template <auto KERNEL, typename Tiles, typename... Arguments>
pt_status launch_tiled(pt_device *device, int64_t blocks, Arguments... arguments) {
    static_assert(sizeof(Tiles) <= 98 * PT_KIB);
    if (blocks > INT32_MAX)
        return PT_REFUSE(
            "a micro-batch has too many heads and tokens for attention; raise parallel.micro_batches");
    PT_TRY(pt_cuda_enter(device));
    PT_TRY(pt_cuda_check(
        device, cudaFuncSetAttribute(KERNEL, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Tiles)),
        "reserving attention's shared memory"));
    return launch_grid<KERNEL, THREADS>(device, blocks, sizeof(Tiles), arguments...);
}

template <typename Half, int SIZE>
pt_status attend_with_size(pt_device *device, const pt_attention &call) {
    using forward = tiling<Half, SIZE, false>;
    using backward = tiling<Half, SIZE, true>;
    int64_t heads = call.samples * call.heads, kv_heads = call.samples * call.kv_heads;
    if (call.task == PT_PASS_FORWARD)
        return launch_tiled<attend<forward>, forward_tiles<forward>>(
            device, heads * pt_divide_up(call.mask.queries, forward::BLOCK_ROWS), call);
    auto *means = static_cast<float *>(device->scratch.data);
    PT_TRY((launch_tiled<find_query_gradients<backward>, query_gradient_tiles<backward>>(
        device, heads * pt_divide_up(call.mask.queries, backward::BLOCK_ROWS), call, means)));
    return launch_tiled<find_key_gradients<backward>, key_gradient_tiles<backward>>(
        device, kv_heads * pt_divide_up(call.mask.keys, backward::BLOCK_ROWS), call, means);
}

template <typename Half>
pt_status attend_with_type(pt_device *device, const pt_attention &call) {
    return call.head_size <= 32   ? attend_with_size<Half, 32>(device, call)
           : call.head_size <= 64 ? attend_with_size<Half, 64>(device, call)
                                  : attend_with_size<Half, PT_LARGEST_FUSED_HEAD>(device, call);
}

} // namespace

/* Code for an older GPU runs on a newer one too, and has no tensor instructions. */
bool pt_cuda_can_fuse_attention(int capability) {
#ifdef __CUDA_ARCH_LIST__
    for (int built : {__CUDA_ARCH_LIST__})
        if (built >= 800 && built <= 10 * capability)
            return true;
    return false;
#else
    return capability >= 80;
#endif
}

pt_status pt_cuda_attend(pt_device *device, const pt_attention *attention) {
    if (!attention->is_fused)
        return pt_attend_plainly(device, attention);
    pt_attention call = *attention;
    call.mask = with_scalars(device, call.mask);
    return call.type == PT_BF16 ? attend_with_type<__nv_bfloat16>(device, call)
                                : attend_with_type<__half>(device, call);
}
