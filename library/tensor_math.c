/* Making tensors, and computing with them. */
#include "library/handles.h"

#include "runtime/base/math/half_floats.h"
#include "runtime/base/math/random.h"

#include <float.h>
#include <math.h>

/* A tensor that has been asked for. */
typedef struct {
    ptrain_device *device;
    pt_type type;
    pt_shape shape;
} order;

static pt_status check_order(order *order, ptrain_device *device, ptrain_type type, int rank,
                             const int64_t *sizes) {
    order->device = device;
    PT_TRY(pt_handle_type(type, &order->type));
    PT_TRY(pt_handle_shape(rank, sizes, &order->shape));
    return pt_handle_use_device(device, device->context);
}

static pt_status fill_on_device(const order *order, const pt_fill *fill, float shift, pt_tensor *values,
                                pt_tensor *row) {
    pt_device *device = order->device->open;
    int64_t count = pt_shape_count(order->shape);
    PT_TRY(pt_handle_take(order->device, PT_F32, order->shape, values));
    PT_TRY(device->kernels->fill(device, fill, count, values->data));
    if (shift == 0)
        return PT_OK;
    PT_TRY(pt_handle_take(order->device, PT_F32, PT_SHAPE(1), row));
    PT_TRY(device->kernels->fill(device, &(pt_fill){PT_CONSTANT, shift}, 1, row->data));
    return device->kernels->add_row(device, PT_F32, count, 1, values->data, row->data, values->data);
}

static pt_status make_reals(const order *order, pt_fill fill, float shift, const char *name,
                            ptrain_tensor **tensor) {
    if (!pt_type_is_real(order->type))
        return PT_REFUSE("random numbers are fp32, fp16 or bf16; for %s, convert them",
                         pt_handle_type_name(order->type));
    pt_tensor values = {0}, row = {0}, converted = {0};
    pt_status status = fill_on_device(order, &fill, shift, &values, &row);
    if (status == PT_OK)
        status = pt_handle_convert(order->device, &values, order->type, &converted);
    pt_tensor_release(&values);
    pt_tensor_release(&row);
    return pt_handle_wrap(status, order->device, &converted, name, tensor);
}

static pt_status fill_on_host(const order *order, double value, pt_tensor *elements, pt_view *view) {
    ptrain_device *device = order->device;
    PT_TRY(pt_handle_take(device, order->type, order->shape, elements));
    PT_TRY(pt_view_open(view, &device->copier, device->open, *elements, order->type, PT_VIEW_ZEROS));
    int64_t count = pt_tensor_count(elements);
    pt_convert_on_host(pt_min(count, 1), PT_F64, &value, order->type, view->data);
    for (int64_t done = 1; done < count; done *= 2)
        pt_convert_on_host(pt_min(done, count - done), order->type, view->data, order->type,
                           pt_element(order->type, view->data, done));
    return pt_view_write_back(view, &device->copier, device->open);
}

static pt_status make_full(const order *order, double value, ptrain_tensor **tensor) {
    if (pt_type_is_real(order->type))
        return make_reals(order, (pt_fill){PT_CONSTANT, (float)value}, 0, "full", tensor);
    pt_tensor elements = {0};
    pt_view view = {0};
    pt_status status = fill_on_host(order, value, &elements, &view);
    pt_view_close(&view);
    return pt_handle_wrap(status, order->device, &elements, "full", tensor);
}

ptrain_status ptrain_tensor_zeros(ptrain_device *device, ptrain_type type, int rank, const int64_t *sizes,
                                  ptrain_tensor **tensor) {
    PT_NEED_OUTPUT(tensor);
    PT_NEED(device);
    order order;
    pt_tensor elements = {0};
    PT_TRY(check_order(&order, device, type, rank, sizes));
    pt_status status = pt_tensor_zeros(device->open, order.type, order.shape,
                                       (pt_label){PT_FOR_ACTIVATIONS, "zeros"}, &elements);
    return pt_handle_wrap(status, device, &elements, "zeros", tensor);
}

ptrain_status ptrain_tensor_full(ptrain_device *device, ptrain_type type, int rank, const int64_t *sizes,
                                 double value, ptrain_tensor **tensor) {
    PT_NEED_OUTPUT(tensor);
    PT_NEED(device);
    order order;
    PT_TRY(check_order(&order, device, type, rank, sizes));
    return make_full(&order, value, tensor);
}

ptrain_status ptrain_tensor_full_like(const ptrain_tensor *other, double value, ptrain_tensor **tensor) {
    PT_NEED_OUTPUT(tensor);
    PT_NEED(other);
    return make_full(&(order){other->device, other->elements.type, other->elements.shape}, value, tensor);
}

/* The nearest number of the type on the bound's inner side, to which rounding then keeps. */
static double tighten(pt_type type, double bound, bool is_upper) {
    if (type != PT_BF16 && type != PT_F16)
        return bound;
    uint16_t bits = type == PT_BF16 ? pt_to_bf16((float)bound) : pt_to_f16((float)bound);
    double rounded = type == PT_BF16 ? pt_from_bf16(bits) : pt_from_f16(bits);
    if (is_upper ? rounded > bound : rounded < bound)
        bits += (bits >> 15) == is_upper ? 1 : -1;
    return type == PT_BF16 ? pt_from_bf16(bits) : pt_from_f16(bits);
}

ptrain_status ptrain_tensor_uniform(ptrain_device *device, ptrain_type type, int rank, const int64_t *sizes,
                                    double low, double high, uint64_t seed, ptrain_tensor **tensor) {
    PT_NEED_OUTPUT(tensor);
    PT_NEED(device);
    order order;
    PT_TRY(check_order(&order, device, type, rank, sizes));
    if (!(-FLT_MAX <= low && low <= high && high <= FLT_MAX))
        return PT_REFUSE("the bounds must be finite and in order, unlike %g and %g", low, high);
    if (tighten(order.type, low, false) > tighten(order.type, high, true))
        return PT_REFUSE("no %s number lies from %g to %g", pt_handle_type_name(order.type), low, high);
    low = tighten(order.type, low, false);
    high = tighten(order.type, high, true);
    /* The reach is rounded down, so that no sum with the rounded middle passes a bound. */
    float middle = (float)((low + high) / 2);
    double room = fmin((double)middle - (float)low, (double)(float)high - middle);
    float reach = (float)room > room ? nextafterf((float)room, 0) : (float)room;
    return make_reals(&order, (pt_fill){PT_UNIFORM, reach, pt_random_for(seed, "tensor", "uniform", 0)},
                      middle, "uniform", tensor);
}

ptrain_status ptrain_tensor_normal(ptrain_device *device, ptrain_type type, int rank, const int64_t *sizes,
                                   double mean, double deviation, uint64_t seed, ptrain_tensor **tensor) {
    PT_NEED_OUTPUT(tensor);
    PT_NEED(device);
    order order;
    PT_TRY(check_order(&order, device, type, rank, sizes));
    if (!(fabs(mean) <= FLT_MAX && deviation >= 0 && deviation <= FLT_MAX))
        return PT_REFUSE(
            "the mean must be finite, and the deviation finite and not negative, unlike %g and %g", mean,
            deviation);
    return make_reals(&order,
                      (pt_fill){PT_NORMAL, (float)deviation, pt_random_for(seed, "tensor", "normal", 0)},
                      (float)mean, "normal", tensor);
}

ptrain_status ptrain_tensor_from_host(ptrain_device *device, ptrain_type type, int rank, const int64_t *sizes,
                                      const void *elements, ptrain_tensor **tensor) {
    PT_NEED_OUTPUT(tensor);
    PT_NEED(device, elements);
    order order;
    pt_tensor copy = {0};
    PT_TRY(check_order(&order, device, type, rank, sizes));
    PT_TRY(pt_handle_take(device, order.type, order.shape, &copy));
    return pt_handle_wrap(pt_copy_to_device(&device->copier, device->open, order.type, elements, &copy),
                          device, &copy, "from the host", tensor);
}

static pt_status check_factors(const ptrain_tensor *a, const ptrain_tensor *b) {
    const pt_tensor *left = &a->elements, *right = &b->elements;
    PT_TRY(pt_handle_check_device(a, b->device, pt_phrase_of("'%s'", b->name).text));
    if (left->type != right->type || !pt_type_is_real(left->type))
        return PT_REFUSE("a product needs one floating-point type, but '%s' is %s and '%s' is %s", a->name,
                         pt_handle_type_name(left->type), b->name, pt_handle_type_name(right->type));
    if (left->shape.rank != 2 || right->shape.rank != 2 || left->shape.size[1] != right->shape.size[0])
        return PT_REFUSE("a product needs the shapes (m, k) and (k, n), but '%s' has %s and '%s' has %s",
                         a->name, pt_shape_text(left->shape).text, b->name, pt_shape_text(right->shape).text);
    const pt_device *device = a->device->open;
    if (left->type == PT_BF16 && !device->backend->is_cpu && !device->multiplies_natively[PT_PRECISION_BF16])
        return PT_REFUSE("%s, the %s, has no products in bf16; use fp16", device->name, device->model);
    return PT_OK;
}

ptrain_status ptrain_tensor_multiply(const ptrain_tensor *a, const ptrain_tensor *b,
                                     ptrain_tensor **product) {
    PT_NEED_OUTPUT(product);
    PT_NEED(a, b);
    PT_TRY(check_factors(a, b));
    pt_device *device = a->device->open;
    pt_matmul call = {.rows = a->elements.shape.size[0],
                      .columns = b->elements.shape.size[1],
                      .depth = a->elements.shape.size[1],
                      .a = a->elements.data,
                      .b = b->elements.data,
                      .type = a->elements.type,
                      .c_type = a->elements.type};
    pt_tensor result = {0};
    PT_TRY(pt_handle_take(a->device, call.type, PT_SHAPE(call.rows, call.columns), &result));
    call.c = result.data;
    return pt_handle_wrap(device->kernels->matmul(device, &call), a->device, &result, "product", product);
}

static pt_status sum_squares(const ptrain_tensor *tensor, pt_tensor *values, pt_tensor *total, double *sum) {
    ptrain_device *device = tensor->device;
    PT_TRY(pt_handle_convert(device, &tensor->elements, PT_F32, values));
    PT_TRY(pt_handle_take(device, PT_F64, PT_SHAPE(1), total));
    PT_TRY(device->open->kernels->sum_squares(
        device->open, &(pt_squares){{{0, pt_tensor_count(values)}}, values->data, total->data}));
    return pt_copy_to_host(&device->copier, device->open, total, PT_F64, sum);
}

ptrain_status ptrain_tensor_norm(const ptrain_tensor *tensor, double *norm) {
    PT_NEED(tensor, norm);
    pt_tensor values = {0}, total = {0};
    double sum = NAN;
    pt_status status = sum_squares(tensor, &values, &total, &sum);
    pt_tensor_release(&values);
    pt_tensor_release(&total);
    *norm = sqrt(sum);
    return status;
}
