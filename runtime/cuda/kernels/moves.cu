/* Kernels that move elements, or change their type. */
#include "runtime/cuda/primitives/packs.cuh"

namespace {

constexpr int RGB = 3;

template <typename From, typename To>
__global__ void HALF_OCCUPANCY(BLOCK) convert(int64_t packs, bool accumulate, const From *from, To *to) {
    for_each_loaded<2>(
        thread_index(), packs, thread_count(), [&](int64_t i) { return from[i]; },
        [&](int64_t i, From loaded) {
            to[i] = narrow<To>(accumulate ? add_rounded(widen(loaded), to[i]) : widen(loaded));
        });
}

pt_status launch_convert(pt_device *device, int64_t count, pt_type from_type, const void *from,
                         pt_type to_type, void *to, bool accumulate) {
    return with_element(from_type, [&](auto from_element) {
        return with_element(to_type, [&](auto to_element) {
            auto run = [&](auto size) {
                using From = pack<decltype(from_element), decltype(size)::value>;
                using To = pack<decltype(to_element), From::SIZE>;
                return launch<convert<From, To>>(device, count / From::SIZE, count / From::SIZE, accumulate,
                                                 static_cast<const From *>(from), static_cast<To *>(to));
            };
            return suit_packs(8, {count}, {from, to}) ? run(std::integral_constant<int, 8>())
                                                      : run(std::integral_constant<int, 1>());
        });
    });
}

/* Neighbouring lanes want different levels, which shared memory serves at once. */
template <typename Pack>
__global__ void HALF_OCCUPANCY(BLOCK) dequantise(int64_t packs, const pt_nf4_block *blocks, Pack *output) {
    constexpr int PACKS = PT_NF4_BLOCK / Pack::SIZE; /* in a block */
    __shared__ float levels[PT_NF4_LEVELS];
    if (threadIdx.x < PT_NF4_LEVELS)
        levels[threadIdx.x] = pt_nf4_level(threadIdx.x);
    __syncthreads();
    for_each_loaded<4>(
        thread_index(), packs, thread_count(),
        [&](int64_t i) {
            int first = static_cast<int>(i % PACKS) * Pack::SIZE;
            return two<float, uint32_t>{blocks[i / PACKS].scale,
                                        blocks[i / PACKS].codes[first / 8] >> 4 * (first % 8)};
        },
        [&](int64_t i, two<float, uint32_t> loaded) {
            floats<Pack::SIZE> values;
#pragma unroll
            for (int j = 0; j < Pack::SIZE; j++)
                values.at[j] = loaded.first * levels[loaded.second >> 4 * j & 15];
            output[i] = narrow<Pack>(values);
        });
}

/* Any strides and types. It fills each row up to `to_columns` with zeros. */
__global__ void __launch_bounds__(BLOCK) copy_rows(pt_row_copy copy, int64_t to_columns, bool accumulate) {
    for_each_column(to_columns, [&](int64_t column, int64_t top, int64_t step) {
        for (int64_t i = top; i < copy.batches * copy.rows; i += step) {
            int64_t batch = i / copy.rows, row = i % copy.rows;
            int64_t from = batch * copy.from_strides.batch + row * copy.from_strides.row + column,
                    to = batch * copy.to_strides.batch + row * copy.to_strides.row + column;
            float value = column < copy.columns ? load_element(copy.from_type, copy.from, from) : 0.0F;
            store_element(copy.to_type, copy.to, to,
                          accumulate ? load_element(copy.to_type, copy.to, to) + value : value);
        }
    });
}

using halves = widest_pack<__half>; /* or any other 16 bits, for kernels that only move them */

/* Pixels of three 16-bit channels become pixels of eight. Shared memory lets both sides run in order. */
__global__ void HALF_OCCUPANCY(BLOCK) pad_pixels(int64_t pixels, const halves *from, halves *to) {
    constexpr int TILE = BLOCK * halves::SIZE; /* pixels */
    __shared__ halves tile[BLOCK * RGB];
    FOR_EACH_ROW (index, pt_divide_up(pixels, TILE), BLOCK) {
        int count = static_cast<int>(pt_min(TILE, pixels - index * TILE));
#pragma unroll
        for (int turn = 0, i = static_cast<int>(threadIdx.x); turn < RGB; turn++, i += BLOCK)
            if (i < count / halves::SIZE * RGB)
                tile[i] = from[index * BLOCK * RGB + i];
        __syncthreads();
        for (int i = static_cast<int>(threadIdx.x); i < count; i += BLOCK) {
            const uint16_t *pixel = reinterpret_cast<const uint16_t *>(tile) + i * RGB;
            to[index * TILE + i] = {{pixel[0] | static_cast<uint32_t>(pixel[1]) << 16, pixel[2], 0, 0}};
        }
        __syncthreads();
    }
}

/* Squares go through shared memory, so that reads and writes both run along rows. */
template <typename Word>
__global__ void HALF_OCCUPANCY(BLOCK)
    transpose(int64_t batches, int64_t rows, int64_t columns, const Word *input, Word *output) {
    __shared__ uint32_t square[WARP][WARP + 1]; /* the odd width spreads a column over the banks */
    int64_t down = pt_divide_up(rows, WARP), across = pt_divide_up(columns, WARP);
    int lane = lane_index();
    FOR_EACH_ROW (tile, batches * down * across, BLOCK) {
        int64_t start = tile / (down * across) * rows * columns, top = tile / across % down * WARP,
                left = tile % across * WARP;
        for (int i = warp_index(); i < WARP; i += BLOCK / WARP)
            if (top + i < rows && left + lane < columns)
                square[i][lane] = input[start + (top + i) * columns + left + lane];
        __syncthreads();
        for (int i = warp_index(); i < WARP; i += BLOCK / WARP)
            if (left + i < columns && top + lane < rows)
                output[start + (left + i) * rows + top + lane] = static_cast<Word>(square[lane][i]);
        __syncthreads();
    }
}

/* The transpose of three rows, which would leave most of a square empty: (batches, RGB, packs) to pixels. */
template <typename Pack>
__global__ void HALF_OCCUPANCY(BLOCK)
    interleave_planes(int64_t batches, int64_t packs, const Pack *input, Pack *output) {
    for_each_column(packs, [&](int64_t column, int64_t top, int64_t step) {
        for (int64_t batch = top; batch < batches; batch += step) {
            floats<Pack::SIZE> planes[RGB], pixels[RGB];
#pragma unroll
            for (int plane = 0; plane < RGB; plane++)
                planes[plane] = widen(input[(batch * RGB + plane) * packs + column]);
#pragma unroll
            for (int i = 0; i < RGB * Pack::SIZE; i++)
                pixels[i / Pack::SIZE].at[i % Pack::SIZE] = planes[i % RGB].at[i / RGB];
#pragma unroll
            for (int i = 0; i < RGB; i++)
                output[(batch * packs + column) * RGB + i] = narrow<Pack>(pixels[i]);
        }
    });
}

} // namespace

pt_status pt_cuda_convert(pt_device *device, int64_t count, pt_type from_type, const void *from,
                          pt_type to_type, void *to) {
    return launch_convert(device, count, from_type, from, to_type, to, false);
}

pt_status pt_cuda_dequantise(pt_device *device, int64_t count, const pt_nf4_block *blocks, pt_type type,
                             void *values) {
    return with_pack(type, {count}, {values}, [&](auto sample) {
        using Pack = decltype(sample);
        return launch<dequantise<Pack>>(device, count / Pack::SIZE, count / Pack::SIZE, blocks,
                                        static_cast<Pack *>(values));
    });
}

pt_status pt_cuda_copy_rows(pt_device *device, const pt_row_copy *copy) {
    return launch<copy_rows>(device, copy->batches * copy->rows * copy->columns, *copy, copy->columns, false);
}

pt_status pt_cuda_refit_rows(pt_device *device, const pt_cuda_refit *refit) {
    int64_t rows = refit->rows, from_width = refit->from_width, to_width = refit->to_width;
    if (from_width == to_width)
        return launch_convert(device, rows * to_width, refit->from_type, refit->from, refit->to_type,
                              refit->to, refit->accumulate);
    if (from_width == RGB && to_width == halves::SIZE && refit->to_type != PT_F32 &&
        refit->from_type == refit->to_type && !refit->accumulate &&
        suit_packs(halves::SIZE, {rows}, {refit->from, refit->to}))
        return launch<pad_pixels>(device, rows / halves::SIZE, rows, static_cast<const halves *>(refit->from),
                                  static_cast<halves *>(refit->to));
    pt_row_copy copy = {1,
                        rows,
                        pt_min(from_width, to_width),
                        refit->from_type,
                        refit->to_type,
                        refit->from,
                        refit->to,
                        {from_width, 0},
                        {to_width, 0}};
    return launch<copy_rows>(device, rows * to_width, copy, to_width, refit->accumulate);
}

pt_status pt_cuda_transpose(pt_device *device, pt_type type, int64_t batches, int64_t rows, int64_t columns,
                            const void *input, void *output) {
    if (rows == RGB)
        return with_pack(type, {columns}, {input, output}, [&](auto sample) {
            using Pack = decltype(sample);
            return launch<interleave_planes<Pack>>(device, batches * columns / Pack::SIZE, batches,
                                                   columns / Pack::SIZE, static_cast<const Pack *>(input),
                                                   static_cast<Pack *>(output));
        });
    auto run = [&](auto word) {
        using Word = decltype(word);
        return launch<transpose<Word>>(
            device, batches * pt_divide_up(rows, WARP) * pt_divide_up(columns, WARP) * BLOCK, batches, rows,
            columns, static_cast<const Word *>(input), static_cast<Word *>(output));
    };
    return type == PT_F32 ? run(uint32_t()) : run(uint16_t());
}
