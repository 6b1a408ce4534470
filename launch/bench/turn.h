/* One layout's turn in a round of a benchmark: it starts, warms up, is timed and stops. */
#pragma once

#include "launch/bench/variants.h"

/* The session's workers are the variant's, and have been profiled. `rivals` have the same, and it is one of
 * them. A layout that can't start is no error: its timing says why. */
pt_status pt_turn_take(pt_session *session, pt_variant *variant, pt_variants rivals);

/* Trains on whole batches, and adds them to the monitor. It changes no weight. The outcome is of all that the
 * monitor has seen. */
pt_status pt_time_steps(pt_session *session, int64_t count, pt_load_monitor *load, pt_outcome *outcome);
/* The same, for these steps alone. */
pt_status pt_time_steps_alone(pt_session *session, int64_t count, pt_outcome *outcome);
