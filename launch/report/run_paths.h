/* The names in a run's folder that both its writer and the report go by. */
#pragma once

#include "runtime/io/file.h"

#define PT_REPORT_NAME "report.html"
#define PT_PROFILE_NAME "machine.json" /* beside a benchmark's */
/* The summary so far, or a benchmark's document, with `name`, `state`, `layers` and each `timeline`. */
#define PT_DETAILS_NAME "details.json"
#define PT_CHECKPOINTS_NAME "checkpoints"
#define PT_BEST_NAME "best.safetensors"

PT_INLINE pt_path pt_checkpoint_path(const char *run, int64_t step) {
    return pt_path_in(run, pt_phrase_of(PT_CHECKPOINTS_NAME "/step-%lld", (long long)step).text);
}
