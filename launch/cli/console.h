/* Standard error as a person sees it: a progress bar on a terminal, and plain lines in a log. */
#pragma once

#include "launch/train/trainer.h"

typedef struct {
    FILE *stream;
    bool is_terminal, shows_bar;
    int64_t first_step, total_steps, total_epochs;
    double start, last_shown; /* by the wall clock */
    /* The steps since progress was last shown. */
    int64_t samples, losses; /* the latter counts the finite ones */
    double loss_sum, seconds;
} console;

void console_open(console *console);
void console_close(console *console);

/* Prints a line above the bar. */
void console_say(console *console, const char *format, ...) PT_PRINTF(2);
pt_listener console_listener(console *console);

void console_begin_training(console *console, const pt_session *session, int64_t first_step);
void console_show_step(console *console, const pt_train_metrics *step);
/* The last line has the loss that the run reports: that of its last logged steps. */
void console_show_logged(console *console, const pt_train_metrics *steps);
void console_show_test(console *console, const pt_test_metrics *test);
void console_erase_bar(console *console);

pt_phrase console_describe_test(const pt_test_metrics *test);
pt_phrase console_describe_duration(double seconds); /* "1:05" */
