/* The host's memory, as Linux sees it. */
#pragma once

#include "runtime/base/text.h"

/* Within the limits of this process, and of its control groups, as containers and Slurm set them. */
pt_memory_usage pt_system_memory(void);
int64_t pt_system_peak_resident_bytes(void);
/* Of the mapping that starts at `address`. */
int64_t pt_system_resident_bytes_at(const void *address);
