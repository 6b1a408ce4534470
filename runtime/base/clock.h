/* The clocks that ptrain reads, in seconds from an arbitrary start. Tests replace these. */
#pragma once

double pt_clock_wall(void);
double pt_clock_thread(void); /* while this thread runs */
double pt_clock_queued(void); /* while it could run, and has no core; NaN where the system doesn't say */

double pt_clock_date(void); /* since 1970, and so the same in other processes and on other hosts */
