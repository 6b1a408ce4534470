/* Finds who has stalled. A worker that gives up asks the others where they are; those that are waiting
 * answer. */
#pragma once

#include "parallel/comm/world.h"

/* `what` is what this worker waits for. Returns whether anyone had asked. */
bool pt_watchdog_answer_ranks(pt_world *world, const char *what);
/* "worker 2 on b doesn't answer. Worker 0 waits for ...". The run must then end: messages stay under way. */
void pt_watchdog_query_ranks(pt_world *world, const char *what, char *findings, size_t size);
