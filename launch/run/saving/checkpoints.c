#include "launch/run/saving/checkpoints.h"

#include "runtime/base/fault.h"
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define KEEP_NAME "keep"
#define PARTIAL ".partial"

/* A folder whose name is step-N and a suffix. */
typedef struct {
    int64_t step;
    char suffix[32];
} entry;

typedef struct {
    entry *items; /* the newest first, and a checkpoint before all else of its step */
    int count;
} entries;

static pt_path path_of(const char *run, int64_t step, const char *suffix) {
    return pt_path_in(run, pt_phrase_of(PT_CHECKPOINTS_NAME "/step-%" PRId64 "%s", step, suffix).text);
}

static bool is_snapshot(const entry *entry) {
    return strcmp(entry->suffix, PT_SNAPSHOT_SUFFIX) == 0;
}

static bool is_committed(const entry *entry) {
    return !entry->suffix[0] || is_snapshot(entry);
}

static pt_status add_entry(entries *entries, const char *run, const char *name) {
    if (strncmp(name, "step-", strlen("step-")) != 0 || !strchr("123456789", name[strlen("step-")]))
        return PT_OK;
    char *suffix;
    entry entry = {strtoll(name + strlen("step-"), &suffix, 10)};
    snprintf(entry.suffix, sizeof entry.suffix, "%s", suffix);
    pt_path_kind kind;
    PT_TRY(pt_path_look(path_of(run, entry.step, entry.suffix).text, &kind));
    if (kind != PT_FOLDER)
        return PT_OK;
    PT_GROW(entries->items, entries->count);
    int place = entries->count++;
    for (; place > 0 && entries->items[place - 1].step < entry.step + !entry.suffix[0]; place--)
        entries->items[place] = entries->items[place - 1];
    entries->items[place] = entry;
    return PT_OK;
}

/* Calls `visit` on each, the newest first, until one fails. */
static pt_status for_each_entry(const char *run,
                                pt_status (*visit)(const char *run, const entry *entry, void *context),
                                void *context) {
    pt_words names = {0};
    entries entries = {0};
    pt_status status = pt_folder_list(pt_path_in(run, PT_CHECKPOINTS_NAME).text, &names);
    for (int i = 0; i < names.count && status == PT_OK; i++)
        status = add_entry(&entries, run, names.items[i]);
    for (int i = 0; i < entries.count && status == PT_OK; i++)
        status = visit(run, &entries.items[i], context);
    pt_words_destroy(&names);
    free(entries.items);
    return status;
}

static bool is_ours(const char *name) {
    const char *ours[] = {PT_MANIFEST_NAME, PT_BEST_NAME, KEEP_NAME, pt_state_file_names[PT_WEIGHTS_FILE],
                          pt_state_file_names[PT_OPTIMIZER_FILE]};
    for (size_t i = 0; i < sizeof ours / sizeof(char *); i++)
        if (strcmp(name, ours[i]) == 0 || pt_atomic_file_is_leftover(name, ours[i]))
            return true;
    return strncmp(name, PT_RECEIPT_PREFIX, strlen(PT_RECEIPT_PREFIX)) == 0;
}

/* The folder stays if anything else is in it. Of a link, only the link goes. */
static pt_status remove_files(const char *folder) {
    if (unlink(folder) == 0)
        return PT_OK;
    pt_words names = {0};
    pt_status status = pt_folder_list(folder, &names);
    for (int i = 0; i < names.count && status == PT_OK; i++)
        if (is_ours(names.items[i]) && unlink(pt_path_in(folder, names.items[i]).text) != 0 &&
            errno != ENOENT)
            status = PT_FAIL("can't remove %s from %s: %s", names.items[i], folder, strerror(errno));
    pt_words_destroy(&names);
    rmdir(folder);
    return status;
}

/* Gives a checkpoint another suffix, with a number if that name is taken. */
static pt_status set_aside(const char *run, const entry *entry, const char *suffix, pt_path *path) {
    *path = path_of(run, entry->step, suffix);
    for (int number = 2; pt_file_exists(path->text); number++)
        *path = path_of(run, entry->step, pt_phrase_of("%s-%d", suffix, number).text);
    pt_path old = path_of(run, entry->step, entry->suffix);
    return pt_rename(old.text, path->text) == 0 ? PT_OK
                                                : PT_FAIL("can't rename %s: %s", old.text, strerror(errno));
}

static pt_status note_step(const char *run, const entry *entry, void *newest) {
    if (is_committed(entry))
        *(int64_t *)newest = pt_max(*(int64_t *)newest, entry->step);
    return PT_OK;
}

pt_status pt_checkpoints_newest(const char *run, int64_t *step) {
    *step = 0;
    return for_each_entry(run, note_step, step);
}

typedef struct {
    pt_manifest *manifest;
    pt_path *found;
    const pt_listener *listener;
    int damaged;
} search;

static pt_status try_entry(const char *run, const entry *entry, void *context) {
    search *search = context;
    search->damaged += strncmp(entry->suffix, ".damaged", strlen(".damaged")) == 0;
    if (!is_committed(entry) || search->manifest->outcome.steps > 0)
        return PT_OK;
    pt_path path = *search->found = path_of(run, entry->step, entry->suffix);
    pt_status status = pt_manifest_read(search->manifest, path.text);
    if (status == PT_OK && search->manifest->outcome.steps != entry->step) {
        status = PT_FAIL("it holds step %" PRId64, search->manifest->outcome.steps);
        json_decref(search->manifest->identity);
        *search->manifest = (pt_manifest){0};
    }
    if (status == PT_REFUSED)
        pt_error_prefix("can't read the checkpoint %s", path.text);
    if (status != PT_FAILED)
        return status;
    pt_notify(search->listener, "the checkpoint %s is damaged: %s", path.text, pt_error_message());
    search->damaged++;
    return PT_OK;
}

pt_status pt_checkpoints_find(const char *run, pt_manifest *manifest, pt_path *found,
                              const pt_listener *listener) {
    *manifest = (pt_manifest){0};
    search search = {manifest, found, listener};
    PT_TRY(for_each_entry(run, try_entry, &search));
    if (search.damaged == 0 || manifest->outcome.steps > 0)
        return PT_OK;
    return PT_REFUSE("%s has no whole checkpoint, only %s; restore one, or begin again with --overwrite in "
                     "place of --resume",
                     run, search.damaged == 1 ? "a damaged one" : "damaged ones");
}

static pt_status add_bytes(const char *run, const entry *entry, void *bytes) {
    struct stat facts;
    for (int file = 0; file < PT_STATE_FILES && is_committed(entry); file++)
        if (lstat(pt_path_in(path_of(run, entry->step, entry->suffix).text, pt_state_file_names[file]).text,
                  &facts) == 0)
            *(int64_t *)bytes += facts.st_size;
    return PT_OK;
}

int64_t pt_checkpoints_bytes(const char *run) {
    int64_t bytes = 0;
    for_each_entry(run, add_bytes, &bytes);
    return bytes;
}

static pt_status tidy_entry(const char *run, const entry *entry, void *context) {
    if (strncmp(entry->suffix, PARTIAL, strlen(PARTIAL)) == 0 ||
        strncmp(entry->suffix, ".removed", strlen(".removed")) == 0)
        return remove_files(path_of(run, entry->step, entry->suffix).text);
    return is_committed(entry) && entry->step > *(int64_t *)context
               ? set_aside(run, entry, ".damaged", &(pt_path){""})
               : PT_OK;
}

pt_status pt_checkpoints_tidy(const char *run, int64_t step) {
    return for_each_entry(run, tidy_entry, &step);
}

pt_status pt_checkpoint_spare(const char *checkpoint) {
    pt_atomic_file atomic = {0};
    pt_status status = pt_atomic_file_open(&atomic, pt_path_in(checkpoint, KEEP_NAME).text);
    if (status == PT_OK)
        status = pt_atomic_file_commit(&atomic);
    pt_atomic_file_close(&atomic);
    return status;
}

static pt_status spare_entry(const char *run, const entry *entry, void *context) {
    return entry->suffix[0] ? PT_OK : pt_checkpoint_spare(path_of(run, entry->step, "").text);
}

pt_status pt_checkpoints_spare(const char *run) {
    return for_each_entry(run, spare_entry, NULL);
}

int64_t pt_checkpoints_promote(const char *run) {
    int64_t step = 0;
    if (pt_checkpoints_newest(run, &step) == PT_OK && !pt_file_exists(path_of(run, step, "").text))
        pt_rename(path_of(run, step, PT_SNAPSHOT_SUFFIX).text, path_of(run, step, "").text);
    return step;
}

typedef struct {
    int64_t kept;
    bool keeps_snapshot; /* if that is the newest of all */
    bool spares;
} pruning;

static pt_status prune_entry(const char *run, const entry *entry, void *context) {
    pruning *pruning = context;
    pt_path path = path_of(run, entry->step, entry->suffix);
    if (!is_committed(entry))
        return PT_OK;
    bool stays = is_snapshot(entry) ? pruning->keeps_snapshot : pruning->kept-- > 0;
    pruning->keeps_snapshot = false;
    if (stays || (pruning->spares && pt_file_exists(pt_path_in(path.text, KEEP_NAME).text)))
        return PT_OK;
    pt_path_kind manifest;
    PT_TRY(pt_path_look(pt_path_in(path.text, PT_MANIFEST_NAME).text, &manifest));
    if (manifest == PT_ABSENT) /* so it may not be ours */
        return set_aside(run, entry, ".damaged", &path);
    PT_TRY(set_aside(run, entry, ".removed", &path));
    return remove_files(path.text);
}

pt_status pt_checkpoints_prune(const char *run, int64_t kept) {
    return for_each_entry(run, prune_entry, &(pruning){kept, kept > 0, true});
}

pt_status pt_checkpoints_clear(const char *run) {
    return for_each_entry(run, prune_entry, &(pruning){0});
}

static pt_status compare_digest(const char *path, pt_digest wanted, bool *is_equal) {
    pt_digest found;
    pt_status status = pt_digest_of_file(path, &found);
    *is_equal = status == PT_OK && found.bytes == wanted.bytes && found.checksum == wanted.checksum;
    return status == PT_REFUSED ? PT_REFUSE("can't read %s: %s", path, pt_error_message()) : PT_OK;
}

pt_status pt_checkpoint_restore_best(const char *run, const char *checkpoint, pt_outcome *outcome,
                                     const pt_listener *listener) {
    pt_path own = pt_path_in(run, PT_BEST_NAME), kept = pt_path_in(checkpoint, PT_BEST_NAME);
    bool is_whole = outcome->best.step == 0;
    if (!is_whole)
        PT_TRY(compare_digest(own.text, outcome->best_digest, &is_whole));
    if (is_whole)
        return PT_OK;
    PT_TRY(compare_digest(kept.text, outcome->best_digest, &is_whole));
    if (is_whole)
        return pt_file_copy(kept.text, own.text);
    pt_notify(listener,
              "the best weights, of step %s, are lost or damaged, so the next evaluation counts as the best",
              pt_text_number(outcome->best.step).text);
    outcome->best.step = outcome->evaluations_since_best = 0;
    return PT_OK;
}

/* Whoever may not read the run's weights, or those of its last checkpoint, may not read this one's. */
static pt_status create_folder(const char *run, const char *partial) {
    int64_t newest;
    PT_TRY(pt_checkpoints_newest(run, &newest));
    PT_TRY(pt_folder_create(partial));
    pt_path last = pt_checkpoint_path(run, newest);
    const pt_path others[] = {pt_path_in(run, pt_state_file_names[PT_WEIGHTS_FILE]), last,
                              pt_path_in(last.text, pt_state_file_names[PT_WEIGHTS_FILE]),
                              pt_path_in(run, "config.ini")};
    struct stat own, other;
    mode_t closed = 0;
    for (int i = 0; i < PT_LENGTH(others); i++)
        if (stat(others[i].text, &other) == 0)
            closed |= (other.st_mode & S_IRGRP ? 0 : S_IRWXG) | (other.st_mode & S_IROTH ? 0 : S_IRWXO);
    if (closed && stat(partial, &own) == 0)
        chmod(partial, own.st_mode & 07777 & ~closed); /* some file systems have no modes */
    return PT_OK;
}

pt_path pt_checkpoint_partial_path(const char *run, int64_t step, pt_checkpoint_kind kind, uint32_t start) {
    return path_of(run, step, pt_phrase_of(PARTIAL "-%08" PRIx32, start + kind).text);
}

/* The run's best may be replaced by steps that a kill then undoes. A link costs no room until then. */
pt_status pt_checkpoint_begin(const char *run, const char *partial, const char *best) {
    pt_path kept = pt_path_in(partial, PT_BEST_NAME);
    PT_TRY(create_folder(run, partial) == PT_OK ? PT_OK : PT_FAILED);
    return !best || !pt_file_exists(best) ||
                   linkat(AT_FDCWD, best, AT_FDCWD, kept.text, AT_SYMLINK_FOLLOW) == 0
               ? PT_OK
               : pt_file_copy(best, kept.text);
}

/* One whose evaluation was cut short is saved again after it. As a snapshot it stays whole until then. */
static pt_status demote(const char *run, int64_t step, const char *successor) {
    pt_path path = path_of(run, step, ""), snapshot = path_of(run, step, PT_SNAPSHOT_SUFFIX),
            mark = pt_path_in(path.text, KEEP_NAME);
    if (!pt_file_exists(path.text) || pt_file_exists(snapshot.text))
        return PT_OK;
    if (pt_file_exists(mark.text)) {
        PT_TRY(pt_checkpoint_spare(successor));
        unlink(mark.text);
    }
    pt_rename(path.text, snapshot.text);
    return PT_OK;
}

/* Workers that a signal has reached save in two ways at once, and either may be first. */
pt_status pt_checkpoint_commit(const char *run, const char *partial, pt_checkpoint_kind kind,
                               const pt_manifest *manifest, int64_t kept) {
    PT_TRY(pt_manifest_write(manifest, partial));
    pt_path path = path_of(run, manifest->outcome.steps, kind == PT_SNAPSHOT ? PT_SNAPSHOT_SUFFIX : "");
    if (kind == PT_CHECKPOINT && !manifest->outcome.stop_signal)
        PT_TRY(demote(run, manifest->outcome.steps, partial));
    if (pt_rename(partial, path.text) != 0) {
        if (errno != EEXIST && errno != ENOTEMPTY)
            return PT_FAIL("can't write %s: %s", path.text, strerror(errno));
        pt_checkpoint_discard(partial);
    }
    PT_TRY(pt_folder_sync(pt_path_in(run, PT_CHECKPOINTS_NAME).text));
    PT_TRY(pt_folder_sync(run));
    return kind == PT_RESCUED ? PT_OK
                              : pt_checkpoints_prune(run, kind == PT_SNAPSHOT ? INT64_MAX : pt_max(kept, 1));
}

void pt_checkpoint_discard(const char *partial) {
    pt_fault cause = {0};
    pt_fault_note(&cause, PT_FAILED);
    remove_files(partial);
    pt_fault_raise(&cause);
}
