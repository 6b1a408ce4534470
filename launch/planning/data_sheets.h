/* What NVIDIA's data sheets say of the GPUs that ptrain knows. */
#pragma once

#include "runtime/device/device.h"

typedef struct {
    const char *name;    /* for plan --machine, or NULL */
    const char *pattern; /* of the name that the driver gives */
    const char *title;
    double gibibytes;
    double teraflops[PT_PRECISION_COUNT];    /* dense, and added up in fp32 */
    double memory_terabytes, link_gigabytes; /* a second; the latter one way, to another GPU of the host */
} pt_data_sheet;

/* Both give NULL for any other. */
const pt_data_sheet *pt_data_sheet_of(const char *model);
const pt_data_sheet *pt_data_sheet_named(const char *name);

pt_phrase pt_data_sheet_names(void); /* "h100, a100, ..." */
