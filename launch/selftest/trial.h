/* A trial is one call of a kernel, on buffers with known contents. The same function sets it up twice: on the
 * device under test, and on the host with the reference kernels. */
#pragma once

#include "parallel/comm/communicator.h"
#include "runtime/device/mirror.h"

enum { PT_TRIAL_BUFFERS = 10 };

typedef struct {
    pt_mirror mirror;     /* guard, elements, guard */
    pt_type type;         /* the reference holds 16-bit values in floats */
    int64_t first, count; /* elements */
    void *elements;       /* on the host */
    bool is_opaque;       /* only its guards are compared */
} pt_trial_buffer;

typedef struct {
    pt_device *device;
    const pt_kernels *kernels;
    bool is_reference;
    bool has_bf16_products, has_fused_attention, is_cpu; /* of the device under test */
    const void *context;
    pt_type type;     /* of the activations */
    int choices;      /* what is left of the trial's number */
    bool misaligned;  /* buffers start one element past a boundary */
    double tolerance; /* of fp32's arithmetic: a difference, over 1 + the expected size */
    double roundings; /* to 16 bits on the way, each of a value as large as the results; storing one is
                         allowed anyway */
    pt_phrase description;
    pt_trial_buffer buffers[PT_TRIAL_BUFFERS];
    int buffer_count;
} pt_trial;

typedef pt_status pt_trial_function(pt_trial *trial);

/* Runs the function with every combination of the choices that it makes, which must be independent. */
pt_status pt_trial_run_all(pt_trial_function *function, pt_world *world, pt_device *device);

/* Runs the function twice on one device, with `choices` of 0 and then 1, and compares those. */
pt_status pt_trial_run_two_ways(pt_trial_function *function, const void *context, pt_world *world,
                                pt_device *device);

/* A number below `count`. */
int pt_trial_choose(pt_trial *trial, int count);

/* These choose the trial's type, and return the one to tell the kernel. */
pt_type pt_trial_choose_type(pt_trial *trial);
pt_type pt_trial_choose_product_type(pt_trial *trial);

/* A buffer with seeded values from `low` to `high`. It stays on the host, where
 * `pt_trial_host` can change it, until pt_trial_upload. Bounds of NaN suit what must be overwritten. */
pt_status pt_trial_take(pt_trial *trial, pt_type type, int64_t count, double low, double high,
                        void *device_pointer);
void *pt_trial_host(const pt_trial *trial);                            /* the elements of the latest buffer */
void pt_trial_set(const pt_trial *trial, int64_t index, double value); /* one of them */
pt_status pt_trial_upload(pt_trial *trial);
