/* Moves rows away from a slow replica during a run, and back. It only reckons: every worker has one, tells it
 * the same times, and so gets the same shares. */
#pragma once

#include "parallel/layout/layout.h"

typedef struct {
    int replicas;
    int64_t batch_size;
    double *rows, *most_rows;  /* by replica */
    double *seconds, *earlier; /* in this window, and in the one before if that called for a change */
    double *proposed;
    bool is_warm, has_earlier;
    int changes;
} pt_balancer;

/* Starts from the layout's shares, and points them at its own. */
pt_status pt_balancer_open(pt_balancer *balancer, pt_layout *layout);
void pt_balancer_close(pt_balancer *balancer);

/* Takes each replica's time for its rows of one whole batch. Returns whether the shares should change: when
 * two windows in a row, of a fifth of a second at least, each promise a step that is 8% shorter. */
bool pt_balancer_observe(pt_balancer *balancer, const double *seconds);
void pt_balancer_apply(pt_balancer *balancer);
