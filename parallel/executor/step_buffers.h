/* All that belongs to one step between its queuing and its collection: this worker's share of the batch, and
 * the loss that comes back. With two sets of buffers, the host prepares a step while a GPU runs the one
 * before. */
#pragma once

#include "parallel/executor/step_timer.h"
#include "runtime/data/sampler.h"
#include "runtime/device/mirror.h"

typedef struct {
    pt_loss_totals totals;
    pt_update_state update;
    pt_step_scalars scalars;   /* on their way to a captured step */
    pt_loss_totals by_piece[]; /* and then by slice, in place of the totals */
} pt_step_totals;

/* A training step as a CUDA graph. */
typedef struct {
    pt_captured *captured;
    uint64_t signature; /* the allocator's, at its start; or at that of the last step that ran plainly */
    pt_step_timer_entry *entries; /* the timer's */
    int entry_count;
} pt_step_graph;

typedef struct {
    pt_device *device;
    pt_mirror inputs, labels;             /* on the first and on the last stage */
    pt_mirror outputs;                    /* of a prediction, or of an evaluation that shows them */
    pt_mirror document_starts, positions; /* of packed samples, on every stage */
    pt_mirror lengths;                    /* likewise, of padded ones */
    pt_mirror tally;                      /* one pt_step_totals */
    pt_event *uploaded, *finished;
    pt_step_timer timer;
    pt_step_graph graph;

    pt_batch batch;
    pt_label_totals label_totals;
    double learning_rate;
    bool training;
    bool is_uploaded; /* all of its rows, so loading only finds them */
    int64_t loaded_inputs, loaded_labels, loaded_documents, stored_outputs; /* rows */
    int64_t end_of_inputs;                                                  /* on a GPU, in bytes */
    double loader_seconds; /* that the host waited for inputs; a GPU may have had work meanwhile */
} pt_step_buffers;

pt_status pt_step_buffers_open(pt_step_buffers *buffers, pt_device *device, const pt_dataset *dataset,
                               const pt_graph *graph, const pt_layout *layout, int rank, pt_purpose purpose);
void pt_step_buffers_close(pt_step_buffers *buffers);
void pt_step_buffers_drop_graph(pt_step_buffers *buffers);

/* Sends the batch's next rows to the device, beside the compute that is queued: inputs that a prefetcher has
 * brought, and labels that it reads. The tensors borrow the step's memory; either may be NULL. */
pt_status pt_step_buffers_load(pt_step_buffers *buffers, pt_range rows, pt_tensor *inputs, pt_tensor *labels);
/* Likewise, where the documents in some packed rows start, or where padded ones end. */
pt_status pt_step_buffers_load_documents(pt_step_buffers *buffers, pt_range rows, pt_documents *documents);
/* Queues some outputs for the host, as floats, after those stored before. */
pt_status pt_step_buffers_store(pt_step_buffers *buffers, const pt_tensor *outputs);
