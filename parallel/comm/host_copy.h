/* Carries elements between a device and the caller's own memory, which isn't pinned, and converts them on
 * the way. Each call is complete when it returns. */
#pragma once

#include "parallel/comm/communicator.h"

/* Set the world. It serves one device. */
typedef struct {
    pt_world *world;
    pt_device *device;
    void *pinned;
} pt_host_copier;

/* The types are PT_F32, PT_F16, PT_BF16, PT_I64 and PT_U8; any other must be the same on both sides. */
pt_status pt_copy_to_host(pt_host_copier *copier, pt_device *device, const pt_tensor *from, pt_type type,
                          void *to);
pt_status pt_copy_to_device(pt_host_copier *copier, pt_device *device, pt_type type, const void *from,
                            const pt_tensor *to);
void pt_host_copier_close(pt_host_copier *copier);

/* Between a device's `data` and memory that it has pinned. */
pt_status pt_copy_pinned(pt_world *world, pt_device *device, pt_direction direction, void *data, void *pinned,
                         int64_t bytes);
/* To another device of this worker. It keeps its name, and its old memory goes to the old device's cache. */
pt_status pt_tensor_relocate(pt_world *world, pt_tensor *tensor, pt_device *to);

/* Borrows `count` elements of a device's memory. */
pt_tensor pt_elements_at(const void *data, pt_type type, int64_t count);
void pt_convert_on_host(int64_t count, pt_type from_type, const void *from, pt_type to_type, void *to);

/* A tensor as the host can touch it: the thing itself where that is possible, and otherwise a copy. A view of
 * zeros may have an original without data, and is then only room to write in. */
typedef struct {
    pt_tensor original;
    pt_type type;
    void *data;
} pt_view;

typedef enum { PT_VIEW_CONTENT, PT_VIEW_ZEROS } pt_view_start;

pt_status pt_view_open(pt_view *view, pt_host_copier *copier, pt_device *device, pt_tensor original,
                       pt_type type, pt_view_start start);
pt_status pt_view_write_back(const pt_view *view, pt_host_copier *copier, pt_device *device);
void pt_view_close(pt_view *view);
