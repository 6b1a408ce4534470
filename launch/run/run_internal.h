/* What opening a run and training it share. */
#pragma once

#include "launch/run/run.h"
#include "launch/run/saving/checkpoints.h"
#include "parallel/checkpoint/weights_file.h"
#include "runtime/io/formats/weights_source.h"

PT_INLINE bool pt_run_is_first(const pt_run *run) {
    return run->session.world->rank == 0;
}

PT_INLINE const char *pt_run_final_name(const pt_run *run) {
    return run->session.job.graph.has_adapters ? PT_ADAPTER_NAME : PT_WEIGHTS_NAME;
}

/* Worker 0 alone does `work`, and all learn how it went. */
#define PT_ON_FIRST(run, work) pt_world_agree((run)->session.world, pt_run_is_first(run) ? (work) : PT_OK)

PT_INLINE void pt_run_tell(const pt_run *run, pt_run_event event, int64_t step, const char *text) {
    if (run->supervisor.tell)
        run->supervisor.tell(event, step, text);
}
