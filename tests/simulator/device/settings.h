/* The simulated machine, as the SIMULATED_* variables describe it. A GPU's number is its place in CUDA's
 * default order before CUDA_VISIBLE_DEVICES applies; the libraries use no other name for it. */
#ifndef SIMULATED_SETTINGS_H
#define SIMULATED_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>

enum { MAX_GPUS = 16, NO_GPU = -1 };

enum driver_state { DRIVER_GOOD, DRIVER_NONE, DRIVER_OLD, DRIVER_MISMATCH };
enum fault_kind { FAULT_NONE, FAULT_MALLOC, FAULT_KERNEL, FAULT_COLLECTIVE, FAULT_STALL, FAULT_FULL };
enum graph_failure {
    GRAPHS_WORK,
    GRAPHS_FAIL_TO_BEGIN,
    GRAPHS_FAIL_MIDWAY,
    GRAPHS_FAIL_TO_END,
    GRAPHS_FAIL_TO_INSTANTIATE
};
enum heuristic_mood { HEURISTIC_SOMETIMES, HEURISTIC_ALWAYS, HEURISTIC_NEVER };
enum throttle_reason { THROTTLE_POWER, THROTTLE_THERMAL, THROTTLE_HARDWARE, THROTTLE_BRAKE };

struct settings {
    int gpus;
    int slices_per_card; /* 0 without MIG */
    char name[64];
    int multiprocessors;
    int capability; /* 80 is 8.0 */
    enum driver_state driver;
    enum heuristic_mood heuristic;
    uint64_t seed;
    unsigned queue_depth;
    uint64_t memory;
    uint64_t used_memory[MAX_GPUS];
    uint64_t nccl_ring_bytes, nccl_peer_bytes;
    int nccl_version; /* 0 for the header's */
    bool isolated_gpus;
    bool nvswitch;
    bool exclusive;
    int cudnn_refusals;
    bool no_cudnn;
    bool no_nccl;
    bool no_nvml;
    bool no_sensors;
    bool no_protection_keys;
    int broken_mma_gpu; /* whose tensor cores give wrong sums, or NO_GPU */
    enum fault_kind fault;
    int fault_gpu;
    uint64_t fault_ordinal;
    enum graph_failure graph_failure;
    int graph_failure_gpu; /* NO_GPU for all */
    int throttled_gpu;     /* or NO_GPU */
    enum throttle_reason throttle;
    unsigned throttle_percent;
    uint64_t operation_ns; /* 0 for the host's clock */
};

/* Read at the first call. A value that makes no sense ends the process: the test would prove nothing. */
const struct settings *simulated_settings(void);

static inline bool has_bfloat_and_tf32(void) {
    return simulated_settings()->capability >= 80;
}

/* Mixes a value into a hash. Start from the seed for a choice that must not depend on timing. */
static inline uint64_t mix(uint64_t hash, uint64_t value) {
    uint64_t bits = (hash ^ (hash >> 29)) * 0xd6e8feb86659fd93U + value + 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
}

#endif
