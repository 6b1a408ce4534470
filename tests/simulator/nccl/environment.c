#include "nccl/environment.h"

#include "device/process.h"

#include <nccl.h>
#include <stdlib.h>
#include <string.h>

static bool holds(const char *name, const char *value) {
    const char *text = getenv(name);
    return text && strcmp(text, value) == 0;
}

int nccl_version(void) {
    return simulated_settings()->nccl_version ? simulated_settings()->nccl_version : NCCL_VERSION_CODE;
}

const struct environment *environment(void) {
    static struct environment values;
    static bool known;
    if (!known) {
        known = true;
        values.allows_nvls = !holds("NCCL_NVLS_ENABLE", "0");
        values.allows_peer_to_peer = !holds("NCCL_P2P_DISABLE", "1") && !holds("NCCL_P2P_LEVEL", "LOC") &&
                                     !holds("NCCL_P2P_LEVEL", "0");
        values.orders_launches =
            holds("NCCL_LAUNCH_ORDER_IMPLICIT", "1") && nccl_version() >= NCCL_VERSION(2, 26, 0);
    }
    return &values;
}
