/* A run's folder, which only worker 0 touches. */
#pragma once

#include "launch/job/job.h"
#include "launch/report/json_output.h"
#include "launch/run/folder_lock.h"
#include "launch/run/model_files.h"

typedef struct {
    char *path;
    int64_t launcher; /* for the lock; its owner may set it */
    pt_folder_lock lock;
    FILE *metrics, *events;
    pt_model_files model;
} pt_run_folder;

/* Creates runs/CONFIG-[KIND]DATE-TIME, and replaces `*path` with its name. */
pt_status pt_run_folder_create_new(const char *config_path, const char *kind, char **path);
/* Replaces `*path` with an `output.dir` as typed, but for a leading ~. */
pt_status pt_run_folder_expand(const char *wanted, char **path);
/* Creates `output.dir`, or else a new folder, and keeps other runs out until it is closed or this process
 * ends. It removes nothing. */
pt_status pt_run_folder_claim(pt_run_folder *folder, const pt_config *config);
/* The same, but without creating it: `path` then stays NULL. */
pt_status pt_run_folder_claim_if_there(pt_run_folder *folder, const pt_config *config);
void pt_run_folder_close(pt_run_folder *folder);

bool pt_run_folder_has(const pt_run_folder *folder, const char *name);
pt_status pt_run_folder_check_empty(const pt_run_folder *folder);
pt_status pt_run_folder_check_parent(const pt_run_folder *folder,
                                     const char *checkpoint); /* that isn't in it */
/* Learns which files go with the job's weights. Refuses to be the folder of its adapters' base. */
pt_status pt_run_folder_take_model(pt_run_folder *folder, const pt_job *job);
/* Refuses a folder without a checkpoint unless all that it holds is the start of a run that never had one. */
pt_status pt_run_folder_check_unsaved(const pt_run_folder *folder, const pt_config *config,
                                      const pt_listener *listener);
/* Removes the files that ptrain writes, and no other. */
pt_status pt_run_folder_clear(const pt_run_folder *folder, const pt_config *config);
/* Refuses unless it can take the largest file and the `needed` bytes, and warns if not the `wanted` ones. */
pt_status pt_run_folder_check_room(const pt_run_folder *folder, int64_t largest_file, int64_t needed,
                                   int64_t wanted, const pt_listener *listener);
/* Writes config.ini, and the files that go with the weights. Opens metrics.jsonl and
 * TensorBoard's events with only what leads up to `outcome`. */
pt_status pt_run_folder_begin(pt_run_folder *folder, const pt_config *config, const char *host,
                              const pt_outcome *outcome);
/* Fails if the folder is no longer ours. Call it before each write. */
pt_status pt_run_folder_check(const pt_run_folder *folder);
pt_status pt_run_folder_sync(const pt_run_folder *folder); /* the metrics, after that check */

/* These drop the document's reference. */
pt_status pt_run_folder_log(pt_run_folder *folder, json_t *line);
pt_status pt_run_folder_write(const pt_run_folder *folder, const char *name, json_t *document);
