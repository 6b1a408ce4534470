// The header is C++ too, with C's linkage.
#include <ptrain.h>

#include <memory>

int main() {
    ptrain_context *opened;
    if (ptrain_open(&opened) != PTRAIN_OK)
        return 1;
    std::unique_ptr<ptrain_context, decltype(&ptrain_close)> context(opened, ptrain_close);
    ptrain_tensor *tensor;
    ptrain_tensor_zeros(ptrain_device_default(context.get()), PTRAIN_BF16, PTRAIN_SHAPE(2, 3), &tensor);
    bool is_right = ptrain_tensor_rank(tensor) == 2 && ptrain_tensor_bytes(tensor) == 12;
    ptrain_tensor_free(tensor);
    return is_right ? 0 : 1;
}
