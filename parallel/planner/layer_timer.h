/* Measures a model's layers on a device, one at a time, so that it needs no room for the model. Layers that
 * are alike are timed once. What would take too long or too much memory is worked out from the device's
 * speeds instead. */
#pragma once

#include "models/loss.h"
#include "parallel/planner/cost_model.h"
#include "parallel/planner/stopwatch.h"

/* Replaces times in a table of estimates. `*pace` is the time that the runs took over the time that the table
 * then lists for them, which is above 1 where something else takes turns on the device. */
pt_status pt_time_layers(pt_cost_model *costs, const pt_stopwatch *watch, const pt_loss_options *loss,
                         int64_t most_bytes, double *pace);
