/* The gradient of a bias. */
#include "runtime/cuda/kernels/column_sums.cuh"

namespace {

template <typename Pack>
struct element_terms {
    using sum = float;
    static constexpr int COUNT = 1, DEPTH = 4;
    const Pack *matrix;
    int64_t stride; /* in packs */
    pt_gradient result;

    __device__ Pack load(int64_t row, int64_t column) const {
        return matrix[row * stride + column];
    }

    __device__ void add(int64_t, int64_t, Pack loaded, float (&sums)[COUNT][Pack::SIZE]) const {
        floats<Pack::SIZE> values = widen(loaded);
#pragma unroll
        for (int i = 0; i < Pack::SIZE; i++)
            sums[0][i] += values.at[i];
    }

    __device__ void store(int64_t column, int, float total) const {
        store_gradient(result, column, total);
    }
};

} // namespace

pt_status pt_cuda_sum_columns(pt_device *device, pt_type type, int64_t rows, int64_t columns, int64_t stride,
                              const void *matrix, pt_gradient sums) {
    return with_pack(type, {columns, stride}, {matrix}, [&](auto sample) {
        using Pack = decltype(sample);
        return launch_column_sums<Pack>(
            device, rows, columns,
            element_terms<Pack>{static_cast<const Pack *>(matrix), stride / Pack::SIZE, sums});
    });
}
