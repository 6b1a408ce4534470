/* The lists that the heuristics and the searches return. Their first entry is often one not to take. */
#ifndef SIMULATED_CUDNN_RANKINGS_H
#define SIMULATED_CUDNN_RANKINGS_H

#include "cudnn/convolution.h"

struct results {
    int requested;
    int *returned;
    void *entries; /* of the pass's own type */
};

cudnnStatus_t ranking_length(const char *call, cudnnHandle_t handle, enum pass pass, int *count);
cudnnStatus_t rank_by_heuristic(const struct request *request, struct results results);
/* Without buffers, the search stands for one that allocates its own. */
cudnnStatus_t rank_by_search(const struct request *request, const struct buffers *buffers,
                             struct results results);

#endif
