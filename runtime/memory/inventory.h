/* A list of the tensors in a device's memory. Tensors that share a block count once, under the name that it
 * was taken for, and a flat buffer counts as the tensors within it. */
#pragma once

#include "runtime/device/device.h"

typedef struct {
    char name[192];
    pt_memory_kind kind;
    pt_type type;
    pt_shape shape;
    int64_t bytes;  /* of its elements */
    int64_t serial; /* of its block */
    int part;
} pt_item;

typedef struct {
    pt_item *items; /* in the order of their taking */
    int count;
    int64_t allocated, reserved;
    int64_t by_kind[PT_MEMORY_KINDS]; /* in blocks, so with the padding between tensors */
} pt_inventory;

typedef enum { PT_NOW, PT_AT_PEAK } pt_moment;

pt_status pt_inventory_take(pt_inventory *inventory, const pt_device *device, pt_moment moment);
void pt_inventory_destroy(pt_inventory *inventory);

/* Puts the largest first. */
void pt_inventory_sort(pt_inventory *inventory);
/* "activations 1.2 GiB, weights 30.0 MiB; the largest tensors are ...". It sorts them. */
pt_phrase pt_inventory_largest_users(pt_inventory *inventory);
