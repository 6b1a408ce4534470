/* Short measurements of a device, and of the links between workers. They size themselves to the speed that
 * they find, and to the allocator's limit. */
#pragma once

#include "models/optim/optimizer.h"
#include "parallel/planner/cost_model.h"
#include "parallel/planner/stopwatch.h"

pt_status pt_probe_speeds(const pt_stopwatch *watch, pt_type type, pt_speeds *speeds);
/* For each of so many elements. */
pt_status pt_probe_update(const pt_stopwatch *watch, const pt_optimizer_options *options, int64_t elements,
                          double *update_seconds, double *norm_seconds);

/* Every worker calls it, and gets the link between worker 0 and `peer`. They send zeroed floats, `buffer` at
 * most. */
pt_status pt_probe_link(pt_communicator *communicator, const pt_tensor *buffer, int peer, pt_link *link);
/* Every worker calls it, on a communicator of one stage, and all get the same links. The machine's hosts are
 * known. */
pt_status pt_probe_links(pt_communicator *communicator, int64_t most_bytes, pt_cost_model *costs);
