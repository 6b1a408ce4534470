/* The names in a run's folder that both its writer and the report go by. */
#pragma once

#include "runtime/io/file.h"

#define PT_REPORT_NAME "report.html"
#define PT_PROFILE_NAME "machine.json" /* beside a benchmark's */
/* The summary so far, or a benchmark's document, with `name`, `state`, `layers` and each `timeline`. */
#define PT_DETAILS_NAME "details.json"
#define PT_CHECKPOINTS_NAME "checkpoints"
#define PT_SNAPSHOT_SUFFIX ".snapshot"
#define PT_BEST_NAME "best.safetensors"
#define PT_EMA_NAME "ema.safetensors"
#define PT_SAMPLES_NAME "samples.jsonl"
#define PT_MLFLOW_NAME "mlflow.json"
#define PT_MODULE_NAME "module.safetensors"            /* by the Python package */
#define PT_SAMPLED_WEIGHTS_NAME ".sampled.safetensors" /* while one of those is written */

/* The step's checkpoint, or else its snapshot. */
PT_INLINE pt_path pt_checkpoint_path(const char *run, int64_t step) {
    pt_phrase name = pt_phrase_of(PT_CHECKPOINTS_NAME "/step-%lld", (long long)step);
    if (!pt_file_exists(pt_path_in(run, name.text).text))
        pt_phrase_append(&name, PT_SNAPSHOT_SUFFIX);
    return pt_path_in(run, name.text);
}
