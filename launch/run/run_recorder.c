#include "launch/run/run_recorder.h"

#include "launch/report/report.h"
#include "launch/report/trace.h"
#include "launch/train/class_metrics.h"
#include "runtime/base/clock.h"

#include <string.h>

#define REPORT_SECONDS 60.0

enum { FIRST_INTERVAL = 3, LONGEST_INTERVAL = 2000 };

json_t *pt_run_recorder_title(const pt_config *config, const char *suffix) {
    const char *path = config->path ? config->path : "", *slash = strrchr(path, '/');
    json_t *title = json_sprintf("%s%s", slash ? slash + 1 : path, suffix);
    return title ? title : json_sprintf("ptrain%s", suffix); /* a name that isn't UTF-8 */
}

static pt_status save_details(const pt_run_recorder *recorder) {
    return pt_run_folder_write(recorder->folder, PT_DETAILS_NAME, json_incref(recorder->details));
}

pt_status pt_run_recorder_amend(pt_run_recorder *recorder) {
    json_object_set_new(recorder->details, "saved_step", json_integer(recorder->saved_step));
    return save_details(recorder);
}

json_t *pt_run_recorder_summary(const pt_run_recorder *recorder, const pt_outcome *outcome) {
    json_t *summary = pt_document_summary(&recorder->session->plan, outcome);
    json_object_set_new(
        summary, "goodput",
        pt_document_number(outcome->kept_seconds / pt_outcome_as_of_now(outcome).wall_seconds));
    json_object_set(summary, "restarts", recorder->restarts);
    json_object_set_new(summary, "parent", pt_parent_document(recorder->parent));
    return summary;
}

static pt_status write_files(pt_run_recorder *recorder, pt_outcome outcome, const char *state,
                             bool with_report) {
    const pt_session *session = recorder->session;
    if (!pt_outcome_is_final(&outcome, &session->job) && !outcome.stop_signal)
        outcome.step_seconds = outcome.seconds / (double)(outcome.steps - outcome.resumed_steps);
    json_decref(recorder->details);
    json_t *details = recorder->details = pt_run_recorder_summary(recorder, &outcome);
    json_object_set_new(details, "name", pt_run_recorder_title(session->job.config, ""));
    json_object_set_new(details, "state", json_string(state));
    json_object_set_new(details, "saved_step", json_integer(recorder->saved_step));
    json_object_set_new(details, "total_steps", json_integer(session->job.total_steps));
    json_object_set_new(details, "layers", pt_document_layers(&session->job.graph));
    pt_class_metrics_describe(session, details);
    json_object_set_new(details, "test_step", json_integer(outcome.test.step));
    json_object_update(details, recorder->timelines);
    PT_TRY(save_details(recorder));
    return with_report ? pt_report_write(recorder->folder->path, recorder->saved_step) : PT_OK;
}

static pt_status update(pt_run_recorder *recorder, const pt_outcome *outcome, const char *state,
                        bool with_report) {
    pt_world *world = recorder->session->world;
    PT_TRY(pt_session_gather_reports(recorder->session));
    PT_TRY(pt_trace_timelines(recorder->session, &recorder->trace, &recorder->timelines));
    return pt_world_agree(world,
                          world->rank == 0 ? write_files(recorder, *outcome, state, with_report) : PT_OK);
}

pt_status pt_run_recorder_open(pt_run_recorder *recorder, pt_session *session, const pt_run_folder *folder,
                               json_t *restarts, const pt_parent *parent, const pt_outcome *outcome) {
    *recorder = (pt_run_recorder){session,
                                  folder,
                                  session->job.is_branch ? 0 : outcome->steps,
                                  restarts,
                                  parent,
                                  .next_update = outcome->steps + FIRST_INTERVAL,
                                  .last_report = pt_clock_wall()};
    PT_TRY(pt_trace_buffer_open(&recorder->trace, session->world, session->job.config->output.trace));
    session->executor.trace = &recorder->trace;
    return update(recorder, outcome, "Under way", false);
}

pt_status pt_run_recorder_follow(pt_run_recorder *recorder, const pt_outcome *outcome) {
    if (outcome->steps != recorder->next_update)
        return PT_OK;
    recorder->next_update += pt_min(3 * (outcome->steps - outcome->resumed_steps), LONGEST_INTERVAL);
    PT_TRY(update(recorder, outcome, "Under way", false));
    pt_executor_restart_clock(&recorder->session->executor); /* as after a checkpoint */
    return PT_OK;
}

pt_status pt_run_recorder_pause(pt_run_recorder *recorder, const pt_outcome *outcome, bool *wants_report) {
    *wants_report = pt_clock_wall() - recorder->last_report > REPORT_SECONDS;
    PT_TRY(pt_world_broadcast(recorder->session->world, wants_report, sizeof *wants_report, 0));
    if (!*wants_report)
        return PT_OK;
    recorder->last_report = pt_clock_wall();
    return update(recorder, outcome, "Under way", false);
}

pt_status pt_run_recorder_end(pt_run_recorder *recorder, const pt_outcome *outcome,
                              const pt_listener *listener) {
    pt_session *session = recorder->session;
    const pt_trace_buffer *trace = &recorder->trace;
    if (session->job.config->output.trace)
        PT_TRY(pt_trace_save(
            session, trace,
            pt_path_in(session->world->rank == 0 ? recorder->folder->path : "", "trace.json").text));
    if (session->world->rank == 0 && pt_trace_buffer_is_full(trace))
        pt_notify(listener, "trace.json holds only the first %s spans of each worker",
                  pt_text_number(trace->all.count).text);
    return update(recorder, outcome, outcome->stop_signal ? "Stopped" : "Finished", true);
}

void pt_run_recorder_fail(pt_run_recorder *recorder, const pt_outcome *outcome, const char *error) {
    if (!recorder->details)
        return;
    json_object_set_new(recorder->details, "state", json_string("Failed"));
    json_object_set_new(recorder->details, "steps", json_integer(outcome->steps));
    json_object_set_new(recorder->details, "saved_step", json_integer(recorder->saved_step));
    json_object_set_new(recorder->details, "error", json_string(error));
    if (save_details(recorder) == PT_OK)
        pt_report_write(recorder->folder->path, recorder->saved_step);
}

void pt_run_recorder_close(pt_run_recorder *recorder) {
    if (recorder->session)
        recorder->session->executor.trace = NULL;
    pt_trace_buffer_close(&recorder->trace);
    json_decref(recorder->timelines);
    json_decref(recorder->details);
    *recorder = (pt_run_recorder){0};
}
