#include "launch/run_folder.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* runs/CONFIG-DATE-TIME, and a number after it if another run began in the same second. */
static pt_status create_new(pt_run_folder *folder, const char *config_path) {
    const char *slash = strrchr(config_path, '/'), *name = slash ? slash + 1 : config_path,
               *dot = strrchr(name, '.');
    char stamp[32];
    strftime(stamp, sizeof stamp, "%Y%m%d-%H%M%S", localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    PT_TRY(pt_folder_create("runs"));
    for (int number = 1;; number++) {
        PT_TRY(pt_text_set(&folder->path, "runs/%.*s-%s%s", (int)(dot ? dot - name : (ptrdiff_t)strlen(name)),
                           name, stamp, number > 1 ? pt_phrase_of("-%d", number).text : ""));
        if (mkdir(folder->path, 0777) == 0)
            return PT_OK;
        if (errno != EEXIST)
            return PT_REFUSE("can't create the folder %s: %s; choose another with output.dir", folder->path,
                             strerror(errno));
    }
}

static pt_status point_at(pt_run_folder *folder, const char *name) {
    return pt_text_set(&folder->file_path, "%s/%s", folder->path, name);
}

static pt_status open_draft(pt_run_folder *folder, const char *name, pt_draft *draft) {
    PT_TRY(point_at(folder, name));
    return pt_draft_open(draft, folder->file_path);
}

/* Whether this run starts from the file at hand, or from the folder that it is in. */
static bool is_input(const pt_run_folder *folder, const pt_config *config, const char *name) {
    const char *init = config->train.init;
    return pt_is_same_file(folder->file_path, config->path) ||
           (init && pt_is_same_file(folder->file_path, init)) ||
           (init && pt_is_same_file(folder->path, init) && strcmp(name, "model.safetensors") == 0);
}

static bool is_gpt2(const pt_config *config) {
    return config->model.preset.is_set && config->model.preset.kind == PT_GPT2;
}

static pt_status clear_old_run(pt_run_folder *folder, const pt_config *config, bool overwrite) {
    static const char *const names[] = {"metrics.jsonl", "summary.json", "model.safetensors", "config.ini",
                                        "memory.txt",    "memory.json",  "config.json"};
    for (size_t i = 0; i < sizeof names / sizeof(char *) - !is_gpt2(config); i++) {
        PT_TRY(point_at(folder, names[i]));
        if (!pt_file_exists(folder->file_path))
            continue;
        if (!overwrite)
            return PT_REFUSE(
                "%s holds a run already (%s); choose another output.dir, or replace the run with --overwrite",
                folder->path, names[i]);
        /* What this run starts from stays until its successor is whole. */
        if (!is_input(folder, config, names[i]) && unlink(folder->file_path) != 0)
            return PT_REFUSE("can't remove %s: %s", folder->file_path, strerror(errno));
    }
    return PT_OK;
}

static pt_status write_config(pt_run_folder *folder, const pt_config *config) {
    pt_config placed = *config;
    placed.output.dir = folder->path;
    pt_draft draft = {0};
    pt_status status = open_draft(folder, "config.ini", &draft);
    if (status == PT_OK) {
        pt_config_write(&placed, draft.stream);
        status = pt_draft_commit(&draft);
    }
    pt_draft_close(&draft);
    return status;
}

pt_status pt_run_folder_open(pt_run_folder *folder, const pt_config *config, bool overwrite) {
    const char *wanted = config->output.dir;
    if (wanted) {
        PT_TRY(wanted[0] == '~' ? pt_path_resolve(NULL, wanted, &folder->path)
                                : pt_text_set(&folder->path, "%s", wanted));
        PT_TRY_AT(pt_folder_create(folder->path), "output.dir");
        PT_TRY(clear_old_run(folder, config, overwrite));
    } else {
        PT_TRY(create_new(folder, config->path));
    }
    PT_TRY(pt_text_set(&folder->weights_path, "%s/model.safetensors", folder->path));
    PT_TRY(pt_text_set(&folder->metrics_path, "%s/metrics.jsonl", folder->path));
    folder->metrics = fopen(folder->metrics_path, "wxe"); /* of two runs that start together, one gets it */
    if (!folder->metrics)
        return PT_REFUSE("can't create %s: %s", folder->metrics_path, strerror(errno));
    return write_config(folder, config);
}

void pt_run_folder_close(pt_run_folder *folder) {
    if (folder->metrics)
        fclose(folder->metrics);
    free(folder->path);
    free(folder->weights_path);
    free(folder->metrics_path);
    free(folder->file_path);
    *folder = (pt_run_folder){0};
}

pt_status pt_run_folder_log(pt_run_folder *folder, json_t *line) {
    PT_TRY(pt_document_write(line, folder->metrics, true));
    return fflush(folder->metrics) == 0
               ? PT_OK
               : PT_FAIL("can't write %s: %s", folder->metrics_path, strerror(errno));
}

static pt_status write_document(pt_run_folder *folder, const char *name, json_t *document) {
    pt_draft draft = {0};
    pt_status status = open_draft(folder, name, &draft);
    if (status == PT_OK)
        status = pt_document_write(json_incref(document), draft.stream, false);
    if (status == PT_OK)
        status = pt_draft_commit(&draft);
    pt_draft_close(&draft);
    json_decref(document);
    return status;
}

pt_status pt_run_folder_write_summary(pt_run_folder *folder, const pt_config *config, json_t *summary) {
    PT_TRY(write_document(folder, "summary.json", summary));
    return is_gpt2(config) ? write_document(folder, "config.json", pt_document_gpt2(&config->model.preset))
                           : PT_OK;
}

static pt_status write_memory(pt_run_folder *folder, pt_memory_log *log, pt_draft *draft, json_t **document) {
    pt_world *world = log->session->world;
    bool is_first = world->rank == 0;
    PT_TRY(pt_world_agree(world, is_first ? open_draft(folder, "memory.txt", draft) : PT_OK));
    PT_TRY(pt_memory_log_write(log, draft->stream));
    PT_TRY(pt_memory_log_document(log, document));
    PT_TRY(pt_world_agree(world, is_first ? pt_draft_commit(draft) : PT_OK));
    return pt_world_agree(world,
                          is_first ? write_document(folder, "memory.json", json_incref(*document)) : PT_OK);
}

pt_status pt_run_folder_write_memory(pt_run_folder *folder, pt_memory_log *log) {
    pt_draft draft = {0};
    json_t *document = NULL;
    pt_status status = write_memory(folder, log, &draft, &document);
    pt_draft_close(&draft);
    json_decref(document);
    return status;
}
