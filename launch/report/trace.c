#include "launch/report/trace.h"

#include "runtime/io/atomic_file.h"

static int micro_batch_of(const pt_session *session, const pt_stint *stint) {
    bool has_one = session->layout.micro_batches > 1 && stint->activity == PT_COMPUTING &&
                   stint->phase.kind != PT_PHASE_UPDATE;
    return has_one ? stint->phase.micro_batch + 1 : 0;
}

static void write_event(FILE *stream, json_t *event) {
    fputs(",\n", stream);
    json_dumpf(event, stream, JSON_COMPACT | JSON_REAL_PRECISION(14));
    json_decref(event);
}

static pt_status word_events(const pt_session *session, const pt_recording *recording, char **text) {
    size_t size;
    FILE *stream = open_memstream(text, &size);
    if (!stream)
        return PT_FAIL("out of host memory");
    int rank = session->world->rank;
    const pt_worker_report *worker = &session->workers[rank];
    write_event(stream,
                json_pack("{s:s, s:s, s:i, s:{s:o}}", "name", "process_name", "ph", "M", "pid", rank, "args",
                          "name", json_sprintf("worker %d, %s on %s", rank, worker->device, worker->host)));
    for (const pt_stint *stint = recording->stints; stint < recording->stints + recording->count; stint++) {
        json_t *facts =
            json_pack("{s:I}", stint->is_training ? "step" : "test_batch", (json_int_t)stint->step + 1);
        if (micro_batch_of(session, stint) > 0)
            json_object_set_new(facts, "micro_batch", json_integer(micro_batch_of(session, stint)));
        /* A nanosecond short, so that rounding never makes one overlap the next. */
        double microseconds = 1e6 * stint->seconds - 1e-3;
        write_event(stream, json_pack("{s:s, s:s, s:s, s:i, s:i, s:f, s:f, s:o}", "name",
                                      pt_stint_name(stint), "cat", stint->is_training ? "train" : "test",
                                      "ph", "X", "pid", rank, "tid", rank, "ts", 1e6 * stint->start, "dur",
                                      microseconds > 0 ? microseconds : 0, "args", facts));
    }
    return fclose(stream) == 0 ? PT_OK : PT_FAIL("out of host memory");
}

static void append_events(void *stream, int rank, const char *text) {
    fputs(rank == 0 ? "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[" : "", stream);
    fputs(text + (rank == 0), stream); /* without the first comma */
}

static pt_status save(const pt_session *session, const pt_recording *recording, const char *path,
                      pt_draft *draft, char **text) {
    pt_world *world = session->world;
    PT_TRY(pt_world_agree(world, word_events(session, recording, text)));
    PT_TRY(pt_world_agree(world, world->rank == 0 ? pt_draft_open(draft, path) : PT_OK));
    PT_TRY(pt_world_hand_in(world, *text, append_events, draft->stream));
    if (world->rank == 0)
        fputs("\n]}\n", draft->stream);
    return pt_world_agree(world, world->rank == 0 ? pt_draft_commit(draft) : PT_OK);
}

pt_status pt_trace_save(const pt_session *session, const pt_recording *recording, const char *path) {
    pt_draft draft = {0};
    char *text = NULL;
    pt_status status = save(session, recording, path, &draft, &text);
    pt_draft_close(&draft);
    free(text);
    return status;
}

static void append_stints(void *timeline, int rank, const char *text) {
    json_array_append_new(timeline, json_loads(text, 0, NULL));
}

pt_status pt_trace_timeline(const pt_session *session, const pt_recording *recording, int64_t step,
                            json_t **timeline) {
    json_t *own = json_array();
    for (const pt_stint *stint = recording->stints; stint < recording->stints + recording->count; stint++)
        if (stint->is_training && stint->step == step)
            json_array_append_new(own,
                                  json_pack("[s, i, f, f]", pt_stint_name(stint),
                                            micro_batch_of(session, stint), stint->start, stint->seconds));
    char *text = json_dumps(own, JSON_COMPACT);
    json_decref(own);
    json_decref(*timeline);
    *timeline = json_array();
    pt_status status = pt_world_hand_in(session->world, text ? text : "[]", append_stints, *timeline);
    free(text);
    return status;
}
