/* Every worker's trace buffer, brought together on worker 0. Every worker calls these. */
#pragma once

#include "launch/train/session.h"

#include <jansson.h>

/* In Chrome's trace format, which Perfetto opens. */
pt_status pt_trace_save(const pt_session *session, const pt_trace_buffer *trace, const char *path);
/* Replaces `*timelines` with an object of the kept steps: `timeline`, `timeline_step` and `timeline_seconds`,
 * and the same for `slowest_timeline`. A timeline has for each worker a list of [name, micro-batch from 1 or
 * 0, start, seconds]. */
pt_status pt_trace_timelines(const pt_session *session, const pt_trace_buffer *trace, json_t **timelines);
