#include "launch/run/memory_log.h"

#include "launch/report/json_output.h"
#include "runtime/memory/memory_report.h"

static pt_phrase name_step(const pt_step_buffers *buffers) {
    return pt_phrase_of("%s %s", buffers->training ? "step" : "test batch",
                        pt_text_number(buffers->batch.step + 1).text);
}

/* The second step is compared with the first in any case, and later ones only where they differ. */
static pt_status end_step(pt_memory_log *log, const pt_step_buffers *buffers) {
    int64_t done = ++*(buffers->training ? &log->training_steps : &log->inference_steps);
    if (done != 2 && !pt_tracker_has_news(&log->batches))
        return PT_OK;
    return pt_tracker_mark(&log->batches,
                           pt_phrase_of("%s, against the batch before", name_step(buffers).text).text);
}

/* Every step goes through the same phases, so the first of each kind stands for all. */
static pt_status end_phase(void *context, const pt_step_buffers *buffers, pt_phase phase) {
    pt_memory_log *log = context;
    if (phase.kind == PT_PHASE_NONE)
        return end_step(log, buffers);
    if ((buffers->training ? log->training_steps : log->inference_steps) > 0)
        return PT_OK;
    pt_phrase place = pt_phrase_of("%s, %s", name_step(buffers).text, pt_phase_names[phase.kind]);
    if (log->session->plan.layout.micro_batches > 1 && phase.kind != PT_PHASE_UPDATE)
        pt_phrase_append(&place, " of micro-batch %d", phase.micro_batch + 1);
    return pt_tracker_mark(&log->phases, place.text);
}

pt_status pt_memory_log_open(pt_memory_log *log, pt_session *session) {
    *log = (pt_memory_log){.session = session};
    if (!session->job.config->output.memory_log)
        return PT_OK;
    log->phases = log->batches =
        (pt_tracker){&session->cluster.device, open_memstream(&log->text, &log->size)};
    PT_TRY_ALLOCATION(log->phases.log);
    session->executor.watcher = (pt_phase_watcher){end_phase, log};
    PT_TRY(pt_tracker_mark(&log->phases, "the start"));
    return pt_tracker_mark(&log->batches, NULL);
}

void pt_memory_log_close(pt_memory_log *log) {
    if (log->phases.log) {
        log->session->executor.watcher = (pt_phase_watcher){0};
        fclose(log->phases.log);
    }
    pt_tracker_destroy(&log->phases);
    pt_tracker_destroy(&log->batches);
    free(log->text);
    *log = (pt_memory_log){0};
}

static pt_status take_report(pt_session *session, pt_memory_report *report) {
    PT_TRY(pt_memory_report_take(report, &session->cluster.device, PT_AT_PEAK));
    report->data_bytes = report->has_host_memory ? pt_dataset_resident_bytes(&session->job.dataset) : 0;
    return PT_OK;
}

static pt_status word_report(pt_session *session, bool as_json, char **text) {
    pt_memory_report report;
    pt_status status = take_report(session, &report);
    FILE *stream = open_memstream(text, &(size_t){0});
    if (stream && status == PT_OK && as_json) {
        json_t *document = pt_memory_report_document(&report);
        json_dumpf(document, stream, JSON_COMPACT);
        json_decref(document);
    } else if (stream && status == PT_OK) {
        pt_memory_report_write(&report, stream);
    }
    pt_memory_report_destroy(&report);
    return stream && fclose(stream) == 0 ? status : PT_FAIL("out of host memory");
}

static pt_status hand_in_report(pt_session *session, bool as_json,
                                void (*take)(void *context, int rank, const char *text), void *context) {
    char *text = NULL;
    pt_status status = pt_world_agree(session->world, word_report(session, as_json, &text));
    if (status == PT_OK)
        status = pt_world_gather_text(session->world, text, take, context);
    free(text);
    return status;
}

typedef struct {
    const pt_session *session;
    const char *topic;
    FILE *stream;
    json_t *workers;
} collection;

static void write_part(void *context, int rank, const char *text) {
    const collection *all = context;
    const pt_worker_report *worker = &all->session->cluster.workers[rank];
    fprintf(all->stream, "== worker %d, %s on %s: %s ==\n%s\n", rank, worker->device, worker->host,
            all->topic, text);
}

pt_status pt_memory_log_write(pt_memory_log *log, FILE *stream) {
    pt_session *session = log->session;
    PT_TRY(hand_in_report(session, false, write_part, &(collection){session, "memory at its peak", stream}));
    if (!log->phases.log)
        return PT_OK;
    if (!log->has_ended)
        PT_TRY(pt_tracker_mark(&log->batches, "the end, against the last batch"));
    log->has_ended = true;
    fflush(log->phases.log);
    return pt_world_gather_text(session->world, log->text, write_part,
                                &(collection){session, "tensors that came (+) and went (-)", stream});
}

static void add_document(void *context, int rank, const char *text) {
    const collection *all = context;
    const pt_worker_report *worker = &all->session->cluster.workers[rank];
    json_t *document =
        json_pack("{s:i, s:s, s:s}", "rank", rank, "host", worker->host, "device", worker->device);
    json_object_update_new(document, json_loads(text, 0, NULL));
    json_array_append_new(all->workers, document);
}

static pt_status save(pt_memory_log *log, const char *folder, pt_atomic_file *atomic, json_t *workers) {
    pt_world *world = log->session->world;
    bool is_first = world->rank == 0;
    PT_TRY(pt_world_agree(world, is_first ? pt_atomic_file_open(atomic, pt_path_in(folder, "memory.txt").text)
                                          : PT_OK));
    PT_TRY(pt_memory_log_write(log, atomic->stream));
    PT_TRY(pt_world_agree(world, is_first ? pt_atomic_file_commit(atomic) : PT_OK));
    PT_TRY(hand_in_report(log->session, true, add_document, &(collection){log->session, .workers = workers}));
    return pt_world_agree(
        world, is_first ? pt_document_save(json_pack("{s:i, s:O}", "format", 1, "workers", workers),
                                           pt_path_in(folder, "memory.json").text)
                        : PT_OK);
}

pt_status pt_memory_log_save(pt_memory_log *log, const char *folder) {
    pt_atomic_file atomic = {0};
    json_t *workers = json_array();
    pt_status status = save(log, folder, &atomic, workers);
    pt_atomic_file_close(&atomic);
    json_decref(workers);
    return status;
}

void pt_memory_log_rescue(pt_memory_log *log, const char *folder) {
    pt_world *world = log->session->world, alone = pt_world_alone(world);
    log->session->world = &alone;
    pt_memory_log_save(log, folder);
    log->session->world = world;
}
