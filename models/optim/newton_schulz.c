#include "models/optim/newton_schulz.h"

enum { STEPS = 5 };

/* A step is X = aX + (bA + cA²)X, where A is the smaller of X Xᵀ and Xᵀ X. */
static const float a = 3.4445F, b = -4.7750F, c = 2.0315F;

double pt_newton_schulz_flops(pt_shape shape) {
    double side = (double)pt_min(shape.size[0], shape.size[1]);
    return STEPS * 2 * side * (2 * (double)pt_shape_count(shape) + side * side);
}

typedef struct {
    pt_device *device;
    float *sums; /* the matrix itself, which takes each product before it is rounded */
    pt_tensor x, gram, digits;
} work;

static pt_status normalise(const work *work) {
    const pt_kernels *kernels = work->device->kernels;
    int64_t count = pt_tensor_count(&work->x);
    PT_TRY(kernels->sum_squares(work->device, &(pt_squares){{{0, pt_round_up(count, PT_SQUARES_BLOCK)}},
                                                            work->sums,
                                                            work->digits.data,
                                                            .is_exact = true}));
    return kernels->combine(work->device,
                            &(pt_combination){work->x.type, work->x.type, count, 1, work->sums,
                                              .result = work->x.data, .digits = work->digits.data});
}

static pt_status take_step(const work *work, bool is_last) {
    const pt_kernels *kernels = work->device->kernels;
    pt_type type = work->x.type;
    int64_t rows = work->x.shape.size[0], columns = work->x.shape.size[1], side = pt_min(rows, columns);
    bool is_tall = rows > columns;
    void *x = work->x.data, *gram = work->gram.data;
    PT_TRY(kernels->matmul(work->device, &(pt_matmul){side, side, pt_max(rows, columns), x, x, gram, is_tall,
                                                      !is_tall, .type = type, .c_type = type}));
    PT_TRY(kernels->matmul(work->device, &(pt_matmul){side, side, side, gram, gram, work->sums, .type = type,
                                                      .c_type = PT_F32}));
    PT_TRY(kernels->combine(work->device,
                            &(pt_combination){type, type, side * side, c, work->sums, b, gram, gram}));
    PT_TRY(kernels->matmul(work->device,
                           &(pt_matmul){rows, columns, side, is_tall ? x : gram, is_tall ? gram : x,
                                        work->sums, .type = type, .c_type = PT_F32}));
    float scale =
        is_last ? (float)(0.2 * sqrt((double)pt_max(rows, columns))) : 1; /* to the size of AdamW's steps */
    return kernels->combine(work->device,
                            &(pt_combination){type, is_last ? PT_F32 : type, rows * columns, scale,
                                              work->sums, scale * a, x, is_last ? work->sums : x});
}

static pt_status run(work *work, pt_type type, const char *name, pt_shape shape) {
    int64_t side = pt_min(shape.size[0], shape.size[1]);
    pt_label label = {PT_FOR_OPTIMIZER, name, "Newton-Schulz"};
    PT_TRY(pt_tensor_take(work->device, type, shape, label, &work->x));
    PT_TRY(pt_tensor_take(work->device, type, PT_SHAPE(side, side), label, &work->gram));
    PT_TRY(pt_tensor_take(work->device, PT_F64, PT_SHAPE(PT_DIGITS), label, &work->digits));
    PT_TRY(normalise(work));
    for (int step = 1; step <= STEPS; step++)
        PT_TRY(take_step(work, step == STEPS));
    return PT_OK;
}

pt_status pt_newton_schulz(pt_device *device, pt_type type, const char *name, pt_shape shape, float *matrix) {
    work work = {device, matrix};
    pt_status status = run(&work, type, name, shape);
    pt_tensor_release(&work.x);
    pt_tensor_release(&work.gram);
    pt_tensor_release(&work.digits);
    return status;
}
