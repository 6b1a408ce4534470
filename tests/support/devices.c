#include "tests/support/devices.h"

const char *tested_device_type(void) {
    const char *type = getenv("PTRAIN_TEST_DEVICE");
    return type ? type : "cpu";
}

bool tests_a_gpu(void) {
    return strcmp(tested_device_type(), "cpu") != 0;
}

pt_device_options tested_device_options(void) {
    return (pt_device_options){.type = tests_a_gpu() ? PT_DEVICE_FIRST_GPU : PT_DEVICE_CPU, .timeout = 120};
}

static pt_status place_alone(pt_world *world, int threads, pt_placement *placement) {
    *world = (pt_world){.size = 1, .local_size = 1, .timeout = 120};
    pt_device_options options = tested_device_options();
    options.threads = threads;
    return pt_placement_choose(placement, world, &options, NULL);
}

int status_without_device(void) {
    return getenv("PTRAIN_TEST_NEEDS_DEVICE") || !tests_a_gpu() ? EXIT_FAILURE : SKIPPED;
}

void require_tested_device(void) {
    pt_world world;
    pt_placement placement;
    if (place_alone(&world, 1, &placement) == PT_OK)
        return;
    printf("skipped: %s\n", pt_error_message());
    exit(status_without_device());
}

void open_tested_device(pt_world *world, pt_device *device, int threads) {
    pt_placement placement;
    assert_ok(place_alone(world, threads, &placement));
    assert_ok(pt_device_open(device, placement.backend, placement.request));
}
