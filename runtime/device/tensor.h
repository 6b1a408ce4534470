/* A typed, shaped piece of a device's memory. A zeroed tensor is absent, and releasing it does nothing. */
#pragma once

#include "runtime/memory/allocator.h"

/* The elements hold whatever was there before. */
pt_status pt_tensor_take(pt_device *device, pt_type type, pt_shape shape, pt_label label, pt_tensor *tensor);

pt_status pt_tensor_zeros(pt_device *device, pt_type type, pt_shape shape, pt_label label, pt_tensor *tensor);

/* Another owner of the same elements, to be released in its turn. */
pt_tensor pt_tensor_share(const pt_tensor *tensor);
/* Hands ownership on and leaves `tensor` absent. */
pt_tensor pt_tensor_move(pt_tensor *tensor);
/* Borrows part of the first dimension. */
pt_tensor pt_tensor_rows(const pt_tensor *tensor, pt_range rows);
/* Queues a copy of its elements to other memory of the same device. */
pt_status pt_tensor_copy(pt_device *device, void *to, const pt_tensor *from);
void pt_tensor_release(pt_tensor *tensor);

/* Whether nothing else can see these elements, so that they may be overwritten. */
bool pt_tensor_is_private(const pt_tensor *tensor);
int64_t pt_tensor_count(const pt_tensor *tensor);
int64_t pt_tensor_bytes(const pt_tensor *tensor);
