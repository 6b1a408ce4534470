/* Every entry of the CUDA back end selects its own GPU, whatever the calling thread used last. */
#include "launch/selftest/selftest.h"
#include "runtime/cuda/gpu.h"
#include "tests/support/testing.h"

#include <pthread.h>

static pt_world world = {.size = 1, .local_size = 1, .timeout = 120};

static void open_gpu(pt_device *device, int index) {
    assert_ok(pt_device_open(device, pt_cuda_backend(), (pt_device_request){.index = index}));
}

/* On a fresh thread the current GPU is 0, so the first call must select its own. */
typedef struct {
    pt_device *device;
    pt_tensor values;
    pt_event *event;
    int entry;
    pt_status status;
} visit;

enum { ENTRIES = 6 };

static pt_status call_entry(visit *visit) {
    pt_device *device = visit->device;
    switch (visit->entry) {
    case 0:
        return pt_tensor_take(device, PT_F32, PT_SHAPE(8), (pt_label){PT_FOR_WORKSPACE, "values"},
                              &visit->values);
    case 1:
        return device->backend->create_event(device, false, &visit->event);
    case 2:
        return device->backend->zero(device, visit->values.data, pt_tensor_bytes(&visit->values));
    case 3:
        return device->kernels->fill(device, &(pt_fill){PT_UNIFORM, 1}, 4, visit->values.data);
    case 4: {
        float *values = visit->values.data;
        return device->kernels->matmul(
            device,
            &(pt_matmul){.rows = 2, .columns = 2, .depth = 2, .a = values, .b = values, .c = values + 4});
    }
    default:
        return device->backend->record_event(device, visit->event, PT_STREAM_COMPUTE);
    }
}

static void *visit_from_thread(void *context) {
    visit *visit = context;
    visit->status = call_entry(visit);
    if (visit->status != PT_OK)
        puts(pt_error_message());
    return NULL;
}

static void any_thread_may_call_any_entry(void **state) {
    pt_device device;
    open_gpu(&device, 2);
    visit visit = {.device = &device};
    for (; visit.entry < ENTRIES; visit.entry++) {
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, visit_from_thread, &visit), 0);
        assert_int_equal(pthread_join(thread, NULL), 0);
        assert_int_equal(visit.status, PT_OK);
    }
    assert_ok(pt_host_await(&world, &device, visit.event, "the threads' work"));
    pt_device_destroy_event(&device, &visit.event);
    pt_device_close(&device);
}

static void one_thread_drives_two_gpus_in_turns(void **state) {
    pt_device devices[2];
    open_gpu(&devices[0], 1);
    open_gpu(&devices[1], 3);
    for (int i = 0; i < pt_kernel_check_count(); i++)
        assert_ok(pt_kernel_check_run(i, &world, &devices[i % 2]));
    pt_device_close(&devices[0]);
    pt_device_close(&devices[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_thread_may_call_any_entry),
        cmocka_unit_test(one_thread_drives_two_gpus_in_turns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
