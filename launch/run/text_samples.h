/* Samples of the model's text, for the report. A thread of worker 0 writes each on the host's processor, from
 * a copy of the weights, so the devices need no memory for it and training goes on. */
#pragma once

#include "launch/run/run_folder.h"
#include "launch/train/session.h"

#include <pthread.h>
#include <stdatomic.h>

/* It must stay where it is. */
typedef struct {
    pt_session *session;
    const pt_run_folder *folder; /* on worker 0, as is the next */
    const pt_listener *listener;

    int64_t step;
    pthread_t thread;
    bool has_thread;
    atomic_bool has_ended, is_cancelled;
    pt_fault fault;
} pt_text_sampler;

/* Every worker calls these. Each waits for the sample that is under way; one that fails gets a notice. */
pt_status pt_text_sampler_begin(pt_text_sampler *sampler, int64_t step);
pt_status pt_text_sampler_finish(pt_text_sampler *sampler);
void pt_text_sampler_close(pt_text_sampler *sampler); /* which drops it */
