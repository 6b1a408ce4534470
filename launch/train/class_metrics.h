/* An evaluation class by class, or label by label in the labels' own units. The host works it out from the
 * model's outputs, where those are few. */
#pragma once

#include "launch/train/session.h"

/* Every worker calls these three, where the graph shows its outputs. */
pt_status pt_class_metrics_begin(pt_session *session);
pt_status pt_class_metrics_add(pt_session *session, const pt_step_result *result);
pt_status pt_class_metrics_end(pt_session *session);

void pt_class_metrics_errors(const pt_session *session, double *rmse, double *mae); /* over all labels */
double pt_class_metrics_mean_iou(const pt_session *session); /* over the classes that occur */
/* Adds "classes" and "confusion", or "labels", if there are class metrics. */
void pt_class_metrics_describe(const pt_session *session, json_t *document);
