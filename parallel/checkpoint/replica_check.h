/* Replicas apply the same updates, so their weights stay equal unless hardware or a library is at fault. */
#pragma once

#include "parallel/executor/executor.h"

/* Every worker calls it, and all get the same status. It fails if a replica's weights differ from its stage's
 * first, or a slice's copies of what isn't sliced. Unlike processors may round differently: that much is only
 * told, and undone. */
pt_status pt_replica_check(pt_executor *executor, const pt_listener *listener);
