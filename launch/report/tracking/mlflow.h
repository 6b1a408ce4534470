/* Logs a run to an MLflow tracking server. A thread follows metrics.jsonl, so training never waits for the
 * server, and what a server has missed goes to it when it is back. */
#pragma once

#include "runtime/base/notice.h"

typedef struct pt_mlflow pt_mlflow;

pt_status pt_mlflow_check_url(const char *url);
/* The folder has its config.ini and metrics.jsonl. */
pt_status pt_mlflow_open(pt_mlflow **logger, const char *url, const char *folder);
/* `state` is FINISHED, KILLED or FAILED. The listener hears if the server lacks anything. */
void pt_mlflow_close(pt_mlflow *logger, const char *state, const pt_listener *listener);
