#include "launch/run/restart_log.h"

#include "launch/report/run_paths.h"
#include "runtime/base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    int64_t step;
    double date;
} progress;

pt_status pt_restart_log_open(pt_restart_log *log, const char *run, bool goes_on, const pt_restart *restart) {
    json_t *details = goes_on ? json_load_file(pt_path_in(run, PT_DETAILS_NAME).text, 0, NULL) : NULL,
           *earlier = json_object_get(details, "restarts");
    *log = (pt_restart_log){json_is_array(earlier) ? json_incref(earlier) : json_array(), .progress = -1};
    json_decref(details);
    if (!restart)
        return PT_OK;
    log->pending = *restart;
    PT_TRY(pt_text_set(&log->progress_path, "%s/.progress", run));
    log->progress = open(log->progress_path,
                         O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW | (restart->cause ? 0 : O_TRUNC), 0666);
    if (log->progress < 0)
        return PT_FAIL("can't write %s: %s", log->progress_path, strerror(errno));
    progress last;
    if (read(log->progress, &last, sizeof last) == sizeof last) {
        log->reached = last.step;
        log->pending.date = fmax(log->pending.date, last.date);
    }
    return PT_OK;
}

bool pt_restart_log_step(pt_restart_log *log, const pt_outcome *outcome, int workers) {
    progress now = {outcome->steps, pt_clock_date()};
    if (log->progress_path) {
        ssize_t written = pwrite(log->progress, &now, sizeof now, 0); /* only a figure depends on it */
        (void)written;
    }
    if (!log->pending.cause)
        return false;
    json_array_append_new(
        log->restarts,
        json_pack("{s:I, s:I, s:i, s:f, s:o?}", "step", (json_int_t)outcome->resumed_steps, "lost_steps",
                  (json_int_t)pt_max(log->reached - outcome->resumed_steps, 0), "workers", workers, "seconds",
                  fmax(now.date - log->pending.date, 0), "cause", json_string(log->pending.cause)));
    log->pending.cause = NULL;
    return true;
}

void pt_restart_log_end(const pt_restart_log *log) {
    if (log->progress_path)
        unlink(log->progress_path);
}

void pt_restart_log_close(pt_restart_log *log) {
    if (log->progress_path && log->progress >= 0)
        close(log->progress);
    free(log->progress_path);
    json_decref(log->restarts);
    *log = (pt_restart_log){0};
}
