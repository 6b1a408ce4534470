/* Signals. One raised by a kernel becomes a sticky error. One raised by host code takes its usual course,
 * after a line of explanation if device memory was the cause. */
#ifndef SIMULATED_TRAPS_H
#define SIMULATED_TRAPS_H

/* Called before every kernel, because test frameworks and MPI install handlers of their own. */
void traps_install(void);

#endif
