/* Running the program as a user does, and reading what it leaves. PTRAIN_PROGRAM is its path. */
#pragma once

#include "tests/support/devices.h"

#include <jansson.h>

/* Shuffling, dropout, a skip connection, clipping, decay, and last batches that are short. It ends within
 * [output]. */
extern const char demanding_config[];

/* Its strings last until the next command. */
typedef struct {
    int status;
    const char *output, *errors;
} outcome;

/* Runs a shell command in which `ptrain` is the program under test, and `mpirun` starts any number of
 * workers. */
outcome shell(const char *format, ...) PT_PRINTF(1);

/* Trains on the device under test into `folder`, and demands success. The arguments may start with
 * VARIABLE=value settings, up to the config, which ends in .ini. */
outcome train(const char *folder, int workers, const char *format, ...) PT_PRINTF(3);
/* The same on one CPU worker: what every layout must match. */
void train_reference(const char *folder, const char *arguments);

/* Exit status 2, one message that holds `piece`, and no sign of training. */
void assert_run_refused(outcome outcome, const char *piece);
int count_occurrences(const char *text, const char *piece);

#define LAYOUT_TOLERANCE                                                                                     \
    4e-6 /* layouts add in other orders, and differ by 1e-6 at most on most tests' models */

/* Every loss and metric, and every weight. */
void assert_runs_match(const char *folder, const char *reference, double tolerance);
void assert_runs_identical(const char *folder, const char *other);

/* `path` leads through summary.json, as in "workers/0/samples". */
double summary_number(const char *folder, const char *path);
pt_phrase summary_json(const char *folder, const char *path);
/* The same in any JSON file. */
double document_number(const char *file, const char *path);
pt_phrase document_json(const char *file, const char *path);
json_t *read_metrics(const char *folder); /* an array of its lines */
double read_weight(const char *folder, const char *name, int64_t index);
