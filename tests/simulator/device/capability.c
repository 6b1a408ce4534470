#include "device/capability.h"

#include "device/settings.h"

#include <stddef.h>

/* A row holds until the next. */
static const struct generation {
    int capability, threads, blocks, shared_kib, block_kib;
} generations[] = {
    {50, 2048, 32, 64, 48},   {52, 2048, 32, 96, 48},    {53, 2048, 32, 64, 48},   {61, 2048, 32, 96, 48},
    {62, 2048, 32, 64, 48},   {70, 2048, 32, 96, 96},    {75, 1024, 16, 64, 64},   {80, 2048, 32, 164, 163},
    {86, 1536, 16, 100, 99},  {87, 1536, 16, 164, 163},  {88, 1536, 16, 100, 99},  {89, 1536, 24, 100, 99},
    {90, 2048, 32, 228, 227}, {110, 1536, 24, 228, 227}, {120, 1536, 24, 100, 99},
};

struct multiprocessor simulated_multiprocessor(void) {
    int capability = simulated_settings()->capability;
    const struct generation *found = generations;
    for (size_t index = 0; index < sizeof generations / sizeof *generations; index++)
        if (generations[index].capability <= capability)
            found = &generations[index];
    return (struct multiprocessor){.threads = found->threads,
                                   .blocks = found->blocks,
                                   .shared_bytes = found->shared_kib << 10,
                                   .shared_bytes_per_block = found->block_kib << 10,
                                   .reserved_bytes_per_block = capability >= 80 ? 1 << 10 : 0};
}
