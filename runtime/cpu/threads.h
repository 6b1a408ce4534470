/* Makes threads fit for oneDNN.
 *
 * OpenMP's settings belong to the program, and its environment may have changed them. oneDNN divides its work
 * by the threads that it asks for, and leaves parts undone, or waits for good, if it gets fewer.
 *
 * Its sgemm also points the stack at a block of the heap, and a signal's handler would then overwrite what
 * lies before that. So signals wait while it may run. */
#pragma once

#include <stdbool.h>

typedef struct {
    int threads, is_dynamic, active_levels;
    bool holds_signals;
} pt_thread_settings;

/* Makes the calling thread's parallel regions have exactly so many threads, at most pt_cpu_most_threads(),
 * and holds its signals back. Threads that it starts meanwhile never take any. Returns the settings to put
 * back. */
pt_thread_settings pt_threads_fix(int threads);
void pt_threads_restore(pt_thread_settings before);
/* The same for good, for the threads of the caller's team that the program has started already. */
void pt_threads_leave_signals_to_caller(int threads);
