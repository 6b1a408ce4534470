#include "launch/run/saving/save.h"

#include "launch/report/run_paths.h"
#include "launch/run/resume_check.h"
#include "runtime/base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

/* A killed run's workers may have been at different steps, so not every rescue gets all its writers. */
#define SECONDS_TO_JOIN_A_RESCUE 3.0
#define SECONDS_WITHOUT_A_WRITE 60.0

static const pt_world *world_of(const pt_save *save) {
    return save->context->session->world;
}

void pt_save_open(pt_save *save, const pt_save_context *context, pt_checkpoint_kind kind,
                  const pt_outcome *outcome) {
    const pt_session *session = context->session;
    *save =
        (pt_save){context, kind,
                  .partial = pt_checkpoint_partial_path(context->run, outcome->steps, kind, context->start),
                  .manifest = {pt_outcome_as_of_now(outcome)}};
    if (session->world->rank > 0)
        return;
    save->manifest.identity = pt_identity_of(&session->job);
    save->manifest.data = session->content.content;
    save->manifest.origin = session->job.origin;
    save->manifest.position = pt_sampler_position(&session->job.train, outcome->steps);
    save->manifest.total_steps = session->job.total_steps;
    save->manifest.parent = *context->parent;
    save->manifest.arithmetic = pt_session_arithmetic(session);
}

void pt_save_close(pt_save *save) {
    json_decref(save->manifest.identity);
    *save = (pt_save){0};
}

static pt_path receipt_of(const pt_save *save, int rank, bool is_done) {
    return pt_path_in(save->partial.text,
                      pt_phrase_of(PT_RECEIPT_PREFIX "%d.%s", rank, is_done ? "done" : "begun").text);
}

static pt_status write_receipt(const pt_save *save, const pt_written_span *spans) {
    pt_path path = receipt_of(save, world_of(save)->rank, false);
    int descriptor = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    int error = descriptor < 0 ? errno
                : spans        ? pt_write_all(descriptor, (const char *)spans, PT_STATE_FILES * sizeof *spans)
                               : 0;
    if (descriptor >= 0 && close(descriptor) != 0 && error == 0)
        error = errno;
    if (error == 0 && spans && pt_rename(path.text, receipt_of(save, world_of(save)->rank, true).text) != 0)
        error = errno;
    return error == 0 ? PT_OK : PT_FAIL("can't write to %s: %s", save->partial.text, strerror(error));
}

static pt_status begin(const pt_save *save, const char *best) {
    return pt_checkpoint_begin(save->context->run, save->partial.text,
                               save->manifest.outcome.best.step > 0 ? best : NULL);
}

pt_status pt_save_create_files(const pt_save *save, const char *best) {
    pt_status status = begin(save, best);
    if (status == PT_OK)
        status = pt_snapshot_create_files(&save->context->snapshot, save->partial.text);
    if (status == PT_OK)
        status = write_receipt(save, NULL);
    if (status != PT_OK)
        pt_checkpoint_discard(save->partial.text);
    return status;
}

/* By a listing, which unlike a look at a name makes NFS ask its server. */
static pt_status count_receipts(const pt_save *save, int *begun, int *done) {
    pt_words names = {0};
    pt_status status = pt_folder_list(save->partial.text, &names);
    *begun = *done = 0;
    for (int i = 0; i < names.count; i++)
        if (strncmp(names.items[i], PT_RECEIPT_PREFIX, strlen(PT_RECEIPT_PREFIX)) == 0)
            ++*(pt_path_has_suffix(names.items[i], ".done") ? done : begun);
    *begun += *done;
    pt_words_destroy(&names);
    return status == PT_OK ? PT_OK : PT_FAILED;
}

static bool has_changed(const pt_save *save, uint64_t *stamp) {
    uint64_t before = *stamp;
    *stamp = 0;
    for (int file = 0; file < PT_STATE_FILES; file++)
        *stamp +=
            pt_path_stamp(pt_path_in(save->partial.text, pt_state_file_names[file]).text, &(int64_t){0});
    return *stamp != before;
}

static pt_status await_receipts(const pt_save *save, int wanted, bool must_be_done) {
    const double longest_pause = 0.05;
    uint64_t stamp = 0;
    for (double waited = 0, last_change = 0; !save->is_cancelled;) {
        int begun, done;
        PT_TRY(count_receipts(save, &begun, &done));
        if ((must_be_done ? done : begun) >= wanted)
            return PT_OK;
        if (save->kind == PT_RESCUED && has_changed(save, &stamp))
            last_change = waited;
        if (save->kind == PT_RESCUED && (begun < wanted ? waited > SECONDS_TO_JOIN_A_RESCUE
                                                        : waited - last_change > SECONDS_WITHOUT_A_WRITE))
            break;
        double pause = fmin(2e-4 + waited / 8, longest_pause);
        usleep((useconds_t)(1e6 * pause));
        waited += pause;
    }
    return PT_FAIL("not all workers have written their parts");
}

static pt_status take_receipt(const pt_save *save, int rank) {
    pt_path path = receipt_of(save, rank, true);
    pt_written_span spans[PT_STATE_FILES];
    pt_file file = {0};
    pt_status status = pt_file_read_start(path.text, sizeof spans, &file);
    bool is_whole = status == PT_OK && file.size == sizeof spans;
    if (is_whole)
        memcpy(spans, file.bytes, sizeof spans);
    pt_file_close(&file);
    if (!is_whole || unlink(path.text) != 0)
        return PT_FAIL("can't read and remove %s", path.text);
    return pt_snapshot_check_written(save->partial.text, spans);
}

static pt_status commit(pt_save *save) {
    const pt_save_context *context = save->context;
    int64_t every = context->session->job.config->output.keep_every;
    PT_TRY(pt_run_folder_sync(context->folder));
    if (every > 0 && save->manifest.outcome.steps % every == 0 && save->kind != PT_SNAPSHOT)
        PT_TRY(pt_checkpoint_spare(save->partial.text));
    return pt_checkpoint_commit(context->run, save->partial.text, save->kind, &save->manifest,
                                context->session->job.config->output.keep_checkpoints);
}

static pt_status gather(pt_save *save) {
    PT_TRY(await_receipts(save, world_of(save)->size, true));
    for (int rank = 0; rank < world_of(save)->size; rank++)
        PT_TRY(take_receipt(save, rank));
    for (int file = 0; file < PT_STATE_FILES; file++) {
        pt_path path = pt_path_in(save->partial.text, pt_state_file_names[file]);
        if (pt_digest_of_cold_file(path.text, &save->manifest.digests[file]) != PT_OK)
            return PT_AT(PT_FAILED, "can't read %s", path.text);
    }
    return commit(save);
}

static pt_status write_own(pt_save *save) {
    pt_written_span spans[PT_STATE_FILES];
    if (world_of(save)->rank > 0 && save->kind == PT_RESCUED) {
        PT_TRY(await_receipts(save, 1, false));
        PT_TRY(write_receipt(save, NULL));
    }
    PT_TRY(pt_snapshot_write(&save->context->snapshot, save->source, save->partial.text, spans));
    return write_receipt(save, spans);
}

pt_status pt_save_write(pt_save *save) {
    pt_status status = write_own(save);
    if (status != PT_OK)
        unlink(receipt_of(save, world_of(save)->rank, false).text); /* so that nobody waits for it */
    return status == PT_OK && world_of(save)->rank == 0 ? gather(save) : status;
}

pt_status pt_save_through_first(pt_save *save) {
    pt_session *session = save->context->session;
    bool is_first = session->world->rank == 0;
    PT_TRY(pt_world_agree(session->world,
                          is_first ? begin(save, pt_path_in(save->context->run, PT_BEST_NAME).text) : PT_OK));
    PT_TRY(pt_state_save(&session->executor, save->partial.text, save->manifest.digests));
    return pt_world_agree(session->world, is_first ? commit(save) : PT_OK);
}
