#include "launch/program/signals.h"

#include <stddef.h>

volatile sig_atomic_t signals_stop;

static void note(int number) {
    if (signals_stop == 0)
        signals_stop = number;
}

static void handle(int number, unsigned flags) {
    struct sigaction action = {.sa_handler = note, .sa_flags = (int)(SA_RESTART | flags)};
    sigaction(number, &action, NULL);
}

void signals_prepare_to_train(void) {
    handle(SIGUSR1, 0);
    signal(SIGXFSZ, SIG_IGN); /* so that a file that may grow no more is an error with a message */
}

void signals_catch_stops(void) {
    handle(SIGTERM, 0);
    handle(SIGINT, SA_RESETHAND);
}
