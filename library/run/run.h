/* A run as a program holds it. Each has a world of its own, so that several may be open at once. */
#pragma once

#include "launch/run/run.h"
#include "library/config_snapshot.h"

struct ptrain_run {
    ptrain_context *context;
    ptrain_device *device; /* the context keeps it, for trackers that outlive the run */
    pt_world world;
    pt_config_snapshot snapshot;
    pt_fault fault;
    pt_run run; /* without a folder, only its session and its outcome are used */
    bool has_folder;
    bool is_training; /* so the program's callback is what calls */
    bool has_trained, has_failed;
    volatile sig_atomic_t stop;
    double loss, learning_rate, gradient_norm;
    float loss_scale; /* of the next step */
    ptrain_status (*stepped)(ptrain_run *run, void *user);
    void *user;
};

/* The start of every call that all workers make. `status` is of this worker's own checks. */
pt_status pt_run_enter(ptrain_run *run, pt_status status);
/* The end of one that has taken steps. If it has failed, so has the run. */
pt_status pt_run_leave(ptrain_run *run, pt_status status);
/* Refuses on all workers unless all have the same bytes. */
pt_status pt_run_compare(ptrain_run *run, const void *bytes, size_t size, const char *what);
void pt_run_note_step(ptrain_run *run, double loss, double learning_rate);
pt_status pt_run_check_inputs(const pt_dataset *dataset, const pt_tensor *inputs); /* their shape and type */
