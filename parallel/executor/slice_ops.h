/* The collectives among slices. In pieces a worker may have several slices, and the transport adds nothing
 * that would round: each worker gets every slice's terms, and adds them in fp32 in the slices' order. */
#pragma once

#include "parallel/executor/state.h"

/* Both take the worker's first slice. The second follows the wait. */
pt_status pt_slice_op_post(pt_executor *executor, pt_pending_op *op);
pt_status pt_slice_op_finish(pt_executor *executor, pt_pending_op *op);
