/* NVML's clocks, power, temperature and reasons. Bits and domains are written as NVML's own numbers. */
#include "harness.h"
#include "nvml/nvml_interface.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

struct reading {
    unsigned megahertz, milliwatts, limit, celsius, reasons;
};

static const struct reading first = {1800, 450000, 700000, 55, 0x2}, second = {1785, 455000, 695000, 56, 0};

static nvmlDevice_t card_of(int ordinal) {
    char bus_id[16];
    nvmlDevice_t card;
    OK(cudaDeviceGetPCIBusId(bus_id, sizeof bus_id, ordinal));
    OK(nvmlDeviceGetHandleByPciBusId_v2(bus_id, &card));
    return card;
}

static nvmlDevice_t slice_of(int ordinal) {
    struct cudaDeviceProp properties;
    char text[64], *end = text + sprintf(text, "MIG");
    nvmlDevice_t slice;
    OK(cudaGetDeviceProperties(&properties, ordinal));
    for (int byte = 0; byte < 16; byte++)
        end +=
            sprintf(end, "%s%02x", 0x551 >> byte & 1 ? "-" : "", (unsigned char)properties.uuid.bytes[byte]);
    OK(nvmlDeviceGetHandleByUUID(text, &slice));
    return slice;
}

static void expect_reading(nvmlDevice_t card, struct reading expected) {
    unsigned value;
    const unsigned clocks[] = {expected.megahertz, expected.megahertz, 2619, 1545};
    const unsigned most[] = {1980, 1980, 2619, 1545};
    for (unsigned domain = 0; domain < 4; domain++) {
        OK(nvmlDeviceGetClockInfo(card, domain, &value));
        assert_int_equal(value, clocks[domain]);
        OK(nvmlDeviceGetMaxClockInfo(card, domain, &value));
        assert_int_equal(value, most[domain]);
    }
    OK(nvmlDeviceGetPowerUsage(card, &value));
    assert_int_equal(value, expected.milliwatts);
    OK(nvmlDeviceGetEnforcedPowerLimit(card, &value));
    assert_int_equal(value, expected.limit);
    OK(nvmlDeviceGetTemperature(card, 0, &value));
    assert_int_equal(value, expected.celsius);
    unsigned long long by_new_name = ~0ULL, by_old_name = ~0ULL;
    OK(nvmlDeviceGetCurrentClocksEventReasons(card, &by_new_name));
    OK(nvmlDeviceGetCurrentClocksThrottleReasons(card, &by_old_name));
    assert_int_equal(by_new_name, expected.reasons);
    assert_int_equal(by_old_name, expected.reasons);
}

static void expect_error_into(nvmlDevice_t device, nvmlReturn_t error, unsigned *value,
                              unsigned long long *reasons) {
    assert_int_equal(nvmlDeviceGetClockInfo(device, NVML_CLOCK_SM, value), error);
    assert_int_equal(nvmlDeviceGetMaxClockInfo(device, NVML_CLOCK_SM, value), error);
    assert_int_equal(nvmlDeviceGetPowerUsage(device, value), error);
    assert_int_equal(nvmlDeviceGetEnforcedPowerLimit(device, value), error);
    assert_int_equal(nvmlDeviceGetTemperature(device, NVML_TEMPERATURE_GPU, value), error);
    assert_int_equal(nvmlDeviceGetCurrentClocksEventReasons(device, reasons), error);
    assert_int_equal(nvmlDeviceGetCurrentClocksThrottleReasons(device, reasons), error);
}

static void expect_error(nvmlDevice_t device, nvmlReturn_t error) {
    unsigned value = 7;
    unsigned long long reasons = 7;
    expect_error_into(device, error, &value, &reasons);
    assert_true(value == 7 && reasons == 7);
}

static void readings_tell_gpus_apart(void) {
    OK(nvmlInit_v2());
    expect_reading(card_of(0), (struct reading){1575, 525000, 625000, 70, 0});
    expect_reading(card_of(1), first);
    expect_reading(card_of(2), second);
}

static void misuse_is_refused(void) {
    unsigned value;
    nvmlDevice_t parent;
    expect_error(NULL, NVML_ERROR_UNINITIALIZED);
    OK(nvmlInit_v2());
    nvmlDevice_t card = card_of(0);
    expect_error(NULL, NVML_ERROR_INVALID_ARGUMENT);
    expect_error((nvmlDevice_t)&parent, NVML_ERROR_INVALID_ARGUMENT);
    expect_error_into(card, NVML_ERROR_INVALID_ARGUMENT, NULL, NULL);
    assert_int_equal(nvmlDeviceGetClockInfo(card, 4, &value), NVML_ERROR_INVALID_ARGUMENT);
    assert_int_equal(nvmlDeviceGetMaxClockInfo(card, 4, &value), NVML_ERROR_INVALID_ARGUMENT);
    assert_int_equal(nvmlDeviceGetTemperature(card, 1, &value), NVML_ERROR_INVALID_ARGUMENT);
    assert_int_equal(nvmlDeviceGetDeviceHandleFromMigDeviceHandle(NULL, &parent),
                     NVML_ERROR_INVALID_ARGUMENT);
    assert_int_equal(nvmlDeviceGetDeviceHandleFromMigDeviceHandle(card, NULL), NVML_ERROR_INVALID_ARGUMENT);
    OK(nvmlShutdown());
    expect_error(card, NVML_ERROR_UNINITIALIZED);
    assert_int_equal(nvmlDeviceGetDeviceHandleFromMigDeviceHandle(card, &parent), NVML_ERROR_UNINITIALIZED);
}

static const struct {
    const char *control;
    struct reading reading;
} throttles[] = {{"2:power:75", {1327, 690000, 690000, 57, 0x6}},
                 {"2:power:100", {1770, 690000, 690000, 57, 0x6}},
                 {"2:thermal:60", {1062, 276000, 690000, 88, 0x22}},
                 {"2:hardware:50", {885, 230000, 690000, 93, 0x4a}},
                 {"2:brake:25", {442, 115000, 690000, 57, 0x8a}}};

static void expect_throttle(int index) {
    setenv("SIMULATED_THROTTLE", throttles[index].control, 1);
    OK(nvmlInit_v2());
    expect_reading(card_of(0), throttles[index].reading);
    expect_reading(card_of(1), second);
}

static void a_throttle_shows_on_its_gpu_alone(void) {
    in_processes(sizeof throttles / sizeof *throttles, expect_throttle);
}

static void only_a_slices_card_has_sensors(void) {
    OK(nvmlInit_v2());
    for (int ordinal = 0; ordinal < 4; ordinal++) {
        nvmlDevice_t card;
        expect_error(slice_of(ordinal), NVML_ERROR_INVALID_ARGUMENT);
        OK(nvmlDeviceGetDeviceHandleFromMigDeviceHandle(slice_of(ordinal), &card));
        assert_ptr_equal(card, card_of(ordinal));
        expect_reading(card, ordinal < 2 ? first : (struct reading){892, 227500, 695000, 88, 0x20});
    }
}

static void a_card_has_no_parent(void) {
    nvmlDevice_t parent = NULL;
    OK(nvmlInit_v2());
    assert_int_equal(nvmlDeviceGetDeviceHandleFromMigDeviceHandle(card_of(0), &parent),
                     NVML_ERROR_INVALID_ARGUMENT);
    assert_null(parent);
}

static void sensors_can_be_absent(void) {
    nvmlMemory_t memory;
    OK(nvmlInit_v2());
    expect_error(card_of(0), NVML_ERROR_NOT_SUPPORTED);
    OK(nvmlDeviceGetMemoryInfo(card_of(0), &memory));
}

static void *sample(void *unused) {
    for (int round = 0; round < 500; round++) {
        OK(nvmlInit_v2());
        expect_reading(card_of(round % 2), round % 2 ? second : first);
        OK(nvmlShutdown());
    }
    return unused;
}

static void threads_sample_while_the_gpu_works(void) {
    pthread_t threads[3];
    for (int index = 0; index < 3; index++)
        OK(pthread_create(&threads[index], NULL, sample, NULL));
    for (int round = 0; round < 100; round++)
        EXPECT(CUDA_R_32F, upload(&(float){3}, 4), 3);
    for (int index = 0; index < 3; index++)
        OK(pthread_join(threads[index], NULL));
}

static void a_bad_control_ends_the_process(void) {
    nvmlInit_v2();
}

#define BAD(name, value)                                                                                     \
    SCENARIO(a_bad_control_ends_the_process, .environment = name "=" value, .reports = (name),               \
             .crashes = true)

int main(void) {
    const struct CMUnitTest tests[] = {
        SCENARIO(readings_tell_gpus_apart, .environment = "SIMULATED_GPUS=16 CUDA_VISIBLE_DEVICES=15,0,1"),
        SCENARIO(misuse_is_refused, .reports = "not initialised|not valid"),
        SCENARIO(misuse_is_refused, .environment = "SIMULATED_NO_SENSORS=1",
                 .reports = "not initialised|not valid"),
        SCENARIO(a_throttle_shows_on_its_gpu_alone,
                 .environment = "SIMULATED_GPUS=3 CUDA_VISIBLE_DEVICES=2,1"),
        SCENARIO(only_a_slices_card_has_sensors,
                 .environment = "SIMULATED_GPUS=4 SIMULATED_MIG=2 SIMULATED_THROTTLE=3:thermal:50"),
        PLAIN(a_card_has_no_parent),
        SCENARIO(a_card_has_no_parent, .environment = "SIMULATED_MIG=1"),
        SCENARIO(sensors_can_be_absent, .environment = "SIMULATED_NO_SENSORS=1"),
        SCENARIO(threads_sample_while_the_gpu_works, .environment = "SIMULATED_GPUS=2"),
        BAD("SIMULATED_THROTTLE", "0"),
        BAD("SIMULATED_THROTTLE", "0:power"),
        BAD("SIMULATED_THROTTLE", "1:power:50"),
        BAD("SIMULATED_THROTTLE", "0:hot:50"),
        BAD("SIMULATED_THROTTLE", "0:power:0"),
        BAD("SIMULATED_THROTTLE", "0:power:101"),
        BAD("SIMULATED_THROTTLE", "0:power:50:1"),
        BAD("SIMULATED_OPERATION_NS", "0"),
        BAD("SIMULATED_NO_SENSORS", "2"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
