#include "launch/run/run_recorder.h"

#include "launch/report/json_output.h"
#include "launch/report/report.h"
#include "launch/report/trace.h"
#include "launch/train/class_metrics.h"
#include "runtime/base/clock.h"

#include <string.h>

#define REPORT_SECONDS 60.0

enum { WARM_STEPS = 2, LONGEST_INTERVAL = 2000 };

json_t *pt_chronicle_title(const pt_config *config, const char *suffix) {
    const char *path = config->path ? config->path : "", *slash = strrchr(path, '/');
    json_t *title = json_sprintf("%s%s", slash ? slash + 1 : path, suffix);
    return title ? title : json_sprintf("ptrain%s", suffix); /* a name that isn't UTF-8 */
}

static pt_status save_details(const pt_chronicle *chronicle) {
    return pt_run_folder_write(chronicle->folder, PT_DETAILS_NAME, json_incref(chronicle->details));
}

static pt_status write_files(pt_chronicle *chronicle, pt_outcome outcome, const char *state,
                             bool with_report) {
    const pt_session *session = chronicle->session;
    if (!pt_outcome_is_final(&outcome, session) && !outcome.stop_signal)
        outcome.step_seconds = outcome.seconds / (double)(outcome.steps - outcome.resumed_steps);
    json_decref(chronicle->details);
    json_t *details = chronicle->details = pt_document_summary(session, &outcome);
    json_object_set_new(details, "name", pt_chronicle_title(session->config, ""));
    json_object_set_new(details, "state", json_string(state));
    json_object_set_new(details, "saved_step", json_integer(chronicle->saved_step));
    json_object_set_new(details, "total_steps", json_integer(session->total_steps));
    json_object_set_new(details, "layers", pt_document_layers(&session->graph));
    pt_breakdown_describe(session, details);
    json_object_set_new(details, "test_step", json_integer(outcome.test.step));
    if (chronicle->timeline) {
        json_object_set_new(details, "timeline_step", json_integer(chronicle->timeline_step + 1));
        json_object_set(details, "timeline", chronicle->timeline);
    }
    PT_TRY(save_details(chronicle));
    if (!with_report)
        return PT_OK;
    chronicle->last_report = pt_clock_wall();
    return pt_report_write(chronicle->folder->path);
}

static pt_status update(pt_chronicle *chronicle, const pt_outcome *outcome, const char *state,
                        bool with_report) {
    pt_world *world = chronicle->session->world;
    PT_TRY(pt_session_gather_reports(chronicle->session));
    return pt_world_agree(world,
                          world->rank == 0 ? write_files(chronicle, *outcome, state, with_report) : PT_OK);
}

/* A whole batch, once the first steps have warmed everything up. */
static int64_t choose_timeline_step(const pt_session *session, int64_t first) {
    int64_t step = pt_min(first + WARM_STEPS, session->total_steps - 1);
    return step -
           (step > first && pt_sampler_batch(&session->train, step).places.count < session->train.batch_size);
}

pt_status pt_chronicle_open(pt_chronicle *chronicle, pt_session *session, const pt_run_folder *folder,
                            const pt_outcome *outcome) {
    int64_t step = choose_timeline_step(session, outcome->steps);
    *chronicle = (pt_chronicle){session,
                                folder,
                                outcome->steps,
                                .timeline_step = step,
                                .next_update = step + 1,
                                .last_report = pt_clock_wall()};
    PT_TRY(
        pt_recording_open(&chronicle->recording, session->world, session->config->output.trace ? -1 : step));
    session->executor.recording = &chronicle->recording;
    return update(chronicle, outcome, "Under way", false);
}

pt_status pt_chronicle_follow(pt_chronicle *chronicle, const pt_outcome *outcome) {
    if (outcome->steps != chronicle->next_update)
        return PT_OK;
    if (outcome->steps == chronicle->timeline_step + 1)
        PT_TRY(pt_trace_timeline(chronicle->session, &chronicle->recording, chronicle->timeline_step,
                                 &chronicle->timeline));
    chronicle->next_update += pt_min(3 * (outcome->steps - outcome->resumed_steps), LONGEST_INTERVAL);
    return update(chronicle, outcome, "Under way", false);
}

pt_status pt_chronicle_pause(pt_chronicle *chronicle, const pt_outcome *outcome) {
    pt_world *world = chronicle->session->world;
    bool is_due = pt_clock_wall() - chronicle->last_report > REPORT_SECONDS;
    PT_TRY(pt_world_broadcast(world, &is_due, sizeof is_due, 0));
    bool is_first = chronicle->saved_step == 0;
    chronicle->saved_step = outcome->steps;
    return is_due || is_first ? update(chronicle, outcome, "Under way", is_due) : PT_OK;
}

pt_status pt_chronicle_end(pt_chronicle *chronicle, const pt_outcome *outcome, const pt_listener *listener) {
    pt_session *session = chronicle->session;
    const pt_recording *recording = &chronicle->recording;
    if (session->config->output.trace)
        PT_TRY(pt_trace_save(
            session, recording,
            pt_path_in(session->world->rank == 0 ? chronicle->folder->path : "", "trace.json").text));
    if (session->world->rank == 0 && pt_recording_is_full(recording))
        pt_notify(listener, "trace.json holds only the first %s spans of each worker",
                  pt_text_number(recording->count).text);
    return update(chronicle, outcome, outcome->stop_signal ? "Stopped" : "Finished", true);
}

void pt_chronicle_fail(pt_chronicle *chronicle, const pt_outcome *outcome, const char *error) {
    if (!chronicle->details)
        return;
    json_object_set_new(chronicle->details, "state", json_string("Failed"));
    json_object_set_new(chronicle->details, "steps", json_integer(outcome->steps));
    json_object_set_new(chronicle->details, "saved_step", json_integer(chronicle->saved_step));
    json_object_set_new(chronicle->details, "error", json_string(error));
    if (save_details(chronicle) == PT_OK)
        pt_report_write(chronicle->folder->path);
}

void pt_chronicle_close(pt_chronicle *chronicle) {
    if (chronicle->session)
        chronicle->session->executor.recording = NULL;
    pt_recording_close(&chronicle->recording);
    json_decref(chronicle->timeline);
    json_decref(chronicle->details);
    *chronicle = (pt_chronicle){0};
}
