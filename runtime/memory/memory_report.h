/* A device's memory by kind and by tensor, reconciled with what the driver or the system sees. */
#pragma once

#include "runtime/memory/inventory.h"

#include <jansson.h>
#include <stdio.h>

typedef struct {
    char device[16];
    bool has_host_memory;
    pt_inventory inventory;
    pt_memory_usage usage; /* all -1 where the device only counts */
    int64_t data_bytes;    /* of data sets, where they lie in the same memory; its owner may set this */
} pt_memory_report;

pt_status pt_memory_report_take(pt_memory_report *report, pt_device *device, pt_moment moment);
void pt_memory_report_destroy(pt_memory_report *report);

void pt_memory_report_write(const pt_memory_report *report, FILE *stream);
json_t *pt_memory_report_document(const pt_memory_report *report);
json_t *pt_memory_kinds_document(const int64_t bytes[PT_MEMORY_KINDS]);

json_t *pt_shape_document(pt_shape shape);

/* "66.06 MB": in millions of bytes, which is how such figures are usually published. */
pt_phrase pt_text_megabytes(int64_t bytes);
