/* What a person is told before a run and after it. */
#pragma once

#include "launch/cli/console.h"

void overview_print_plan(console *console, const pt_plan *plan, const char *folder);
bool overview_has_names(const pt_session *session); /* for its classes, or for several labels */
void overview_print_class_metrics(FILE *stream, const pt_session *session); /* where it has those */
void overview_print_outcome(FILE *stream, const pt_session *session, const pt_outcome *outcome,
                            const char *folder);
pt_phrase overview_describe_model(const pt_graph *graph);
void overview_print_wrapped(const char *text); /* to standard output */
pt_phrase overview_describe_speed(const pt_plan *plan, const pt_outcome *outcome);
pt_phrase overview_describe_flops(double flops); /* "1.5 G" */
