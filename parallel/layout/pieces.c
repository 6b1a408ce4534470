#include "parallel/layout/pieces.h"

pt_range pt_layout_take_subtree(const pt_layout *layout, pt_range *pieces) {
    int64_t first = pieces->first, end = first + pieces->count, size = 1;
    while (first % (2 * size) == 0 && first + size < end && pt_min(first + 2 * size, layout->pieces) <= end)
        size *= 2;
    size = pt_min(size, pieces->count);
    *pieces = (pt_range){first + size, pieces->count - size};
    return (pt_range){first, size};
}

int pt_layout_count_subtrees(const pt_layout *layout, pt_range pieces) {
    int count = 0;
    for (; pieces.count > 0; count++)
        pt_layout_take_subtree(layout, &pieces);
    return count;
}

bool pt_layout_joins(const pt_layout *layout, pt_range left, pt_range right) {
    return left.first % (2 * left.count) == 0 &&
           right.count == pt_min(left.count, layout->pieces - right.first);
}

/* As many as may be, so that the first round stays within a host of 8. A large prime can only be taken whole.
 */
static int size_of_round(const pt_layout *layout, int stride) {
    int left = layout->mesh.replicas / stride, size = (int)pt_min(left, layout->most_peers);
    while (left % size != 0)
        size--;
    for (int larger = layout->most_peers; size == 1 && larger <= left; larger++)
        size = left % larger == 0 ? larger : 1;
    return size;
}

pt_round pt_layout_round(const pt_layout *layout, int round) {
    int stride = 1;
    for (; round > 0; round--)
        stride *= size_of_round(layout, stride);
    return (pt_round){stride, size_of_round(layout, stride)};
}

int pt_layout_count_rounds(const pt_layout *layout) {
    int rounds = 0;
    while (pt_layout_round(layout, rounds).size > 1)
        rounds++;
    return rounds + (rounds > 1);
}

int pt_round_member(pt_round round, int replica, int member) {
    return replica + (member - replica / round.stride % round.size) * round.stride;
}

/* The first round's choice weighs least in a replica's number, and most in the number of its part. */
static int reverse_digits(const pt_layout *layout, int number, bool is_replica) {
    int reversed = 0;
    for (pt_round round = pt_layout_round(layout, 0); round.size > 1;) {
        int weight = layout->mesh.replicas / round.stride / round.size, stride = round.stride * round.size;
        reversed += is_replica ? number / round.stride % round.size * weight
                               : number / weight % round.size * round.stride;
        round = (pt_round){stride, size_of_round(layout, stride)};
    }
    return reversed;
}

int pt_layout_shard_owner(const pt_layout *layout, int holder) {
    return reverse_digits(layout, holder, true);
}

int pt_layout_shard_holder(const pt_layout *layout, int owner) {
    return reverse_digits(layout, owner, false);
}
