#include "parallel/comm/scatter.h"

pt_range pt_share_of_piece(pt_shares shares, pt_range piece, double phase, int replica) {
    if (!shares.weights) { /* as if the batch's rows were dealt out in turn */
        pt_range before = pt_range_piece(piece.first, shares.replicas, replica);
        pt_range after = pt_range_piece(piece.first + piece.count, shares.replicas, replica);
        return (pt_range){after.first - before.first, after.count - before.count};
    }
    double total = 0, before = 0;
    for (int i = 0; i < shares.replicas; i++) {
        before = i == replica ? total : before;
        total += shares.weights[i];
    }
    /* Rounding the borders, not the sizes, leaves no row out and none twice. */
    int64_t first = (int64_t)((double)piece.count * (before / total) + phase);
    int64_t end = (int64_t)((double)piece.count * ((before + shares.weights[replica]) / total) + phase);
    return (pt_range){first, end - first};
}

pt_range pt_share_of(pt_shares shares, int64_t rows, int replica) {
    return pt_share_of_piece(shares, (pt_range){0, rows}, 0.5, replica);
}

static pt_status move_rows(pt_communicator *communicator, pt_shares shares, int64_t rows,
                           const pt_tensor *whole, const pt_tensor *part, bool outward, pt_group **group) {
    pt_process_group members = pt_communicator_group(communicator, PT_MESH_DATA);

    if (members.own > 0) {
        pt_transfer transfer = pt_transfer_of(outward ? PT_TRANSFER_RECEIVE : PT_TRANSFER_SEND,
                                              pt_process_group_rank(members, 0), part);
        return pt_communicator_post(communicator, &transfer, 1, group);
    }
    pt_device *device = communicator->device;
    pt_tensor own = pt_tensor_rows(whole, pt_share_of(shares, rows, 0));
    PT_TRY(device->backend->copy(device, PT_STREAM_COMPUTE, PT_WITHIN_DEVICE, outward ? part->data : own.data,
                                 outward ? own.data : part->data, pt_tensor_bytes(&own)));
    pt_transfer *transfers;
    PT_NEW(transfers, members.size);
    for (int member = 1; member < members.size; member++) {
        pt_tensor theirs = pt_tensor_rows(whole, pt_share_of(shares, rows, member));
        transfers[member - 1] = pt_transfer_of(outward ? PT_TRANSFER_SEND : PT_TRANSFER_RECEIVE,
                                               pt_process_group_rank(members, member), &theirs);
    }
    pt_status status = pt_communicator_post(communicator, transfers, members.size - 1, group);
    free(transfers);
    return status;
}

pt_status pt_scatter(pt_communicator *communicator, pt_shares shares, int64_t rows, const pt_tensor *whole,
                     pt_tensor *part, pt_group **group) {
    return move_rows(communicator, shares, rows, whole, part, true, group);
}

pt_status pt_gather(pt_communicator *communicator, pt_shares shares, int64_t rows, const pt_tensor *part,
                    pt_tensor *whole, pt_group **group) {
    return move_rows(communicator, shares, rows, whole, part, false, group);
}

/* Without a broadcast, those that have the tensor double in each round. */
pt_status pt_replicate(pt_communicator *communicator, pt_mesh_dim dim, pt_tensor *tensor) {
    if (communicator->transport && communicator->transport->can_broadcast) {
        pt_transfer broadcast = pt_transfer_of(PT_TRANSFER_BROADCAST, 0, tensor);
        broadcast.dim = dim;
        return pt_communicator_run(communicator, &broadcast, 1, "a copy of the weights");
    }
    pt_process_group members = pt_communicator_group(communicator, dim);
    for (int holders = 1; holders < members.size; holders *= 2) {
        bool sends = members.own < holders;
        int partner = sends ? members.own + holders : members.own - holders;
        if (sends ? partner >= members.size : partner >= holders)
            continue;
        pt_transfer transfer = pt_transfer_of(sends ? PT_TRANSFER_SEND : PT_TRANSFER_RECEIVE,
                                              pt_process_group_rank(members, partner), tensor);
        PT_TRY(pt_communicator_run(communicator, &transfer, 1, "a copy of the weights"));
    }
    return PT_OK;
}
