/* All that belongs to one step between its queuing and its collection: this worker's share of the batch, and
 * the loss that comes back. With two frames, the host prepares a step while a GPU runs the one before. */
#pragma once

#include "parallel/executor/step_timer.h"
#include "parallel/program/program.h"
#include "runtime/data/sampler.h"
#include "runtime/device/mirror.h"

typedef struct {
    pt_loss_totals totals;
    pt_update_state update;
} pt_frame_tally;

typedef struct {
    pt_device *device;
    pt_mirror inputs, labels; /* on the first and on the last stage */
    pt_mirror outputs;        /* of a prediction, or of an evaluation that shows them */
    pt_mirror tally;          /* one pt_frame_tally */
    pt_event *uploaded, *finished;
    pt_timesheet timesheet;

    pt_batch batch;
    pt_label_census census;
    double learning_rate;
    bool training;
    int64_t loaded_inputs, loaded_labels, stored_outputs; /* rows */
    int64_t end_of_inputs;                                /* on a GPU, in bytes */
    double host_communication_seconds, batch_wait_seconds;
} pt_frame;

pt_status pt_frame_open(pt_frame *frame, pt_device *device, const pt_dataset *dataset,
                        const pt_layout *layout, int rank, pt_purpose purpose, bool shows_outputs);
void pt_frame_close(pt_frame *frame);

/* Sends the batch's next rows to the device, beside the compute that is queued: inputs that a feed has
 * brought, and labels that it reads. The tensors borrow the frame's memory; either may be NULL. */
pt_status pt_frame_load(pt_frame *frame, pt_range rows, pt_tensor *inputs, pt_tensor *labels);
/* Queues some outputs for the host, as floats, after those stored before. */
pt_status pt_frame_store(pt_frame *frame, const pt_tensor *outputs);
