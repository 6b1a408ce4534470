/* What is to be computed: a config with its data and its model, wherever that will run. Once it is read it
 * stays as it is, but for the graph's attention path, which waits for the devices, and the origin, for a
 * checkpoint. */
#pragma once

#include "launch/job/pretrained.h"
#include "parallel/program/program.h"
#include "runtime/data/content.h"
#include "runtime/data/sampler.h"

extern const char *const pt_data_keys[PT_DATA_ARRAYS];

/* It must stay where it is. */
typedef struct {
    const pt_config *config;
    pt_purpose purpose;
    int rank, workers;     /* who reads it, of how many */
    bool is_dry_run;       /* so no sample is read */
    bool is_resumed;       /* from a checkpoint, whose metadata `pretrained` then has */
    bool is_branch;        /* and that is another run's */
    const char *input;     /* of a prediction */
    int64_t window, chunk; /* or in its place: the most tokens that a language model reads to write the next,
                              and at once */

    /* pt_job_read fills in these. */
    pt_pretrained pretrained;
    pt_model_documents documents; /* for the weights, */
    char *metadata;               /* as is this, which lacks the record of the rows */
    pt_data_options data;         /* the config's, as the purpose and the model change them */
    pt_model_options model;       /* likewise */
    pt_words skipped,
        trained_whole; /* train.init_skip, and the same for LoRA, with a classifier's new head */
    pt_dataset dataset;
    uint64_t data_prints[PT_DATA_ARRAYS]; /* the files' fingerprints, in the order of pt_data_keys */
    pt_graph graph;
    pt_sampler train, test;  /* `test` is what evaluation or prediction goes through */
    pt_samples tested;       /* the latter's */
    pt_data_position origin; /* the former's */
    int64_t total_steps;
} pt_job;

/* Has training go on from a position: in each source that it has too, and in the others from their start. */
void pt_job_go_on_from(pt_job *job, const pt_data_position *position);

void pt_job_close(pt_job *job);

/* Some model, for the job's data and loss. */
pt_status pt_job_build_graph(const pt_job *job, const pt_model_options *model, pt_graph *graph);
bool pt_job_writes_text(const pt_job *job); /* it scores a token at each place */
pt_label_form pt_job_label_form(const pt_job *job, const pt_graph *graph);
/* Refuses a batch, in so many micro-batches, from which the model can't learn. */
pt_status pt_job_check_batch(const pt_job *job, int64_t batch_size, int64_t pieces,
                             const pt_listener *listener);
