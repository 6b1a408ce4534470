/* What tells GPUs apart. Under MIG a GPU is a slice of a card; otherwise the two are one. */
#ifndef SIMULATED_IDENTITY_H
#define SIMULATED_IDENTITY_H

#include "device/settings.h"

enum { UUID_BYTES = 16, UUID_TEXT_BYTES = 41 };

struct identity {
    int bus_index; /* the card's place on the PCI bus, which is NVML's index */
    unsigned bus;
    int slice; /* place within the card */
    unsigned char uuid[UUID_BYTES];
    char uuid_text[UUID_TEXT_BYTES], card_uuid_text[UUID_TEXT_BYTES];
    char name[96];
};

int simulated_card_count(void);
/* Cards are numbered in the order of their GPUs. */
int simulated_card_number(int gpu);
/* Slices share their card's clock, so SIMULATED_THROTTLE slows all of them. */
bool simulated_is_throttled(int gpu);
struct identity simulated_identity(int gpu);

static inline bool is_sliced(void) {
    return simulated_settings()->slices_per_card > 0;
}

#endif
