/* The transport for workers that each have a GPU of their own. NCCL is loaded on demand, if at all. */
#pragma once

#include "parallel/comm/communicator.h"

/* Refuses, with the reason, if this worker can't use NCCL. */
pt_status pt_nccl_find(const pt_transport **transport, pt_phrase *version);
