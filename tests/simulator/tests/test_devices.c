/* Finding GPUs through CUDA and NVML, and the controls that shape the machine. */
#include "harness.h"
#include "nvml/nvml_interface.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void expect_no_cuda(cudaError_t error) {
    int count = -7;
    void *memory;
    assert_int_equal(cudaGetDeviceCount(&count), error);
    assert_int_equal(count, -7);
    assert_int_equal(cudaMalloc(&memory, 4), error);
    assert_int_equal(cudaGetLastError(), error);
    assert_int_equal(cudaGetLastError(), error);
}

static void no_driver(void) {
    int version = -1;
    expect_no_cuda(cudaErrorInsufficientDriver);
    OK(cudaDriverGetVersion(&version));
    assert_int_equal(version, 0);
    assert_int_equal(nvmlInit_v2(), NVML_ERROR_DRIVER_NOT_LOADED);
}

static void old_driver(void) {
    int version = 0;
    expect_no_cuda(cudaErrorInsufficientDriver);
    OK(cudaDriverGetVersion(&version));
    assert_true(version >= 1 && version <= CUDART_VERSION / 1000 * 1000 - 1);
    OK(nvmlInit_v2());
}

static void mismatched_driver(void) {
    expect_no_cuda(cudaErrorSystemDriverMismatch);
    assert_int_equal(nvmlInit_v2(), NVML_ERROR_LIB_RM_VERSION_MISMATCH);
}

static void no_device(void) {
    expect_no_cuda(cudaErrorNoDevice);
    assert_string_equal(cudaGetErrorName(cudaErrorNoDevice), "cudaErrorNoDevice");
}

static void no_nvml(void) {
    unsigned count;
    OK(cudaSetDevice(0));
    assert_int_equal(nvmlInit_v2(), NVML_ERROR_DRIVER_NOT_LOADED);
    assert_int_equal(nvmlDeviceGetCount_v2(&count), NVML_ERROR_UNINITIALIZED);
}

static nvmlDevice_t nvml_device_of(int ordinal) {
    char bus_id[16];
    nvmlDevice_t device;
    OK(cudaDeviceGetPCIBusId(bus_id, sizeof bus_id, ordinal));
    OK(nvmlDeviceGetHandleByPciBusId_v2(bus_id, &device));
    return device;
}

static void visible_devices_are_renumbered_and_cut(void) {
    int count;
    unsigned all, index;
    OK(nvmlInit_v2());
    OK(cudaGetDeviceCount(&count));
    OK(nvmlDeviceGetCount_v2(&all));
    assert_int_equal(count, 2);
    assert_int_equal(all, 4);
    for (int ordinal = 0; ordinal < 2; ordinal++) {
        struct cudaDeviceProp properties;
        char uuid[96];
        nvmlDevice_t by_uuid, by_index, device = nvml_device_of(ordinal);
        OK(cudaGetDeviceProperties(&properties, ordinal));
        assert_int_equal((unsigned char)properties.uuid.bytes[0], ordinal == 0 ? 0xa2 : 0xa0);
        assert_int_equal(properties.multiProcessorCount, 132);
        OK(nvmlDeviceGetUUID(device, uuid, sizeof uuid));
        OK(nvmlDeviceGetHandleByUUID(uuid, &by_uuid));
        OK(nvmlDeviceGetIndex(device, &index));
        OK(nvmlDeviceGetHandleByIndex_v2(index, &by_index));
        assert_true(by_uuid == device && by_index == device);
        assert_int_equal(index, ordinal == 0 ? 3 : 1);
    }
    assert_int_equal(cudaSetDevice(2), cudaErrorInvalidDevice);
}

static nvmlReturn_t find_by_uuid(const char *prefix, int ordinal, nvmlDevice_t *device) {
    struct cudaDeviceProp properties;
    char text[64], *end = text + sprintf(text, "%s", prefix);
    OK(cudaGetDeviceProperties(&properties, ordinal));
    for (int byte = 0; byte < 16; byte++)
        end +=
            sprintf(end, "%s%02x", 0x551 >> byte & 1 ? "-" : "", (unsigned char)properties.uuid.bytes[byte]);
    return nvmlDeviceGetHandleByUUID(text, device);
}

static void slices_share_a_bus_id_but_not_a_uuid(void) {
    unsigned cards;
    nvmlDevice_t slices[2], card;
    nvmlMemory_t memory;
    nvmlUtilization_t utilization;
    char name[96];
    OK(nvmlInit_v2());
    OK(nvmlDeviceGetCount_v2(&cards));
    assert_int_equal(cards, 2);
    assert_true(nvml_device_of(0) == nvml_device_of(1) && nvml_device_of(1) != nvml_device_of(2));
    assert_int_equal(find_by_uuid("GPU", 0, &card), NVML_ERROR_NOT_FOUND);
    OK(find_by_uuid("MIG", 0, &slices[0]));
    OK(find_by_uuid("MIG", 1, &slices[1]));
    upload(NULL, 256);
    for (int slice = 0; slice < 2; slice++) {
        OK(nvmlDeviceGetMemoryInfo(slices[slice], &memory));
        assert_int_equal(memory.used, slice ? 0 : 256);
    }
    OK(nvmlDeviceGetName(slices[1], name, sizeof name));
    assert_string_equal(name, "Simulated GPU MIG 1g.8gb");
    card = nvml_device_of(1);
    assert_int_equal(nvmlDeviceGetMemoryInfo(card, &memory), NVML_ERROR_NO_PERMISSION);
    assert_int_equal(nvmlDeviceGetUtilizationRates(card, &utilization), NVML_ERROR_NOT_SUPPORTED);
}

static void the_name_can_be_set(void) {
    const char *wanted = "NVIDIA H100 80GB HBM3";
    struct cudaDeviceProp properties;
    char name[96];
    setenv("SIMULATED_NAME", wanted, 1);
    OK(cudaGetDeviceProperties(&properties, 0));
    OK(nvmlInit_v2());
    OK(nvmlDeviceGetName(nvml_device_of(0), name, sizeof name));
    assert_string_equal(properties.name, wanted);
    assert_string_equal(name, wanted);
}

static void expect_attribute(enum cudaDeviceAttr attribute, size_t property, int expected) {
    int value;
    OK(cudaDeviceGetAttribute(&value, attribute, 0));
    assert_int_equal(value, expected);
    assert_int_equal(property, expected);
}

static const struct {
    const char *capability;
    int opt_in, shared, threads;
} limits[] = {{"75", 65536, 65536, 1024},   {"80", 166912, 167936, 2048}, {"86", 101376, 102400, 1536},
              {"89", 101376, 102400, 1536}, {"90", 232448, 233472, 2048}, {"100", 232448, 233472, 2048},
              {"120", 101376, 102400, 1536}};

static void expect_limits(int index) {
    struct cudaDeviceProp properties;
    setenv("SIMULATED_CAPABILITY", limits[index].capability, 1);
    OK(cudaGetDeviceProperties(&properties, 0));
    expect_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, properties.sharedMemPerBlockOptin,
                     limits[index].opt_in);
    expect_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor, properties.sharedMemPerMultiprocessor,
                     limits[index].shared);
    expect_attribute(cudaDevAttrMaxThreadsPerMultiProcessor, (size_t)properties.maxThreadsPerMultiProcessor,
                     limits[index].threads);
}

static void limits_follow_the_capability(void) {
    in_processes(sizeof limits / sizeof *limits, expect_limits);
}

static void other_processes_hold_memory(void) {
    size_t free_bytes, total;
    void *memory;
    OK(cudaSetDevice(1));
    OK(cudaMalloc(&memory, 1024));
    OK(cudaMemGetInfo(&free_bytes, &total));
    assert_int_equal(total, 8192);
    assert_int_equal(free_bytes, 3072);
    assert_int_equal(cudaMalloc(&memory, 4096), cudaErrorMemoryAllocation);

    nvmlMemory_t seen;
    nvmlProcessInfo_t processes[2];
    unsigned count = 0;
    char name[64];
    OK(nvmlInit_v2());
    OK(nvmlDeviceGetMemoryInfo(nvml_device_of(1), &seen));
    assert_int_equal(seen.free, 3072);
    OK(nvmlDeviceGetComputeRunningProcesses_v3(nvml_device_of(0), &count, NULL));
    assert_int_equal(nvmlDeviceGetComputeRunningProcesses_v3(nvml_device_of(1), &count, NULL),
                     NVML_ERROR_INSUFFICIENT_SIZE);
    OK(nvmlDeviceGetComputeRunningProcesses_v3(nvml_device_of(1), &count, processes));
    assert_int_equal(count, 2);
    assert_int_equal(processes[0].usedGpuMemory, 4096);
    OK(nvmlSystemGetProcessName(processes[0].pid, name, sizeof name));
    assert_string_equal(name, "other-process");
}

static int claimed[2], refused[2];

static void compete_for_a_gpu(int index) {
    char byte = 0;
    if (index == 0) {
        OK(cudaSetDevice(0));
        assert_true(write(claimed[1], &byte, 1) == 1 && read(refused[0], &byte, 1) == 1);
    } else {
        assert_int_equal(read(claimed[0], &byte, 1), 1);
        assert_int_equal(cudaSetDevice(0), cudaErrorDevicesUnavailable);
        OK(cudaSetDevice(1));
        assert_int_equal(write(refused[1], &byte, 1), 1);
    }
}

static void exclusive_mode_admits_one_process(void) {
    OK(pipe(claimed) | pipe(refused));
    in_processes(2, compete_for_a_gpu);
}

static void the_log_names_contexts_and_counts(void) {
    char folder[] = "log-XXXXXX", path[64], text[512] = "";
    assert_non_null(mkdtemp(folder));
    pid_t child = fork();
    if (child == 0) {
        setenv("SIMULATED_LOG", folder, 1);
        OK(cudaSetDevice(1));
        OK(cudaDeviceSynchronize());
        exit(0);
    }
    assert_int_equal(waitpid(child, NULL, 0), child);
    snprintf(path, sizeof path, "%s/%ld.log", folder, (long)child);
    FILE *file = fopen(path, "r");
    assert_true(file && fread(text, 1, sizeof text - 1, file) > 0);
    OK(fclose(file) | unlink(path) | rmdir(folder));
    assert_string_equal(text, "contexts 2\nlaunches 0\nlt_matmuls 0\ngemms 0\nconvolutions 0\n"
                              "convolution_searches 0\nunaligned_short_products 0\nnccl_calls 0\n"
                              "nccl_bytes 0\nallocations 0\nsynchronizations 1\nbroken_rules 0\n"
                              "graph_instantiations 0\ngraph_launches 0\ncaptured_kernels 0\n"
                              "replayed_kernels 0\nreplayed_nccl_bytes 0\n");
}

static void dlopen_finds_the_simulated_libraries(void) {
    for (int index = 0; index < 2; index++) {
        char soname[32];
        snprintf(soname, sizeof soname, "libcublas%s.so.%d", index ? "Lt" : "", CUDART_VERSION / 1000);
        void *library = dlopen(soname, RTLD_NOW);
        assert_non_null(library);
        assert_non_null(dlsym(library, "simulated_settings"));
    }
}

static void a_bad_control_ends_the_process(void) {
    cudaSetDevice(0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCENARIO(no_driver, .environment = "SIMULATED_DRIVER=none"),
        SCENARIO(old_driver, .environment = "SIMULATED_DRIVER=old"),
        SCENARIO(mismatched_driver, .environment = "SIMULATED_DRIVER=mismatch"),
        SCENARIO(no_device, .environment = "SIMULATED_GPUS=0"),
        SCENARIO(no_device, .environment = "CUDA_VISIBLE_DEVICES="),
        SCENARIO(no_device, .environment = "CUDA_VISIBLE_DEVICES=-1,0"),
        SCENARIO(no_nvml, .environment = "SIMULATED_NO_NVML=1", .reports = "not initialised"),
        SCENARIO(visible_devices_are_renumbered_and_cut,
                 .environment =
                     "SIMULATED_GPUS=4 SIMULATED_MULTIPROCESSORS=132 CUDA_VISIBLE_DEVICES=2,GPU-a0,9,1",
                 .reports = "not among the 2 visible"),
        SCENARIO(slices_share_a_bus_id_but_not_a_uuid, .environment = "SIMULATED_GPUS=4 SIMULATED_MIG=2"),
        SCENARIO(slices_share_a_bus_id_but_not_a_uuid,
                 .environment = "SIMULATED_GPUS=3 SIMULATED_MIG=2 CUDA_VISIBLE_DEVICES=MIG-a1,GPU-c0,2"),
        PLAIN(the_name_can_be_set),
        PLAIN(limits_follow_the_capability),
        SCENARIO(other_processes_hold_memory,
                 .environment = "SIMULATED_GPUS=2 SIMULATED_MEMORY=8192 SIMULATED_USED_MEMORY=0,4096"),
        SCENARIO(exclusive_mode_admits_one_process, .environment = "SIMULATED_GPUS=2 SIMULATED_EXCLUSIVE=1"),
        SCENARIO(the_log_names_contexts_and_counts,
                 .environment = "SIMULATED_GPUS=3 CUDA_VISIBLE_DEVICES=1,2"),
        PLAIN(dlopen_finds_the_simulated_libraries),
        SCENARIO(a_bad_control_ends_the_process, .environment = "SIMULATED_FAULT=kernel:0",
                 .reports = "SIMULATED_FAULT", .crashes = true),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
