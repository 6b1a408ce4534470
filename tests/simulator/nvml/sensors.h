/* What a card's sensors read: the fixed values of a data-centre GPU under load, and a throttle's effect. */
#ifndef SIMULATED_SENSORS_H
#define SIMULATED_SENSORS_H

#include "nvml/nvml_interface.h"

struct sensors {
    unsigned megahertz[NVML_CLOCK_COUNT], max_megahertz[NVML_CLOCK_COUNT];
    unsigned milliwatts, limit_milliwatts;
    unsigned celsius;
    unsigned long long reasons;
};

/* Of the card that holds the GPU. */
struct sensors sensors_read(int gpu);

#endif
