#include "launch/selftest/kernels/cases.h"

/* Batches lie side by side within each row, as attention's heads do. */
static pt_status take_matrix(pt_trial *trial, pt_type type, const pt_matmul *product, int64_t height,
                             int64_t width, double bound, pt_strides *strides, void *pointer) {
    if (product->batches > 0)
        *strides = (pt_strides){product->batches * width + 3, width};
    return pt_trial_take(trial, type, height * pt_max(strides->row, width), -bound, bound, pointer);
}

pt_status pt_check_matmul(pt_trial *trial) {
    static const int64_t sizes[][3] = {{0, 5, 3},  {5, 3, 0},   {1, 1, 1},   {1, 9, 7},
                                       {7, 1, 33}, {33, 10, 1}, {16, 32, 8}, {19, 33, 65}};
    enum { PLAIN, ACCUMULATE, TO_FLOATS, BATCHES, BIAS, RELU, SPACED_BIAS_AND_RELU, ENDINGS };
    const int64_t *size = CHOOSE(trial, sizes);
    pt_matmul product = {
        .rows = size[0], .columns = size[1], .depth = size[2], .type = pt_trial_choose_product_type(trial)};
    product.transpose_a = pt_trial_choose(trial, 2);
    product.transpose_b = pt_trial_choose(trial, 2);
    int ending = pt_trial_choose(trial, ENDINGS) % (product.depth > 0 ? ENDINGS : BIAS);
    product.accumulate = ending == ACCUMULATE || (ending == TO_FLOATS && trial->misaligned);
    product.c_type = ending == TO_FLOATS ? PT_F32 : product.type;
    product.batches = ending == BATCHES ? 3 : ending == SPACED_BIAS_AND_RELU;
    product.relu = ending >= RELU;
    product.may_drop_nan = product.rows % 2;
    trial->description =
        pt_phrase_of("%d by %d by %d, transposes %d and %d, ending %d", (int)size[0], (int)size[1],
                     (int)size[2], product.transpose_a, product.transpose_b, ending);
    trial->tolerance = 1e-5;                     /* TF32 would miss this a hundredfold */
    trial->roundings = ending >= BIAS ? 1.5 : 0; /* where a bias takes a kernel of its own */
    PT_TRY(take_matrix(trial, trial->type, &product, size[product.transpose_a ? 2 : 0],
                       size[product.transpose_a ? 0 : 2], 1, &product.a_strides, &product.a));
    PT_TRY(take_matrix(trial, trial->type, &product, size[product.transpose_b ? 1 : 2],
                       size[product.transpose_b ? 2 : 1], 1, &product.b_strides, &product.b));
    PT_TRY(take_matrix(trial, ending == TO_FLOATS ? PT_F32 : trial->type, &product, size[0], size[1],
                       product.accumulate ? 1 : NAN, &product.c_strides, &product.c));
    if (ending == BIAS || ending == SPACED_BIAS_AND_RELU)
        PT_TRY(pt_take_values(trial, product.columns, 1, &product.bias));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->matmul(trial->device, &product);
}

/* A linear layer's three products, at sizes for which a library takes its tensor cores, several tiles, or a
 * split sum. Small whole numbers make every sum exact, so that a single wrong term shows. */
pt_status pt_check_large_matmul(pt_trial *trial) {
    static const int64_t sizes[][3] = {{256, 384, 192}, {40, 24, 8200}};
    const int64_t *size = CHOOSE(trial, sizes);
    pt_matmul product = {size[0], size[1], size[2], .type = pt_trial_choose_product_type(trial)};
    /* Two choices from one, as misaligned operands have been tried. */
    int choice = 2 * pt_trial_choose(trial, 2) + trial->misaligned;
    pt_kernel_task task = (pt_kernel_task)(choice % 3);
    trial->misaligned = false;
    product.transpose_b = task == PT_PASS_FORWARD;
    product.transpose_a = product.accumulate = task == PT_PASS_BACKWARD_WEIGHTS;
    product.c_type = product.accumulate ? PT_F32 : product.type;
    trial->description =
        pt_phrase_of("%d by %d by %d, task %d", (int)size[0], (int)size[1], (int)size[2], task);
    trial->tolerance = 0;
    PT_TRY(pt_take_whole_numbers(trial, trial->type, size[0] * size[2], 2, &product.a));
    PT_TRY(pt_take_whole_numbers(trial, trial->type, size[1] * size[2], 3, &product.b));
    PT_TRY(product.accumulate ? pt_take_whole_numbers(trial, PT_F32, size[0] * size[1], 9, &product.c)
                              : pt_take_values(trial, size[0] * size[1], NAN, &product.c));
    if (choice == 3) { /* forward again, through cuBLASLt */
        product.relu = product.may_drop_nan = true;
        trial->roundings = 1.5; /* where a bias takes a kernel of its own */
        PT_TRY(pt_take_whole_numbers(trial, trial->type, size[1], 9, &product.bias));
    }
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->matmul(trial->device, &product);
}

pt_status pt_check_sum_columns(pt_trial *trial) {
    static const int64_t sizes[][3] = {{0, 7, 7},    {4, 0, 0},     {1, 1, 1},        {5, 33, 40},
                                       {3001, 3, 3}, {300, 70, 70}, {19, 1100, 1100}, {2100, 72, 80}};
    const int64_t *size = CHOOSE(trial, sizes);
    pt_type type = pt_trial_choose_type(trial);
    trial->description = pt_phrase_of("%d by %d", (int)size[0], (int)size[1]);
    trial->tolerance = 2e-5;
    void *matrix;
    pt_gradient sums;
    PT_TRY(pt_take_values(trial, size[0] * size[2], 1, &matrix));
    PT_TRY(pt_take_gradient(trial, size[1], &sums));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->sum_columns(trial->device, type, size[0], size[1], size[2], matrix, sums);
}
