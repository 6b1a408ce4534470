/* ptrain's arguments. Options and overrides may stand anywhere. */
#pragma once

#include "runtime/base/text.h"

#include <stdio.h>

typedef enum {
    COMMAND_TRAIN,
    COMMAND_EVAL,
    COMMAND_PREDICT,
    COMMAND_PLAN,
    COMMAND_GENERATE,
    COMMAND_TOKENIZE,
    COMMAND_EXPORT,
    COMMAND_FETCH,
    COMMAND_BENCH,
    COMMAND_DOCTOR,
    COMMAND_DEVICES,
    COMMAND_REPORT,
    COMMAND_HELP,
    COMMAND_VERSION
} command;

/* A command or an option. The parser, --help, the man page and the bash completion all read these. */
typedef struct {
    const char *name, *arguments;
    const char *meaning; /* NULL for another spelling of one that has it */
                         /* Of an option: */
    unsigned commands;   /* a bit for each that takes it */
    enum {
        OPTION_FLAG,
        OPTION_INTEGER,
        OPTION_WORKERS,
        OPTION_REAL,
        OPTION_TEXT,
        OPTION_TEXTS,
        OPTION_PATH
    } kind;
    size_t offset; /* in command_line */
    pt_bounds bounds;
} usage;

extern const usage command_usages[], option_usages[]; /* up to the first without a name */

/* Strings are borrowed from the arguments. */
typedef struct {
    command command;
    const char *config, *input, *output, *machine, *weights, *prompt, *layouts, *dtype, *shard_size,
        *hostfile, *folder_file;
    pt_words stops, runs;
    char *const *arguments; /* up to a NULL */
    const char **overrides;
    int override_count;
    char *weights_override; /* --weights, as the last override */
    char *config_of_run;    /* where `config` comes from the weights' folder */
    int64_t workers;        /* 0 if -n isn't given */
    int64_t fewest_workers; /* of -n MIN:MAX, or 0 */
    int64_t restarts, tokens, top_k;
    double temperature, top_p;
    bool chat, json, overwrite, resume, memory, layers, shape, program, kernels, scaling, help, version;
} command_line;

pt_status command_line_parse(command_line *line, int count, char **arguments);
pt_status command_line_quote(const command_line *line, char **text); /* for a shell, without passwords */
void command_line_destroy(command_line *line);
void command_line_print_help(FILE *stream);
