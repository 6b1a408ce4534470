#include "launch/cli/signals.h"

#include <unistd.h>

#include "launch/run/run.h"
#include "runtime/base/linux.h"
#include <stddef.h>
#include <stdlib.h>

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
    signal(SIGPIPE, SIG_IGN); /* Ctrl-C ends the `tee` behind it too, and the run has yet to save */
    signal(SIGXFSZ, SIG_IGN); /* so that a file that may grow no more is an error with a message */
}

bool signals_heed_hangups(void) {
    struct sigaction action;
    return sigaction(SIGHUP, NULL, &action) == 0 && action.sa_handler != SIG_IGN;
}

void signals_catch_stops(bool is_elastic) {
    if (is_elastic)
        handle(PT_SIGNAL_TO_RESTART, 0);
    if (signals_heed_hangups())
        handle(SIGHUP, 0);
    handle(SIGTERM, 0);
    handle(SIGINT, SA_RESETHAND);
}

static void explain_lost_file(int number) {
    static const char line[] = "ptrain: error: a file that this run had mapped was cut short or rewritten, "
                               "or its disk is gone or full "
                               "(SIGBUS); leave a run's data and weights alone until it ends\n";
    ssize_t written = write(STDERR_FILENO, line, sizeof line - 1);
    (void)written;
    _exit(1);
}

void signals_explain_lost_files(void) {
    sigaction(SIGBUS, &(struct sigaction){.sa_handler = explain_lost_file}, NULL);
}

void signals_follow_caller(void) {
    const char *caller = getenv("PTRAIN_CALLER");
    if (!caller)
        return;
    pt_linux_end_with_parent();
    if (getppid() != strtol(caller, NULL, 10)) /* it has ended already */
        raise(SIGTERM);
    unsetenv("PTRAIN_CALLER");
}
