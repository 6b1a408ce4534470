/* A run's folder, which only worker 0 touches. */
#pragma once

#include "launch/documents.h"
#include "launch/memory_log.h"

typedef struct {
    char *path;
    char *weights_path, *metrics_path, *file_path;
    FILE *metrics;
} pt_run_folder;

/* Creates `output.dir`, or else a new folder under runs/, and writes config.ini. A folder that holds a run
 * is refused unless `overwrite` is set. */
pt_status pt_run_folder_open(pt_run_folder *folder, const pt_config *config, bool overwrite);
void pt_run_folder_close(pt_run_folder *folder);

/* These drop the document's reference. */
pt_status pt_run_folder_log(pt_run_folder *folder, json_t *line);
/* A GPT-2 gets a config.json too, which makes the folder a Hugging Face model. */
pt_status pt_run_folder_write_summary(pt_run_folder *folder, const pt_config *config, json_t *summary);

/* Every worker calls it. */
pt_status pt_run_folder_write_memory(pt_run_folder *folder, pt_memory_log *log);
