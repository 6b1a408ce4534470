/* Settles the `auto` values of [parallel] for a plan. */
#pragma once

#include "launch/planning/plan.h"

/* Fills in the plan's `chosen` and `reasons`. Where the planner is needed, the cluster has its costs. */
pt_status pt_plan_choose(pt_plan *plan, const pt_layout_options *given, const pt_listener *listener);
/* Every worker calls it, to get worker 0's choice. */
pt_status pt_plan_broadcast(pt_plan *plan, pt_world *world);

/* As overrides, "mode=hybrid stages=2", or with `as_section` as a config's lines. Replaces `*text`. */
pt_status pt_layout_options_text(const pt_layout_options *options, bool as_section, char **text);

/* What is taken from keys that no longer suit the workers, or their memory. Each adds to the one before. */
typedef enum { PT_YIELD_NOTHING, PT_YIELD_LISTS, PT_YIELD_MESH, PT_YIELD_ALL } pt_yielding;
pt_layout_options pt_layout_options_yield(const pt_layout_options *given, pt_yielding yielding,
                                          const pt_graph *graph);
pt_status pt_plan_tell_of_change(const pt_plan *plan, const pt_layout_options *given,
                                 const pt_listener *listener);
