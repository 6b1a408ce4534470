#include "launch/bench/subgroup.h"

#include <math.h>

/* Members have deadlines of their own, and go through many waits while the others are in one. */
#define LONGER_WAIT 100

pt_status pt_subgroup_enter(pt_subgroup *subgroup, pt_session *session, int colour) {
    pt_cluster *cluster = &session->cluster;
    *subgroup =
        (pt_subgroup){session, session->world, .is_member = colour >= 0, cluster->placement, cluster->costs};
    PT_TRY(pt_world_split(subgroup->whole, colour + 1, &subgroup->part));
    cluster->costs = (pt_cost_model){0};
    cluster->placement.crowding =
        fmax(cluster->placement.crowding * subgroup->part.local_size / subgroup->whole->local_size, 1);
    session->world = &subgroup->part;
    return PT_OK;
}

pt_status pt_subgroup_leave(pt_subgroup *subgroup, pt_status status) {
    pt_session *session = subgroup->session;
    pt_world *whole = subgroup->whole, *part = &subgroup->part;
    whole->has_stalled = part->has_stalled;
    if (status != PT_OK && !part->failed_together && (part->size > 1 || part->has_stalled))
        return status;
    pt_session_stop(session);
    pt_cost_model_close(&session->cluster.costs);
    session->cluster.costs = subgroup->costs;
    session->cluster.placement = subgroup->placement;
    session->cluster.size = whole->size;
    session->world = whole;
    double timeout = whole->timeout;
    whole->timeout *= LONGER_WAIT;
    status = pt_world_agree(whole, status);
    whole->timeout = timeout;
    if (!whole->has_stalled)
        pt_world_close(part);
    return status;
}
