#include "runtime/device/platform.h"

#define DECLARE(name) extern const pt_platform pt_##name##_platform;
#define ADDRESS(name) &pt_##name##_platform,

PT_FOR_EACH_PLATFORM(DECLARE)
static const pt_platform *const platforms[] = {PT_FOR_EACH_PLATFORM(ADDRESS) NULL};

const pt_platform *pt_platform_of(pt_device_type type) {
    return platforms[type < PT_DEVICE_FIRST_GPU ? 0 : type - PT_DEVICE_FIRST_GPU];
}

void pt_gpus_find(pt_device_type type, pt_gpu_list *list) {
    *list = (pt_gpu_list){.absence = {"device.type is cpu"}};
    for (const pt_platform *const *next = platforms; *next && list->count == 0 && !list->is_broken; next++)
        if (type == PT_DEVICE_AUTO || (type != PT_DEVICE_CPU && *next == pt_platform_of(type))) {
            (*next)->discover(list);
            list->platform = *next;
        }
}
