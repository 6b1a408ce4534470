// The header is C++ too, with C's linkage. Under mpirun, contexts come and go while MPI starts only once.
#include <ptrain.h>

#include <memory>

using Context = std::unique_ptr<ptrain_context, decltype(&ptrain_close)>;

static Context open_context() {
    ptrain_context *opened;
    return {ptrain_open(&opened) == PTRAIN_OK ? opened : nullptr, ptrain_close};
}

static bool sums_over_workers(const Context &context, size_t rows) {
    ptrain_tensor *own = nullptr, *sum = nullptr;
    ptrain_tensor_zeros(ptrain_device_default(context.get()), PTRAIN_BF16, PTRAIN_SHAPE(rows, 3), &own);
    bool is_right = ptrain_sum(context.get(), own, &sum) == PTRAIN_OK && ptrain_tensor_rank(sum) == 2 &&
                    ptrain_tensor_bytes(sum) == 24;
    ptrain_tensor_free(own);
    ptrain_tensor_free(sum);
    return is_right;
}

int main() {
    Context first = open_context(), second = open_context();
    first.reset();
    bool is_right = sums_over_workers(second, 2);
    second.reset();
    return is_right && sums_over_workers(open_context(), 2) ? 0 : 1;
}
