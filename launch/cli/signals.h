/* The signals that ask a worker to save and stop. */
#pragma once

#include <signal.h>
#include <stdbool.h>

extern volatile sig_atomic_t signals_stop; /* the first that came, or 0 */

/* SIGUSR1 is caught from the start, so that an early one waits for the first step. */
void signals_prepare_to_train(void);
bool signals_heed_hangups(void); /* under nohup it doesn't */
/* Ctrl-C, SIGTERM and SIGHUP too, once there is something to save. A second Ctrl-C ends the worker. */
void signals_catch_stops(bool is_elastic); /* whose launcher has a signal of its own */

/* A mapped file that is cut short raises SIGBUS, which then ends the process with a message and status 1. */
void signals_explain_lost_files(void);
/* If PTRAIN_CALLER has the id of the process that started this one, its end is a SIGTERM here. */
void signals_follow_caller(void);
