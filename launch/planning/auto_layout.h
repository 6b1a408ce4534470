/* Settles the `auto` values of [parallel] for a plan. */
#pragma once

#include "launch/planning/plan.h"

/* Fills in the plan's `chosen` and `reasons`. Where the planner is needed, the cluster has its costs. */
pt_status pt_plan_choose(pt_plan *plan, const pt_layout_options *given, const pt_listener *listener);
/* Every worker calls it, to get worker 0's choice. */
pt_status pt_plan_broadcast(pt_plan *plan, pt_world *world);

/* As overrides, "mode=hybrid stages=2", or with `as_section` as a config's lines. Replaces `*text`. */
pt_status pt_layout_options_text(const pt_layout_options *options, bool as_section, char **text);
