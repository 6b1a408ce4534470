/* The JSON that a run leaves for scripts. Each function returns a new reference, or NULL without memory. */
#pragma once

#include "launch/planning/dry_run.h"
#include "launch/train/trainer.h"

#include <jansson.h>

json_t *pt_document_train_line(const pt_train_metrics *metrics);
json_t *pt_document_test_line(const pt_test_metrics *metrics, pt_loss_kind loss);
json_t *pt_document_test(const pt_test_metrics *metrics, pt_loss_kind loss);

json_t *pt_document_layers(const pt_graph *graph);
json_t *pt_document_summary(const pt_plan *plan, const pt_outcome *outcome);
json_t *pt_document_stop(int64_t steps); /* in its place, for a run that will go on */

/* The summary without its losses. */
json_t *pt_document_work(const pt_plan *plan, const pt_outcome *outcome);
json_t *pt_document_dry_run(const pt_dry_run *run);
json_t *pt_document_meter(const pt_meter *meter, int steps); /* of one of the steps that it has seen */
json_t *pt_document_words(const pt_words *words);
json_t *pt_document_number(double value); /* null unless it is finite: JSON has no NaN */

/* Writes a document and a line end, and drops the reference. */
pt_status pt_document_write(json_t *document, FILE *stream, bool on_one_line);
pt_status pt_document_save(json_t *document, const char *path); /* likewise, and whole or not at all */

/* What is left of the run's time when a worker's computing and communicating are taken away. */
double pt_idle_seconds(const pt_time_breakdown *times, double seconds);
/* For one that was found, in so many seconds of steps. */
pt_phrase pt_straggler_sentence(const pt_straggler *straggler, const pt_worker_report *workers,
                                double seconds);
/* Work over time; where no step was taken, as in a plan, by the time of one. */
double pt_samples_per_second(const pt_plan *plan, const pt_outcome *outcome);
double pt_tokens_per_second(const pt_plan *plan, const pt_outcome *outcome); /* NaN but for text */
/* The model's own arithmetic, as a share of the data sheets' peak; NaN where a device has none. */
double pt_model_flops_utilisation(const pt_plan *plan, const pt_outcome *outcome);
