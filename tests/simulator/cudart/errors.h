/* The last error of each thread. Every entry point of the runtime returns through it. */
#ifndef SIMULATED_ERRORS_H
#define SIMULATED_ERRORS_H

#include "device/contexts.h"

extern _Thread_local cudaError_t last_error;

static inline cudaError_t remember(cudaError_t error) {
    if (error)
        last_error = error;
    return error;
}

/* Leaves an entry point, or a helper of one, if the step failed. */
#define TRY(step)                                                                                            \
    do {                                                                                                     \
        cudaError_t failure = (step);                                                                        \
        if (failure)                                                                                         \
            return remember(failure);                                                                        \
    } while (0)

/* Leaves with a report and cudaErrorInvalidValue unless the condition holds. */
#define REQUIRE(condition, rule)                                                                             \
    do {                                                                                                     \
        if (!(condition))                                                                                    \
            return remember(REFUSE(cudaErrorInvalidValue, "%s: %s", __func__, rule));                        \
    } while (0)

#endif
