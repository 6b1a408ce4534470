#include "parallel/planner/balancer.h"

#include <math.h>
#include <string.h>

#define WINDOW_SECONDS 0.2
#define WORTHWHILE 0.92 /* of the slowest replica's time */

enum { LISTS = 5 };

pt_status pt_balancer_open(pt_balancer *balancer, pt_layout *layout) {
    int replicas = layout->mesh.replicas;
    double *lists;
    PT_NEW(lists, LISTS * replicas);
    *balancer = (pt_balancer){replicas, layout->pieces > 0 ? layout->pieces : layout->batch_size, lists};
    balancer->most_rows = balancer->rows + replicas;
    balancer->seconds = balancer->most_rows + replicas;
    balancer->earlier = balancer->seconds + replicas;
    balancer->proposed = balancer->earlier + replicas;
    for (int replica = 0; replica < replicas; replica++) {
        balancer->rows[replica] =
            (double)(layout->pieces > 0 ? pt_layout_replica_pieces(layout, replica)
                                        : pt_layout_replica_rows(layout, layout->batch_size, replica));
        balancer->most_rows[replica] = fmax(
            floor(layout->largest_shares[replica] * (double)balancer->batch_size), balancer->rows[replica]);
    }
    layout->shares.weights = balancer->rows;
    return PT_OK;
}

void pt_balancer_close(pt_balancer *balancer) {
    free(balancer->rows);
    *balancer = (pt_balancer){0};
}

static double time_with(const pt_balancer *balancer, const double *seconds, int replica, double rows) {
    return balancer->rows[replica] > 0 ? seconds[replica] * rows / balancer->rows[replica] : 0;
}

static double longest(const pt_balancer *balancer, const double *seconds, const double *rows) {
    double longest = 0;
    for (int replica = 0; replica < balancer->replicas; replica++)
        longest = fmax(longest, time_with(balancer, seconds, replica, rows[replica]));
    return longest;
}

/* Rows go from the last to finish to the one that would finish them first, in ever smaller parcels. Each
 * keeps one, to be timed by. */
static void propose(pt_balancer *balancer) {
    const double *seconds = balancer->seconds;
    double *rows = balancer->proposed;
    memcpy(rows, balancer->rows, (size_t)balancer->replicas * sizeof *rows);
    for (int64_t parcel = pt_divide_up(balancer->batch_size, 2 * (int64_t)balancer->replicas); parcel > 0;) {
        double size = (double)parcel;
        int from = -1, to = -1;
        for (int i = 0; i < balancer->replicas; i++) {
            if (rows[i] > size && (from < 0 || time_with(balancer, seconds, i, rows[i]) >
                                                   time_with(balancer, seconds, from, rows[from])))
                from = i;
            if (balancer->rows[i] > 0 && rows[i] + size <= balancer->most_rows[i] &&
                (to < 0 || time_with(balancer, seconds, i, rows[i] + size) <
                               time_with(balancer, seconds, to, rows[to] + size)))
                to = i;
        }
        if (from < 0 || to < 0 ||
            time_with(balancer, seconds, to, rows[to] + size) >=
                time_with(balancer, seconds, from, rows[from])) {
            parcel /= 2;
            continue;
        }
        rows[from] -= size;
        rows[to] += size;
    }
}

static bool would_help(const pt_balancer *balancer, const double *seconds) {
    return longest(balancer, seconds, balancer->proposed) <
           WORTHWHILE * longest(balancer, seconds, balancer->rows);
}

bool pt_balancer_observe(pt_balancer *balancer, const double *seconds) {
    size_t bytes = (size_t)balancer->replicas * sizeof *seconds;
    if (!balancer->is_warm) { /* the first step with new sizes builds their kernels */
        balancer->is_warm = true;
        return false;
    }
    for (int replica = 0; replica < balancer->replicas; replica++)
        balancer->seconds[replica] += seconds[replica];
    if (longest(balancer, balancer->seconds, balancer->rows) < WINDOW_SECONDS)
        return false;
    propose(balancer);
    bool helps = would_help(balancer, balancer->seconds),
         is_confirmed = helps && balancer->has_earlier && would_help(balancer, balancer->earlier);
    balancer->has_earlier = helps;
    memcpy(balancer->earlier, balancer->seconds, bytes);
    memset(balancer->seconds, 0, bytes);
    return is_confirmed;
}

void pt_balancer_apply(pt_balancer *balancer) {
    memcpy(balancer->rows, balancer->proposed, (size_t)balancer->replicas * sizeof(double));
    balancer->is_warm = balancer->has_earlier = false;
    balancer->changes++;
}
