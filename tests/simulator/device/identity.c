#include "device/identity.h"

#include <stdio.h>

static int gpus_per_card(void) {
    return is_sliced() ? simulated_settings()->slices_per_card : 1;
}

int simulated_card_count(void) {
    return (simulated_settings()->gpus + gpus_per_card() - 1) / gpus_per_card();
}

int simulated_card_number(int gpu) {
    return gpu / gpus_per_card();
}

bool simulated_is_throttled(int gpu) {
    int throttled = simulated_settings()->throttled_gpu;
    return throttled != NO_GPU && simulated_card_number(throttled) == simulated_card_number(gpu);
}

static void make_uuid(const char *prefix, unsigned first_byte, unsigned char uuid[UUID_BYTES], char *text) {
    text += sprintf(text, "%s", prefix);
    for (int byte = 0; byte < UUID_BYTES; byte++) {
        uuid[byte] = (unsigned char)(byte == 0 ? first_byte : mix(first_byte ^ 0xa0U, byte));
        bool starts_group = byte == 0 || (byte >= 4 && byte <= 10 && byte % 2 == 0);
        text += sprintf(text, "%s%02x", starts_group ? "-" : "", uuid[byte]);
    }
}

struct identity simulated_identity(int gpu) {
    const struct settings *settings = simulated_settings();
    int card = simulated_card_number(gpu);
    /* Rotated, so that with two cards or more none has the same index in NVML as in CUDA. */
    struct identity identity = {.bus_index = (card + 1) % simulated_card_count(),
                                .slice = gpu % gpus_per_card()};
    identity.bus = 0x1aU + 8U * (unsigned)identity.bus_index;
    unsigned char card_uuid[UUID_BYTES];
    make_uuid("GPU", (is_sliced() ? 0xc0U : 0xa0U) + (unsigned)card, card_uuid, identity.card_uuid_text);
    make_uuid(is_sliced() ? "MIG" : "GPU", 0xa0U + (unsigned)gpu, identity.uuid, identity.uuid_text);
    if (is_sliced())
        snprintf(identity.name, sizeof identity.name, "%s MIG 1g.%ugb", settings->name,
                 (unsigned)((settings->memory - 1) >> 30) + 1);
    else
        snprintf(identity.name, sizeof identity.name, "%s", settings->name);
    return identity;
}
