/* The training loop. It prints and writes nothing: it tells an observer. */
#pragma once

#include "launch/train/load_monitor.h"
#include "runtime/io/atomic_file.h"

#include <signal.h>

#define PT_CHECKPOINT_SECONDS 300.0
#define PT_OUT_OF_TIME SIGALRM /* stands for the signal, where an observer has flagged the stop */

/* Steps and epochs count from 1. */
typedef struct {
    int64_t step, epoch;
    double loss; /* the mean of these steps' losses, each from before its update */
    double learning_rate, samples_per_second;
    double gradient_norm; /* of the last of them, before clipping */
    int64_t samples;
    /* Of a logged line: the workers' part in those of its steps that were taken since this start. */
    const pt_load_monitor *load;
    int64_t resumed_after; /* the step, if this is the first line since; else 0 */
} pt_train_metrics;

typedef struct {
    int64_t step, epoch, samples;
    double loss;
    double accuracy, rmse, mae; /* NaN where the loss has no such thing */
    int32_t has_average;
    double ema_loss, ema_accuracy, ema_rmse, ema_mae; /* the same of the weights' average */
    int32_t has_iou;                                  /* as masks do */
    double mean_iou;
} pt_test_metrics;

/* Steps added up. */
typedef struct {
    int64_t steps, samples; /* the former counts those with a finite loss */
    double loss, seconds;
} pt_tally;

/* How far a run has come. With the executor's state, that is all that it needs to go on. */
typedef struct {
    int64_t steps;
    int64_t resumed_steps;   /* of those, the ones from before this start */
    double seconds;          /* in the training steps since then */
    int64_t samples;         /* in those */
    double step_seconds;     /* their median */
    double step_seconds_p95; /* once it has ended */
    pt_straggler straggler;  /* as of the last checkpoint */
    double start_seconds;    /* from the process's start to the first of them */
    /* Over all starts: the time in the steps that were kept, and on the wall clock up to a pt_clock_date. */
    double kept_seconds, wall_seconds, wall_date;
    double train_loss; /* as last logged */
    pt_tally unlogged;
    pt_test_metrics test; /* of no samples, if there are no test data */
    /* That evaluation came only because the run ended there. A longer run has none such, so it is judged
     * after the checkpoint is saved, and never counts toward patience. */
    int32_t has_extra_test;
    int32_t is_test_due;  /* after the last step, and not yet done */
    pt_test_metrics best; /* the evaluation with the lowest loss; of step 0 before the first */
    int64_t evaluations_since_best;
    pt_digest best_digest; /* of its weights' file, on worker 0 */
    pt_update_state update;
    int stop_signal; /* that ended the run early, or 0 */
    bool has_diverged;
} pt_outcome;

/* Any of them may be NULL. */
typedef struct {
    void *context;
    pt_status (*stepped)(void *context, const pt_train_metrics *step);
    pt_status (*logged)(void *context, const pt_train_metrics *steps); /* those since the last call */
    pt_status (*evaluated)(void *context, const pt_test_metrics *test);
    /* A checkpoint is due, and the executor is empty. It is set on every worker or on none. */
    pt_status (*paused)(void *context, const pt_outcome *outcome);
    /* Once any worker's is not 0, all pause at the next step, and stop. */
    const volatile sig_atomic_t *stop_signal;
    pt_status (*rebalanced)(void *context, const pt_session *session); /* its shares have changed */
    /* These are set on every worker or on none. The first may raise flags, before each step is collected. */
    void (*flag)(void *context, pt_control_flags *flags);
    /* The executor is empty for these: when no worker defers a snapshot, and whenever the outcome could be
     * saved. */
    pt_status (*snapshot)(void *context, const pt_outcome *outcome);
    pt_status (*settled)(void *context, const pt_outcome *outcome);
    pt_status (*sample)(void *context, const pt_outcome *outcome); /* likewise, when one of text is due */
} pt_observer;

pt_outcome pt_outcome_at_start(void);
pt_outcome pt_outcome_as_of_now(const pt_outcome *outcome); /* with its wall clock */
/* Whether it has taken its last step and been evaluated, or run out of patience. */
bool pt_outcome_is_final(const pt_outcome *outcome, const pt_job *job);

/* Every worker calls these, and all get the same metrics. The second goes on from `*outcome`. */
pt_status pt_train(pt_session *session, const pt_observer *observer, pt_outcome *outcome);
pt_status pt_train_on(pt_session *session, const pt_observer *observer, pt_outcome *outcome);
pt_status pt_evaluate(pt_session *session, pt_test_metrics *test);
