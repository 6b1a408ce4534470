/* The two clocks that ptrain reads, in seconds from an arbitrary start. */
#pragma once

double pt_clock_wall(void);

double pt_clock_thread(void);
