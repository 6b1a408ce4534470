/* Tensors on whatever device this machine has, and one product on the CPU and on each GPU. */
#include <ptrain.h>

#include <stdlib.h>
#include <time.h>

static void check(ptrain_status status) {
    if (status == PTRAIN_OK)
        return;
    fprintf(stderr, "error: %s\n", ptrain_error());
    exit(status);
}

static double now(void) {
    struct timespec time;
    timespec_get(&time, TIME_UTC);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* The seeds give the same matrices on every device. The first product pays for warming up. */
static void multiply_on(ptrain_device *device, int64_t size) {
    ptrain_tensor *a, *b, *first, *product;
    check(ptrain_tensor_uniform(device, PTRAIN_FP32, PTRAIN_SHAPE(size, size), -1, 1, 1, &a));
    check(ptrain_tensor_normal(device, PTRAIN_FP32, PTRAIN_SHAPE(size, size), 0, 1, 2, &b));
    check(ptrain_tensor_multiply(a, b, &first));
    ptrain_tensor_free(first);
    check(ptrain_device_wait(device));

    double start = now(), norm;
    check(ptrain_tensor_multiply(a, b, &product));
    check(ptrain_device_wait(device));
    double seconds = now() - start;
    check(ptrain_tensor_norm(product, &norm));
    printf("%-7s norm %.5g in %.3f ms on %s\n", ptrain_device_name(device), norm, 1e3 * seconds,
           ptrain_device_description(device));
    ptrain_tensor_free(a);
    ptrain_tensor_free(b);
    ptrain_tensor_free(product);
}

int main(int count, char **arguments) {
    ptrain_context *context;
    check(ptrain_open(&context));
    check(ptrain_device_set_default(ptrain_device_best(context)));

    ptrain_tensor *values, *halves;
    check(ptrain_tensor_from_host(ptrain_device_default(context), PTRAIN_FP32, PTRAIN_SHAPE(2, 2),
                                  (float[]){1, 2, 3, 0.1F}, &values));
    check(ptrain_tensor_convert(values, PTRAIN_FP16, &halves));
    float back[4];
    check(ptrain_tensor_read(halves, PTRAIN_FP32, back, 4));
    printf("on %s, 4 numbers take %d bytes in fp16, where 0.1 is %.6f\n",
           ptrain_device_name(ptrain_tensor_device(halves)), (int)ptrain_tensor_bytes(halves), back[3]);
    ptrain_tensor_free(values);
    ptrain_tensor_free(halves);

    for (int index = 0; index < ptrain_device_count(context); index++)
        multiply_on(ptrain_device_at(context, index), count > 1 ? strtol(arguments[1], NULL, 10) : 512);
    ptrain_close(context);
    return 0;
}
