/* Self-tests of a device and of the links between workers. `ptrain doctor` runs them on a user's machine, and
 * the test suite on every back end. */
#pragma once

#include "launch/config/config.h"

/* Each kernel check runs one kernel on many sizes, empty, odd and misaligned ones too, and compares every
 * buffer, and the guard bytes round it, with what plain double-precision loops on the CPU leave there. */
int pt_kernel_check_count(void);
const char *pt_kernel_check_name(int index);
pt_status pt_kernel_check_run(int index, pt_world *world, pt_device *device);

/* Compares the fused attention kernels with the plain path, both ways, on an odd length of several tiles. */
pt_status pt_attention_self_check(pt_world *world, pt_device *device, pt_type type, int64_t head_size,
                                  bool causal);

/* Each transfer check moves data whose right values are known. Every worker calls it. */
int pt_transfer_check_count(void);
const char *pt_transfer_check_name(int index);
pt_status pt_transfer_check_run(int index, pt_communicator *communicator);

/* Trains a small model for some steps on all workers, and on one CPU worker, and compares the losses. */
pt_status pt_layout_check(pt_world *world, const pt_device_options *device, pt_mode mode, double *difference);
/* The same under train.pieces, where several layouts must agree in every bit. Unlike devices are PT_REFUSED.
 */
pt_status pt_pieces_check(pt_world *world, const pt_device_options *device);

/* See reference/reference.h. */
extern const pt_kernels pt_reference_kernels;
