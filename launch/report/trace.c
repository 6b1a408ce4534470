#include "launch/report/trace.h"

#include "runtime/io/atomic_file.h"

static int micro_batch_of(const pt_session *session, const pt_trace_event *event) {
    bool has_one = session->plan.layout.micro_batches > 1 && event->activity == PT_COMPUTING &&
                   event->phase.kind != PT_PHASE_UPDATE;
    return has_one ? event->phase.micro_batch + 1 : 0;
}

static void write_event(FILE *stream, json_t *event) {
    fputs(",\n", stream);
    json_dumpf(event, stream, JSON_COMPACT | JSON_REAL_PRECISION(14));
    json_decref(event);
}

static pt_status word_events(const pt_session *session, const pt_trace_buffer *trace, char **text) {
    size_t size;
    FILE *stream = open_memstream(text, &size);
    PT_TRY_ALLOCATION(stream);
    int rank = session->world->rank;
    const pt_worker_report *worker = &session->cluster.workers[rank];
    write_event(stream,
                json_pack("{s:s, s:s, s:i, s:{s:o}}", "name", "process_name", "ph", "M", "pid", rank, "args",
                          "name", json_sprintf("worker %d, %s on %s", rank, worker->device, worker->host)));
    for (const pt_trace_event *event = trace->all.events; event < trace->all.events + trace->all.count;
         event++) {
        json_t *facts =
            json_pack("{s:I}", event->is_training ? "step" : "test_batch", (json_int_t)event->step + 1);
        if (micro_batch_of(session, event) > 0)
            json_object_set_new(facts, "micro_batch", json_integer(micro_batch_of(session, event)));
        /* A nanosecond short, so that rounding never makes one overlap the next. */
        double microseconds = 1e6 * event->seconds - 1e-3;
        write_event(stream,
                    json_pack("{s:s, s:s, s:s, s:i, s:i, s:f, s:f, s:o}", "name", pt_trace_event_name(event),
                              "cat", event->is_training ? "train" : "test", "ph", "X", "pid", rank, "tid",
                              rank, "ts", 1e6 * event->start, "dur", microseconds > 0 ? microseconds : 0,
                              "args", facts));
    }
    return fclose(stream) == 0 ? PT_OK : PT_FAIL("out of host memory");
}

static void append_events(void *stream, int rank, const char *text) {
    fputs(rank == 0 ? "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[" : "", stream);
    fputs(text + (rank == 0), stream); /* without the first comma */
}

static pt_status save(const pt_session *session, const pt_trace_buffer *trace, const char *path,
                      pt_atomic_file *atomic, char **text) {
    pt_world *world = session->world;
    PT_TRY(pt_world_agree(world, word_events(session, trace, text)));
    PT_TRY(pt_world_agree(world, world->rank == 0 ? pt_atomic_file_open(atomic, path) : PT_OK));
    PT_TRY(pt_world_gather_text(world, *text, append_events, atomic->stream));
    if (world->rank == 0)
        fputs("\n]}\n", atomic->stream);
    return pt_world_agree(world, world->rank == 0 ? pt_atomic_file_commit(atomic) : PT_OK);
}

pt_status pt_trace_save(const pt_session *session, const pt_trace_buffer *trace, const char *path) {
    pt_atomic_file atomic = {0};
    char *text = NULL;
    pt_status status = save(session, trace, path, &atomic, &text);
    pt_atomic_file_close(&atomic);
    free(text);
    return status;
}

static void append_worker(void *timeline, int rank, const char *text) {
    json_array_append_new(timeline, json_loads(text, 0, NULL));
}

static pt_status gather_timeline(const pt_session *session, const pt_trace_events *list, json_t *timeline) {
    json_t *own = json_array();
    for (const pt_trace_event *event = list->events; event < list->events + list->count; event++)
        json_array_append_new(own, json_pack("[s, i, f, f]", pt_trace_event_name(event),
                                             micro_batch_of(session, event), event->start, event->seconds));
    char *text = json_dumps(own, JSON_COMPACT);
    json_decref(own);
    pt_status status = pt_world_gather_text(session->world, text ? text : "[]", append_worker, timeline);
    free(text);
    return status;
}

pt_status pt_trace_timelines(const pt_session *session, const pt_trace_buffer *trace, json_t **timelines) {
    static const char *const names[] = {
        [PT_TYPICAL_STEP] = "timeline", [PT_SLOWEST_STEP] = "slowest_timeline"};
    json_decref(*timelines);
    *timelines = json_object();
    for (pt_kept_step kind = 0; kind < PT_KEPT_STEPS && trace->kept[kind].timeline.count > 0; kind++) {
        json_object_set_new(*timelines, pt_phrase_of("%s_step", names[kind]).text,
                            json_integer(trace->kept[kind].step + 1));
        json_object_set_new(*timelines, pt_phrase_of("%s_seconds", names[kind]).text,
                            json_real(trace->kept[kind].seconds));
        json_object_set_new(*timelines, names[kind], json_array());
        PT_TRY(
            gather_timeline(session, &trace->kept[kind].timeline, json_object_get(*timelines, names[kind])));
    }
    return PT_OK;
}
