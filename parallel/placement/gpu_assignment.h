/* Which GPU each worker takes, and whether the job can use NCCL. No CUDA context exists until this is
 * settled. */
#pragma once

#include "parallel/placement/options.h"

/* Every worker has at least one GPU in its list, and calls this; all get the same status. It sets the
 * placement's device index and transport. */
pt_status pt_gpu_assign(pt_placement *placement, pt_world *world, const pt_gpu_list *list,
                        const pt_device_options *options, const pt_listener *listener);

/* The GPU for one of `rivals` workers. They divide the GPUs in their order; if there are more than they need,
 * they take those with the most free memory. */
int pt_gpu_choose(const int64_t *free_bytes, int count, int rivals, int place);
int pt_gpu_find(const pt_gpu_list *list, const char *uuid); /* its index, or -1 */
