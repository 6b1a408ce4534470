/* OpenMP's settings belong to the program, and its environment may have changed them. oneDNN divides its work
 * by the threads that it asks for, and leaves parts undone, or waits for good, if it gets fewer. */
#pragma once

typedef struct {
    int threads, is_dynamic, active_levels;
} pt_thread_settings;

/* Makes the calling thread's parallel regions have exactly so many threads, at most pt_cpu_most_threads().
 * Returns the settings to put back. */
pt_thread_settings pt_threads_fix(int threads);
void pt_threads_restore(pt_thread_settings before);
