/* The training loop. It prints and writes nothing: it tells an observer. */
#pragma once

#include "launch/session.h"

/* Steps and epochs count from 1. */
typedef struct {
    int64_t step, epoch;
    double loss; /* the mean of these steps' losses, each from before its update */
    double learning_rate, samples_per_second;
} pt_train_metrics;

typedef struct {
    int64_t step, epoch, samples;
    double loss;
    double accuracy, rmse, mae; /* NaN where the loss has no such thing */
} pt_test_metrics;

/* Any of them may be NULL. */
typedef struct {
    void *context;
    pt_status (*stepped)(void *context, const pt_train_metrics *step);
    pt_status (*logged)(void *context, const pt_train_metrics *steps); /* those since the last call */
    pt_status (*evaluated)(void *context, const pt_test_metrics *test);
} pt_observer;

typedef struct {
    int64_t steps;
    double seconds;         /* in training steps */
    double step_seconds;    /* their median */
    double train_loss;      /* as last logged */
    pt_test_metrics test;   /* of no samples, if there are no test data */
    pt_update_state update; /* after the last step, under fp16 */
} pt_outcome;

/* Every worker calls these, and all get the same metrics. */
pt_status pt_train(pt_session *session, const pt_observer *observer, pt_outcome *outcome);
pt_status pt_evaluate(pt_session *session, pt_test_metrics *test);

/* Sorts the values, of which there is at least one. */
double pt_median(float *values, int64_t count);
