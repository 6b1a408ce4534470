/* Kernels compiled for the host: what they compute, and how their mistakes show. */
#include "harness.h"
#include "kernels.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 4096 };

static float host[COUNT];

static cudaError_t launch(enum test_kernel kernel, unsigned blocks, unsigned threads, float *values,
                          size_t count) {
    return launch_test_kernel(kernel, (dim3){blocks, 1, 1}, (dim3){threads, 1, 1}, values, count);
}

static cudaError_t launch_warp(enum test_kernel kernel, size_t shared_bytes, size_t count) {
    return launch_with_shared(kernel, (dim3){1, 1, 1}, (dim3){32, 1, 1}, shared_bytes,
                              upload(host, sizeof host), count);
}

/* Runs a kernel on the contents of `host`, and brings them back. */
static void run_with_shared(enum test_kernel kernel, unsigned blocks, unsigned threads, size_t shared_bytes,
                            size_t count) {
    float *device = upload(host, sizeof host);
    OK(launch_with_shared(kernel, (dim3){blocks, 1, 1}, (dim3){threads, 1, 1}, shared_bytes, device, count));
    download(host, device, sizeof host);
    OK(cudaFree(device));
}

static void run(enum test_kernel kernel, unsigned blocks, unsigned threads, size_t count) {
    run_with_shared(kernel, blocks, threads, 0, count);
}

static void count_up(void) {
    for (int index = 0; index < COUNT; index++)
        host[index] = (float)index;
}

static void expect_sticky(cudaError_t error) {
    void *memory;
    assert_int_equal(cudaDeviceSynchronize(), error);
    assert_int_equal(cudaGetLastError(), error);
    assert_int_equal(cudaMalloc(&memory, 4), error);
}

static void every_thread_runs_once(void) {
    float *device = upload(host, sizeof host);
    OK(launch_test_kernel(NUMBER_THREADS, (dim3){4, 3, 2}, (dim3){5, 7, 3}, device, 0));
    OK(launch(ADD_ONE, 3, 100, device, COUNT));
    OK(launch(ADD_ONE_BY_FOURS, 1, COUNT / 4, device, 0));
    download(host, device, sizeof host);
    for (int index = 0; index < COUNT; index++)
        assert_true(host[index] == (index < 24 * 105 ? index : 0) + 2);
}

static void threads_and_blocks_run_out_of_order(void) {
    run(RECORD_ORDER, 32, 64, 2048);
    int threads_back = 0, blocks_back = 0;
    for (int turn = 1; turn < 2048; turn++)
        *(turn % 64 ? &threads_back : &blocks_back) += host[turn] < host[turn - 1];
    assert_true(threads_back > 500 && blocks_back > 0);
}

static void barriers_and_shuffles_reduce(void) {
    for (int threads = 32; threads <= 1024; threads *= 2) {
        count_up();
        run(SUM_BLOCKS, 4, threads, 0);
        for (int first = 0; first < 4 * threads; first += threads)
            assert_int_equal((int)host[first], threads * first + threads * (threads - 1) / 2);
    }
}

static int wrongly_reversed(enum test_kernel kernel) {
    count_up();
    run(kernel, 1, 128, 100);
    int wrong = 0;
    for (int index = 0; index < 100; index++)
        wrong += host[index] != (float)(99 - index);
    return wrong;
}

static void a_missing_barrier_gives_a_wrong_answer(void) {
    assert_int_equal(wrongly_reversed(REVERSE), 0);
    assert_int_equal(wrongly_reversed(REVERSE_WITHOUT_BARRIER), 50);
}

static void fresh_shared_memory_is_nan(void) {
    run(READ_FRESH_SHARED, 3, 32, 0);
    for (int index = 0; index < 3 * 32; index++)
        assert_true(isnan(host[index]));
}

static void shuffles_respect_widths_and_masks(void) {
    run(SHUFFLE, 1, 32, 0);
    for (int lane = 0; lane < 32; lane++) {
        assert_true(host[lane] == (lane % 8 < 5 ? lane + 3 : lane));
        assert_true(host[32 + lane] == (lane >= 2 ? lane - 2 : lane));
        assert_true(host[64 + lane] == (lane < 16 ? 5 : 21));
        assert_true(lane == 15 ? isnan(host[96 + lane]) : host[96 + lane] == (lane < 31 ? lane + 1 : lane));
    }
}

static void short_floats_and_votes_are_available(void) {
    run(SHORT_FLOATS, 1, 32, 0);
    assert_memory_equal(host, ((float[]){2052, 260, 1.5F, -3, 6, 0.75F}), 6 * sizeof(float));
}

static void mathematics_is_available(void) {
    host[2] = NAN;
    run(MATHEMATICS, 1, 1, 0);
    assert_memory_equal(host, ((float[]){2.5F, 8, 1, 2048 + 256}), 4 * sizeof(float));
}

static void launches_past_the_limits_are_refused(void) {
    const dim3 one = {1, 1, 1};
    assert_int_equal(launch(ADD_ONE, 0, 1, NULL, 0), cudaErrorInvalidConfiguration);
    assert_int_equal(launch_test_kernel(ADD_ONE, one, (dim3){33, 32, 1}, NULL, 0),
                     cudaErrorInvalidConfiguration);
    assert_int_equal(launch_test_kernel(ADD_ONE, (dim3){1, 65536, 1}, one, NULL, 0),
                     cudaErrorInvalidConfiguration);
    OK(launch(ADD_ONE, 1, 1024, NULL, 0));
    OK(cudaDeviceSynchronize());
}

static void a_misaligned_access_is_sticky(void) {
#ifdef __clang__
    /* Clang does not check the copy of a whole struct, so only a scalar can be caught. */
    OK(launch(ADD_ONE_THROUGH_ADDRESS, 1, 1, NULL, (uintptr_t)upload(NULL, 64) + 1));
#else
    OK(launch(ADD_ONE_BY_FOURS, 1, 1, (float *)upload(NULL, 64) + 1, 0));
#endif
    expect_sticky(cudaErrorMisalignedAddress);
}

static void an_overrun_is_sticky(void) {
    OK(launch(ADD_ONE, 1, 32, upload(NULL, 64 * sizeof(float)), 65));
    expect_sticky(cudaErrorIllegalAddress);
}

static void a_small_overrun_shows_at_the_free(void) {
    float *device = upload(NULL, 3 * sizeof(float));
    OK(launch(MATHEMATICS, 1, 1, device, 0));
    assert_int_equal(cudaFree(device), cudaErrorIllegalAddress);
}

static void a_host_pointer_is_sticky(void) {
    assert_int_equal(launch(ADD_ONE, 1, 1, host, 1), cudaErrorIllegalAddress);
    expect_sticky(cudaErrorIllegalAddress);
}

static void another_devices_memory_is_closed(void) {
    void *foreign = upload(host, sizeof host);
    OK(cudaSetDevice(1));
    OK(launch(ADD_ONE_THROUGH_ADDRESS, 1, 1, NULL, (uintptr_t)foreign));
    expect_sticky(cudaErrorIllegalAddress);
}

static void divergent_barriers_are_sticky(void) {
    OK(launch(DIVERGENT_BARRIERS, 1, 32, NULL, 0));
    expect_sticky(cudaErrorLaunchFailure);
}

static void an_unmet_shuffle_is_sticky(void) {
    OK(launch(UNMET_SHUFFLE, 1, 32, upload(NULL, 4), 0));
    expect_sticky(cudaErrorLaunchFailure);
}

static void the_chosen_kernel_fails(void) {
    run(ADD_ONE, 1, 1, 1);
    OK(launch(ADD_ONE, 1, 1, NULL, 0));
    expect_sticky(cudaErrorLaunchFailure);
}

static void the_chosen_kernel_never_ends(void) {
    run(ADD_ONE, 1, 1, 1);
    OK(launch(ADD_ONE, 1, 1, NULL, 0));
    for (int poll = 0; poll < 100; poll++)
        assert_int_equal(cudaStreamQuery(NULL), cudaErrorNotReady);
}

static void short_pairs_and_cache_hints_are_available(void) {
    run(SHORT_PAIRS, 1, 1, 0);
    assert_memory_equal(host, ((float[]){260, -3, 2052, 0.5F, 260, -3, 2052, 0.5F, 10}), 9 * sizeof(float));
}

static void blocks_vote_and_lanes_match(void) {
    run(VOTE_AND_MATCH, 2, 128, 96);
    for (int thread = 0; thread < 96; thread++)
        assert_memory_equal(host + 8 * thread, ((float[]){64, 1, 0, 0, 1, (float)(0x1111 << thread % 4)}),
                            6 * sizeof(float));
}

static void the_last_block_sees_all_partial_sums(void) {
    run(SUM_BY_LAST_BLOCK, 50, 64, 0);
    assert_memory_equal(host, ((float[]){0, 1275}), 2 * sizeof(float));
}

/* The layouts of CuTe's SM80_16x8x16_F32BF16BF16F32_TN and SM75 LDSM traits, as extents and strides. They map
 * lane + 32 * element to an offset, and are a second source beside the PTX manual, which the simulator
 * follows. */
struct layout {
    int extents[5], strides[5];
};
static const struct layout cute_a = {{4, 8, 2, 2, 2}, {32, 1, 16, 8, 128}}; /* m + 16 k */
static const struct layout cute_b = {{4, 8, 2, 2, 1}, {16, 1, 8, 64, 0}};   /* n + 8 k */
static const struct layout cute_c = {{4, 8, 2, 2, 1}, {32, 1, 16, 8, 0}};   /* m + 16 n */
/* CuTe counts these in bits; here they are in 16-bit elements. */
static const struct layout cute_plain = {{32, 2, 4, 1, 1}, {2, 1, 64, 0, 0}};
static const struct layout cute_transposed = {{4, 8, 2, 4, 1}, {16, 1, 8, 64, 0}};

static int offset_in(const struct layout *layout, int lane, int element) {
    int index = lane + 32 * element, offset = 0;
    for (int mode = 0; mode < 5; mode++) {
        offset += index % layout->extents[mode] * layout->strides[mode];
        index /= layout->extents[mode];
    }
    return offset;
}

/* Whole numbers that both 16-bit types hold, and whose sums of products are exact. */
static void draw(float *values, int count, uint64_t seed) {
    for (int index = 0; index < count; index++)
        values[index] = (float)(mix(seed, (uint64_t)index) % 255) - 127;
}

static int wrong_sums(enum test_kernel kernel) {
    float a[256], b[128], c[128];
    draw(a, 256, 1);
    draw(b, 128, 2);
    draw(c, 128, 3);
    for (int lane = 0; lane < 32; lane++) {
        float *own = host + LANE_FLOATS * lane;
        for (int element = 0; element < 8; element++)
            own[LANE_A + element] = a[offset_in(&cute_a, lane, element)];
        for (int element = 0; element < 4; element++) {
            own[LANE_B + element] = b[offset_in(&cute_b, lane, element)];
            own[LANE_C + element] = c[offset_in(&cute_c, lane, element)];
        }
    }
    run(kernel, 1, 32, 0);
    for (int index = 0; index < 128; index++)
        for (int k = 0; k < 16; k++)
            c[index] += a[index % 16 + 16 * k] * b[index / 16 + 8 * k];
    int wrong = 0;
    for (int lane = 0; lane < 32; lane++)
        for (int element = 0; element < 4; element++)
            wrong += host[LANE_FLOATS * lane + LANE_C + element] != c[offset_in(&cute_c, lane, element)];
    return wrong;
}

static void mma_has_the_layouts_of_cute(void) {
    assert_int_equal(wrong_sums(MMA_BFLOAT), 0);
    assert_int_equal(wrong_sums(MMA_HALF), 0);
}

static void mma_reads_every_kind_of_half(void) {
    const float kinds[] = {0x1p-24F, -0x1.ff8p-15F, 0x1p-14F, -65504, INFINITY, NAN};
    for (size_t kind = 0; kind < sizeof kinds / sizeof *kinds; kind++) {
        memset(host, 0, sizeof host);
        host[LANE_A + kind % 2] = kinds[kind];
        host[LANE_B + kind % 2] = 1;
        run(MMA_HALF, 1, 32, 0);
        assert_true(isnan(kinds[kind]) ? isnan(host[LANE_C]) : host[LANE_C] == kinds[kind]);
    }
}

static void only_the_chosen_gpu_has_a_broken_mma(void) {
    assert_int_equal(wrong_sums(MMA_BFLOAT), 0);
    OK(cudaSetDevice(1));
    assert_true(wrong_sums(MMA_BFLOAT) > 100 && wrong_sums(MMA_HALF) > 100);
}

static void ldmatrix_has_the_layouts_of_cute(void) {
    for (int transposed = 0; transposed < 2; transposed++) {
        run(transposed ? LOAD_MATRICES_TRANSPOSED : LOAD_MATRICES, 1, 32, 0);
        for (int index = 0; index < 256; index++)
            assert_int_equal((int)host[index],
                             offset_in(transposed ? &cute_transposed : &cute_plain, index / 8, index % 8));
    }
}

static void warps_multiply_tiles_through_ldmatrix(void) {
    static float before[COUNT];
    draw(before, COUNT, 4);
    memcpy(host, before, sizeof host);
    run_with_shared(MULTIPLY_TILES, 1, COUNT / 512 * 32, COUNT * sizeof(uint16_t), 0);
    for (int index = 0; index < COUNT; index++) {
        const float *a = before + index / 512 * 512, *b = a + 256;
        int row = index / 16 % 16, column = index % 16;
        float sum = 0;
        for (int k = 0; k < 16; k++)
            sum += a[16 * row + k] * (index % 512 < 256 ? b[16 * k + column] : b[16 * column + k]);
        assert_true(host[index] == sum);
    }
}

static void copies_land_only_when_their_group_is_awaited(void) {
    const float landed[12] = {0, 1, 2, 3, 4, 5};
    const int landed_by_moment[5] = {0, 0, 4, 12, 12};
    count_up();
    run(COPY_IN_GROUPS, 3, 2, 0);
    for (int moment = 0; moment < 3 * 5; moment++) {
        const float *seen = host + 16 + 16 * moment;
        size_t count = (size_t)landed_by_moment[moment % 5];
        assert_memory_equal(seen, landed, count * sizeof(float));
        for (size_t byte = count * sizeof(float); byte < 16 * sizeof(float); byte++)
            assert_int_equal(((const unsigned char *)seen)[byte], 0xff);
    }
}

#define MISUSE_CASE(name, misuse, error)                                                                     \
    static void name(void) {                                                                                 \
        OK(launch_warp(MISUSE_PTX, 64, misuse));                                                             \
        expect_sticky(error);                                                                                \
    }
MISUSE_CASE(mma_needs_every_lane, MMA_AFTER_AN_EXIT, cudaErrorLaunchFailure)
MISUSE_CASE(mma_needs_one_branch, MMA_IN_TWO_BRANCHES, cudaErrorLaunchFailure)
MISUSE_CASE(a_row_must_be_aligned, MISALIGNED_ROW, cudaErrorMisalignedAddress)
MISUSE_CASE(a_row_must_be_within_the_launchs_size, ROW_PAST_THE_END, cudaErrorIllegalAddress)
MISUSE_CASE(a_row_must_be_shared, ROW_IN_GLOBAL_MEMORY, cudaErrorIllegalAddress)
MISUSE_CASE(a_copys_source_must_be_aligned, MISALIGNED_SOURCE, cudaErrorMisalignedAddress)
MISUSE_CASE(a_copys_target_must_be_aligned, MISALIGNED_TARGET, cudaErrorMisalignedAddress)
MISUSE_CASE(a_copys_target_must_be_shared, TARGET_PAST_THE_END, cudaErrorIllegalAddress)
MISUSE_CASE(a_copys_source_must_be_global, SOURCE_IN_SHARED_MEMORY, cudaErrorIllegalAddress)
MISUSE_CASE(a_copy_reads_at_most_16_bytes, OVERSIZED_SOURCE, cudaErrorIllegalInstruction)

static void use_one_instruction(int index) {
    OK(launch_warp((enum test_kernel[]){MMA_HALF, LOAD_MATRICES, COPY_IN_GROUPS}[index], 0, 0));
    expect_sticky(cudaErrorIllegalInstruction);
}

static void the_instructions_need_capability_80(void) {
    in_processes(3, use_one_instruction);
}

static void large_shared_memory_needs_an_opt_in(void) {
    enum { BYTES = 100 << 10, FLOATS = BYTES / 4 };
    OK(launch_warp(FILL_DYNAMIC_SHARED, 48 << 10, 1));
    assert_int_equal(launch_warp(FILL_DYNAMIC_SHARED, (48 << 10) + 1, 1), cudaErrorInvalidValue);
    OK(allow_shared(FILL_DYNAMIC_SHARED, BYTES));
    run_with_shared(FILL_DYNAMIC_SHARED, 2, 64, BYTES, FLOATS);
    assert_true(isnan(host[0]) && host[1] == FLOATS - 1 && isnan(host[2]) && host[3] == FLOATS - 1);
    assert_int_equal(launch_warp(FILL_DYNAMIC_SHARED, BYTES + 1, 1), cudaErrorInvalidValue);
    assert_int_equal(launch_warp(ADD_ONE, BYTES, 1), cudaErrorInvalidValue);
    OK(cudaSetDevice(1));
    assert_int_equal(launch_warp(FILL_DYNAMIC_SHARED, BYTES, 1), cudaErrorInvalidValue);
}

static void static_shared_memory_counts_too(void) {
    OK(launch_warp(USE_STATIC_SHARED, 44 << 10, 0));
    assert_int_equal(launch_warp(USE_STATIC_SHARED, (44 << 10) + 1, 0), cudaErrorInvalidValue);
    OK(allow_shared(USE_STATIC_SHARED, 159 << 10));
    assert_int_equal(allow_shared(USE_STATIC_SHARED, (159 << 10) + 1), cudaErrorInvalidValue);
    assert_int_equal(allow_shared(REVERSE, 163 << 10), cudaErrorInvalidValue);
}

static void an_overrun_of_dynamic_shared_memory_is_sticky(void) {
    OK(launch_warp(FILL_DYNAMIC_SHARED, 1024, 257));
    expect_sticky(cudaErrorIllegalAddress);
}

static int occupancy(enum test_kernel kernel, int threads, size_t shared_bytes) {
    int blocks = -1;
    OK(find_occupancy(&blocks, kernel, threads, shared_bytes));
    return blocks;
}

static const struct {
    const char *capability;
    int most_kib, blocks_of_32, blocks_of_256, blocks_of_32_kib;
} capabilities[] = {{"61", 48, 32, 8, 3}, {"70", 96, 32, 8, 3}, {"75", 64, 16, 4, 2},  {"80", 163, 32, 8, 4},
                    {"86", 99, 16, 6, 3}, {"89", 99, 24, 6, 3}, {"90", 227, 32, 8, 6}, {"120", 99, 24, 6, 3}};

static void check_capability(int index) {
    setenv("SIMULATED_CAPABILITY", capabilities[index].capability, 1);
    int most = capabilities[index].most_kib << 10;
    assert_int_equal(occupancy(FILL_DYNAMIC_SHARED, 32, 0), capabilities[index].blocks_of_32);
    assert_int_equal(occupancy(FILL_DYNAMIC_SHARED, 256, 0), capabilities[index].blocks_of_256);
    assert_int_equal(occupancy(FILL_DYNAMIC_SHARED, 32, 32 << 10), capabilities[index].blocks_of_32_kib);
    assert_int_equal(allow_shared(FILL_DYNAMIC_SHARED, most + 1), cudaErrorInvalidValue);
    OK(allow_shared(FILL_DYNAMIC_SHARED, most));
    assert_true(occupancy(FILL_DYNAMIC_SHARED, 32, (size_t)most) > 0);
    run_with_shared(FILL_DYNAMIC_SHARED, 1, 32, (size_t)most, (size_t)most / sizeof(float));
}

static void each_capability_has_its_limits(void) {
    in_processes(sizeof capabilities / sizeof *capabilities, check_capability);
}

static void occupancy_counts_whole_warps_and_all_shared_memory(void) {
    assert_int_equal(occupancy(ADD_ONE, 129, 0), 12);
    assert_int_equal(occupancy(ADD_ONE, 1025, 0), 0);
    assert_int_equal(occupancy(ADD_ONE, 32, 40 << 10), 4);
    assert_int_equal(occupancy(USE_STATIC_SHARED, 32, 40 << 10), 3);
    assert_int_equal(occupancy(ADD_ONE, 32, 64 << 10), 0);
    OK(allow_shared(ADD_ONE, 64 << 10));
    assert_int_equal(occupancy(ADD_ONE, 32, 64 << 10), 2);
    assert_int_equal(find_occupancy(&(int){0}, ADD_ONE, 0, 0), cudaErrorInvalidValue);
}

static void a_launch_is_one_timed_operation(void) {
    cudaEvent_t start = mark(NULL);
    OK(cudaEventSynchronize(start));
    OK(launch_test_kernel(ADD_ONE, (dim3){2, 1, 1}, (dim3){32, 1, 1}, upload(NULL, 256), 64));
    OK(cudaDeviceSynchronize());
    assert_true(elapsed(start, mark(NULL)) == 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PLAIN(every_thread_runs_once),
        PLAIN(threads_and_blocks_run_out_of_order),
        PLAIN(barriers_and_shuffles_reduce),
        PLAIN(a_missing_barrier_gives_a_wrong_answer),
        PLAIN(fresh_shared_memory_is_nan),
        PLAIN(shuffles_respect_widths_and_masks),
        PLAIN(mathematics_is_available),
        PLAIN(short_floats_and_votes_are_available),
        SCENARIO(launches_past_the_limits_are_refused, .reports = "launch limits"),
        SCENARIO(a_misaligned_access_is_sticky, .reports = "misaligned"),
        SCENARIO(an_overrun_is_sticky, .reports = "left the bounds"),
        SCENARIO(a_small_overrun_shows_at_the_free, .reports = "just outside"),
        SCENARIO(a_host_pointer_is_sticky, .reports = "argument 1 is neither"),
        SCENARIO(another_devices_memory_is_closed, .environment = "SIMULATED_GPUS=2",
                 .reports = "another device"),
        SCENARIO(another_devices_memory_is_closed,
                 .environment = "SIMULATED_GPUS=2 SIMULATED_NO_PROTECTION_KEYS=1",
                 .reports = "another device"),
        SCENARIO(divergent_barriers_are_sticky, .reports = "different __syncthreads"),
        SCENARIO(an_unmet_shuffle_is_sticky, .reports = "not all reach"),
        SCENARIO(the_chosen_kernel_fails, .environment = "SIMULATED_FAULT=kernel:0:2"),
        SCENARIO(the_chosen_kernel_never_ends, .environment = "SIMULATED_FAULT=stall:0:2"),
        PLAIN(short_pairs_and_cache_hints_are_available),
        PLAIN(blocks_vote_and_lanes_match),
        PLAIN(the_last_block_sees_all_partial_sums),
        PLAIN(mma_has_the_layouts_of_cute),
        PLAIN(mma_reads_every_kind_of_half),
        SCENARIO(only_the_chosen_gpu_has_a_broken_mma,
                 .environment = "SIMULATED_GPUS=2 SIMULATED_BROKEN_MMA=1"),
        PLAIN(ldmatrix_has_the_layouts_of_cute),
        PLAIN(warps_multiply_tiles_through_ldmatrix),
        PLAIN(copies_land_only_when_their_group_is_awaited),
        SCENARIO(mma_needs_every_lane, .reports = "not all reach"),
        SCENARIO(mma_needs_one_branch, .reports = "different mma"),
        SCENARIO(a_row_must_be_aligned, .reports = "thread (9, 0, 0)|not aligned"),
        SCENARIO(a_row_must_be_within_the_launchs_size, .reports = "row outside shared"),
        SCENARIO(a_row_must_be_shared, .reports = "row outside shared"),
        SCENARIO(a_copys_source_must_be_aligned, .reports = "not aligned"),
        SCENARIO(a_copys_target_must_be_aligned, .reports = "not aligned"),
        SCENARIO(a_copys_target_must_be_shared, .reports = "target outside shared"),
        SCENARIO(a_copys_source_must_be_global, .reports = "source in shared"),
        SCENARIO(a_copy_reads_at_most_16_bytes, .reports = "source size"),
        SCENARIO(the_instructions_need_capability_80, .environment = "SIMULATED_CAPABILITY=75",
                 .reports = "below capability 8.0"),
        SCENARIO(large_shared_memory_needs_an_opt_in, .environment = "SIMULATED_GPUS=2",
                 .reports = "more than the 49152"),
        SCENARIO(static_shared_memory_counts_too, .reports = "more than the 45056|4096 of static"),
        SCENARIO(an_overrun_of_dynamic_shared_memory_is_sticky, .reports = "outside every allocation"),
        SCENARIO(each_capability_has_its_limits, .reports = "do not fit"),
        SCENARIO(occupancy_counts_whole_warps_and_all_shared_memory, .reports = "needs a thread"),
        SCENARIO(a_launch_is_one_timed_operation, .environment = "SIMULATED_OPERATION_NS=1000000"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
