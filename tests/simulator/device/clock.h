/* The time that a GPU's events tell. Work runs one piece at a time, so all its streams share one clock. */
#ifndef SIMULATED_CLOCK_H
#define SIMULATED_CLOCK_H

#include <stdint.h>

/* Nanoseconds from an arbitrary start. */
uint64_t clock_read(int gpu);
/* Accounts for an operation that has just ended, and began when the clock read `start`. */
void clock_charge(int gpu, uint64_t start);

#endif
