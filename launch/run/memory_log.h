/* A run's account of its memory: each worker's report at its peak, and its tracker's log. */
#pragma once

#include "launch/train/session.h"
#include "runtime/memory/tracker.h"

/* It must stay where it is. */
typedef struct {
    pt_session *session;
    pt_tracker phases, batches;
    char *text; /* what both have logged */
    size_t size;
    int64_t training_steps, inference_steps;
    bool has_ended;
} pt_memory_log;

/* Tracks the session's steps from here on, if output.memory_log is set. */
pt_status pt_memory_log_open(pt_memory_log *log, pt_session *session);
void pt_memory_log_close(pt_memory_log *log);

/* Every worker calls these; the stream and the folder are worker 0's alone. */
pt_status pt_memory_log_write(pt_memory_log *log, FILE *stream);
pt_status pt_memory_log_save(pt_memory_log *log, const char *folder); /* as memory.txt and memory.json */
/* After a failure, worker 0 saves its own part alone, if it can. The error's message may change. */
void pt_memory_log_rescue(pt_memory_log *log, const char *folder);
