/* A back end that only counts. Its memory has addresses and no content, and its kernels do nothing but take
 * the scratch that a real device would ask for, so the executor and the allocator behave as they do there. */
#pragma once

#include "runtime/device/platform.h"

/* The device that is imitated. */
typedef struct {
    const pt_device *real; /* open, or NULL for a GPU that isn't here, whose scratch is then estimated */
    const pt_platform *platform; /* NULL for the CPU */
    int64_t workspace_bytes;     /* that it takes for good as it opens */
    bool autotunes;              /* so its scratch can only be bounded */
} pt_meta_target;

/* It must stay where it is. Close `device` as any other. */
typedef struct {
    pt_device device;
    pt_backend backend;
    pt_meta_target target;
    pt_device asked;         /* the real one, told to time nothing */
    int64_t largest_scratch; /* so far */
    bool assumes_the_worst;  /* every kernel that may take scratch takes that much; its owner may set this */
} pt_meta_device;

pt_status pt_meta_device_open(pt_meta_device *meta, pt_meta_target target);
