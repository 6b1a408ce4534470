/* ptrain's helper threads. */
#pragma once

#include <pthread.h>

/* As pthread_create. The thread takes no signal, since those are for the program's own; but for SIGBUS, of a
 * mapped file that is cut short under it. */
int pt_thread_start(pthread_t *thread, void *(*run)(void *context), void *context);
int pt_thread_count_cores(void); /* that this process may use, within its quota */
