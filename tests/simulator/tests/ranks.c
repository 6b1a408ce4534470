#include "ranks.h"

ncclUniqueId id;
int size;
ncclComm_t world;
cudaStream_t stream;

ncclResult_t settle(ncclComm_t communicator, ncclResult_t result) {
    while (result == ncclInProgress)
        OK(ncclCommGetAsyncError(communicator, &result));
    return result;
}

void join(int rank) {
    OK(cudaSetDevice(rank));
    stream = new_stream();
    OK(ncclCommInitRank(&world, size, id, rank));
}

void join_without_blocking(int rank) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    OK(cudaSetDevice(rank));
    stream = new_stream();
    assert_int_equal(ncclCommInitRankConfig(&world, size, id, rank, &config), ncclInProgress);
    OK(settle(world, ncclInProgress));
}
