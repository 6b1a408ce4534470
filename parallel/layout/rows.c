/* Which replica takes which rows of a batch, in which micro-batch. */
#include "parallel/layout/layout.h"

#include <math.h>

pt_range pt_layout_pieces(const pt_layout *layout, int micro_batch, pt_range replicas) {
    pt_range all = pt_range_piece(layout->pieces, layout->micro_batches, micro_batch);
    double phase = (micro_batch + 0.5) / layout->micro_batches;
    pt_range first = pt_share_of_piece(layout->shares, all, phase, (int)replicas.first),
             last = pt_share_of_piece(layout->shares, all, phase, (int)(replicas.first + replicas.count - 1));
    return (pt_range){all.first + first.first, last.first + last.count - first.first};
}

static int64_t first_row_of(const pt_layout *layout, int64_t batch_rows, int64_t piece) {
    return piece < layout->pieces ? pt_range_piece(batch_rows, layout->pieces, piece).first : batch_rows;
}

pt_range pt_layout_rows_of_pieces(const pt_layout *layout, int64_t batch_rows, pt_range pieces) {
    int64_t first = first_row_of(layout, batch_rows, pieces.first);
    return (pt_range){first, first_row_of(layout, batch_rows, pieces.first + pieces.count) - first};
}

int64_t pt_layout_replica_pieces(const pt_layout *layout, int replica) {
    int64_t pieces = 0;
    for (int micro_batch = 0; micro_batch < layout->micro_batches; micro_batch++)
        pieces += pt_layout_pieces(layout, micro_batch, (pt_range){replica, 1}).count;
    return pieces;
}

int64_t pt_layout_most_pieces(const pt_layout *layout, int replica) {
    if (!layout->largest_shares)
        return pt_layout_replica_pieces(layout, replica);
    return pt_min((int64_t)ceil(layout->largest_shares[replica] * layout->pieces) + layout->micro_batches,
                  layout->pieces);
}

pt_range pt_layout_rows(const pt_layout *layout, int64_t batch_rows, int micro_batch, int replica) {
    if (layout->pieces > 0)
        return pt_layout_rows_of_pieces(layout, batch_rows,
                                        pt_layout_pieces(layout, micro_batch, (pt_range){replica, 1}));
    pt_range piece = pt_range_piece(batch_rows, layout->micro_batches, micro_batch);
    pt_range share =
        pt_share_of_piece(layout->shares, piece, (micro_batch + 0.5) / layout->micro_batches, replica);
    return (pt_range){piece.first + share.first, share.count};
}

int64_t pt_layout_replica_rows(const pt_layout *layout, int64_t batch_rows, int replica) {
    int64_t rows = 0;
    for (int micro_batch = 0; micro_batch < layout->micro_batches; micro_batch++)
        rows += pt_layout_rows(layout, batch_rows, micro_batch, replica).count;
    return rows;
}

/* Rounding uneven shares can give a replica one row more of each micro-batch. */
int64_t pt_layout_most_rows(const pt_layout *layout, int replica) {
    if (layout->pieces > 0)
        return pt_min(pt_layout_most_pieces(layout, replica) *
                          pt_divide_up(layout->batch_size, layout->pieces),
                      layout->batch_size);
    if (layout->largest_shares)
        return pt_min((int64_t)ceil(layout->largest_shares[replica] * (double)layout->batch_size) +
                          layout->micro_batches,
                      layout->batch_size);
    return pt_layout_replica_rows(layout, layout->batch_size, replica) +
           (layout->shares.weights ? layout->micro_batches : 0);
}
