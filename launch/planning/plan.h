/* How a job is spread over a cluster: the layout and its step programs. It follows from those two and the
 * options alone, so planning again is another call. */
#pragma once

#include "launch/job/job.h"
#include "launch/planning/cluster.h"
#include "parallel/planner/balancer.h"
#include "parallel/planner/candidate.h"

/* Set the first two, which outlive it. It must stay where it is. */
typedef struct {
    const pt_job *job;
    const pt_cluster *cluster;
    pt_candidate chosen; /* the layout's options, with every `auto` settled; see auto_layout.h */
    pt_words reasons;    /* for that, on worker 0 */
    double *largest_shares;
    pt_layout layout;
    pt_balancer balancer; /* where shares follow speed */
    pt_programs programs;
} pt_plan;

/* Makes the layout and the programs of the chosen options. */
pt_status pt_plan_arrange(pt_plan *plan, const pt_listener *listener);
void pt_plan_destroy(pt_plan *plan);

/* `programs` may be for another layout than the plan's. */
pt_executor_spec pt_plan_executor_spec(const pt_plan *plan, pt_communicator *communicator,
                                       const pt_programs *programs);
/* Completes "no step is a CUDA graph ..."; or NULL. */
const char *pt_plan_obstacle_to_graphs(const pt_plan *plan);
