/* The two clocks that ptrain reads, in seconds from an arbitrary start. */
#pragma once

double pt_clock_wall(void);

/* Advances only while the calling thread runs: the fair measure of work on a shared core. */
double pt_clock_process_age(void); /* since the system started it, to a hundredth; NaN if unknown */
double pt_clock_thread(void);
