/* Muon's instructions on whole matrices, which lie in pieces in the gradients of a stage's workers. They are
 * the whole worker's, and take the executor of its first slice. */
#pragma once

#include "parallel/executor/state.h"

/* A round's gather, or its scatter. */
pt_status pt_matrix_op_post(pt_executor *executor, pt_pending_op *op);
pt_status pt_matrix_op_orthogonalise(pt_executor *executor, int round);
void pt_matrix_op_release(pt_executor *executor); /* once the scatter has ended */
