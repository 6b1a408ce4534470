#include "device/multiprocessor.h"

#include "device/blocks.h"

/* From the programming guide and cuda_occupancy.h. A row also serves the capabilities up to the next. */
static const struct generation {
    int capability, threads, blocks;
    size_t shared_kib;
} generations[] = {
    {50, 2048, 32, 64},   {52, 2048, 32, 96},   {53, 2048, 32, 64},   {61, 2048, 32, 96},
    {62, 2048, 32, 64},   {70, 2048, 32, 96},   {75, 1024, 16, 64},   {80, 2048, 32, 164},
    {86, 1536, 16, 100},  {87, 1536, 16, 164},  {88, 1536, 16, 100},  {89, 1536, 24, 100},
    {90, 2048, 32, 228},  {101, 1536, 24, 228}, {103, 2048, 32, 228}, {110, 1536, 24, 228},
    {120, 1536, 24, 100},
};

struct multiprocessor multiprocessor_limits(void) {
    int capability = simulated_settings()->capability;
    struct generation generation = generations[0];
    for (size_t index = 0; index < sizeof generations / sizeof *generations; index++)
        if (generations[index].capability <= capability)
            generation = generations[index];
    size_t shared = generation.shared_kib << 10, reserved = capability >= 80 ? 1024 : 0;
    return (struct multiprocessor){.threads = generation.threads,
                                   .blocks = generation.blocks,
                                   .shared_bytes = shared,
                                   .block_shared_bytes =
                                       capability >= 70 ? shared - reserved : MAX_SHARED_BYTES,
                                   .reserved_shared_bytes = reserved,
                                   .shared_granule = capability >= 80 ? 128 : 256};
}
