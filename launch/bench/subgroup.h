/* Lets some of a session's workers act as all of it for a while, as the others wait. */
#pragma once

#include "launch/train/session.h"

/* It must stay where it is. */
typedef struct {
    pt_session *session;
    pt_world *whole, part;
    bool is_member;
    pt_placement placement; /* among all, as is the next */
    pt_cost_model costs;
} pt_subgroup;

/* Every worker calls these, on a session that is stopped. Those of one `colour` form a subgroup; a negative
 * one is for those that wait. Leaving gives all the first error of any subgroup, unless that is one that its
 * members don't all know of. */
pt_status pt_subgroup_enter(pt_subgroup *subgroup, pt_session *session, int colour);
pt_status pt_subgroup_leave(pt_subgroup *subgroup, pt_status status);
