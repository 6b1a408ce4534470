/* The limits that differ between compute capabilities. */
#ifndef SIMULATED_CAPABILITY_H
#define SIMULATED_CAPABILITY_H

struct multiprocessor {
    int threads, blocks;
    int shared_bytes;
    int shared_bytes_per_block; /* that a kernel can opt in to */
    int reserved_bytes_per_block;
};

/* That of SIMULATED_CAPABILITY, or of the nearest capability below it that exists. */
struct multiprocessor simulated_multiprocessor(void);

#endif
