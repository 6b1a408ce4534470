/* Finds where a step went wrong, by running it again and looking at all that each layer makes. */
#pragma once

#include "parallel/executor/executor.h"

/* Every worker calls it once the executor is empty, and all get the same text, such as "the output of layer
 * fc1". The failed update was skipped, and so is this one. */
pt_status pt_anomaly_find(pt_executor *executor, const pt_batch *batch, pt_phrase *fault);
