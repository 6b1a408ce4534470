/* The clocks that ptrain reads, in seconds from an arbitrary start. Tests replace them all. */
#pragma once

double pt_clock_wall(void);
double pt_clock_thread(void); /* while this thread runs */
double pt_clock_queued(void); /* while it could run, and has no core; NaN where the system doesn't say */
