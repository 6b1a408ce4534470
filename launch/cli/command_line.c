#include "launch/cli/command_line.h"

#include "launch/config/install_paths.h"
#include "launch/job/adapter_config.h"
#include "runtime/io/net/download.h"
#include "runtime/io/net/hub.h"

#include <ctype.h>
#include <getopt.h>
#include <stddef.h>
#include <string.h>

/* clang-format off */
const usage command_usages[] = {
    [COMMAND_TRAIN]    = {"train", "CONFIG", "the default, so its name may be left out"},
    [COMMAND_EVAL]     = {"eval", "RUN_DIR", "loss and accuracy on the test data"},
    [COMMAND_PREDICT]  = {"predict", "RUN_DIR --input DATA --output FILE",
                          "write the model's outputs for new data"},
    [COMMAND_PLAN]     = {"plan", "CONFIG -n N", "layers, layout, time and memory, without running"},
    [COMMAND_GENERATE] = {"generate", "RUN_DIR --prompt TEXT", "print what a language model writes next"},
    [COMMAND_TOKENIZE] = {"tokenize", "CONFIG --input FILE", "print the tokens and labels that would train"},
    [COMMAND_EXPORT]   = {"export", "RUN_DIR --output FOLDER", "write a model that stands alone, with adapters merged"},
    [COMMAND_FETCH]    = {"fetch", "CONFIG", "download its data set and weights, for later"},
    [COMMAND_BENCH]    = {"bench", "CONFIG", "compare the layouts' speed and each device's load"},
    [COMMAND_DOCTOR]   = {"doctor", "[device.key=value]", "test kernels, transfers and training here"},
    [COMMAND_DEVICES]  = {"devices", "", "list the GPUs and the CPU"},
    [COMMAND_REPORT]   = {"report", "RUN_DIR...", "write report.html again, or one page that compares several runs"},
    [COMMAND_HELP]     = {"help", ""},
    [COMMAND_VERSION]  = {"version", ""},
    {NULL},
};

#define FOR(name) (1U << COMMAND_##name)
#define USING_WEIGHTS (FOR(TRAIN) | FOR(EVAL) | FOR(PREDICT) | FOR(GENERATE) | FOR(TOKENIZE) | FOR(EXPORT) | FOR(PLAN) | FOR(FETCH))
#define IN(kind, field) kind, offsetof(command_line, field)

const usage option_usages[] = {
    {"-n", "N", "start N workers; -n MIN:MAX goes on without those that are lost", ~(FOR(TOKENIZE) | FOR(EXPORT) | FOR(FETCH) | FOR(DEVICES) | FOR(REPORT)), IN(OPTION_WORKERS, workers), {1, 65536}},
    {"--hostfile", "FILE", "with -n: start them on these hosts, each a line such as 'node1 slots=4'",
     FOR(TRAIN) | FOR(EVAL) | FOR(PREDICT) | FOR(BENCH) | FOR(DOCTOR), IN(OPTION_PATH, hostfile)},
    {"--restarts", "K", "with -n: resume up to K times after a worker dies", FOR(TRAIN), IN(OPTION_INTEGER, restarts), {0, INT32_MAX}},
    {"--input", "DATA", "with predict: an array, a table, a text, an image or a folder of them; with tokenize: records or a text",
     FOR(PREDICT) | FOR(TOKENIZE), IN(OPTION_PATH, input)},
    {"--output", "FILE", "with predict: a .npy for raw outputs, a .csv or .jsonl for answers, or a folder for masks; with export: a new folder; with report: the page that compares (comparison.html)",
     FOR(PREDICT) | FOR(EXPORT) | FOR(REPORT), IN(OPTION_PATH, output)},
    {"--machine", "FILE", "with plan: for h100, a100, rtx4090, or the profile that bench saves", FOR(PLAN), IN(OPTION_PATH, machine)},
    {"--prompt", "TEXT", "with generate: the text to go on from", FOR(GENERATE), IN(OPTION_TEXT, prompt)},
    {"--chat", "", "with generate: the prompt is a user's message; print the answer", FOR(GENERATE), IN(OPTION_FLAG, chat)},
    {"--tokens", "N", "with generate: how many to write at most (100)", FOR(GENERATE), IN(OPTION_INTEGER, tokens), {1, INT32_MAX}},
    {"--temperature", "T", "with generate: 0 takes the likeliest token, 1 draws by the odds (0.8)", FOR(GENERATE),
     IN(OPTION_REAL, temperature), {0, 100}},
    {"--top-k", "K", "with generate: draw among the K likeliest tokens", FOR(GENERATE), IN(OPTION_INTEGER, top_k), {0, INT32_MAX}},
    {"--top-p", "P", "with generate: draw among the likeliest whose odds sum to P", FOR(GENERATE), IN(OPTION_REAL, top_p), {0, 1}},
    {"--stop", "TEXT", "with generate: end before this text; it may be given several times", FOR(GENERATE), IN(OPTION_TEXTS, stops)},
    {"--dtype", "TYPE", "with export: fp32, bf16 or fp16 (as train.precision)", FOR(EXPORT), IN(OPTION_TEXT, dtype)},
    {"--shard-size", "SIZE", "with export: the largest file (5GB)", FOR(EXPORT), IN(OPTION_TEXT, shard_size)},
    {"--weights", "FILE", "a safetensors file or a model folder, in place of train.init", USING_WEIGHTS, IN(OPTION_PATH, weights)},
    {"--overwrite", "", "replace the run in output.dir", FOR(TRAIN), IN(OPTION_FLAG, overwrite)},
    {"--resume", "", "continue the run in output.dir, or start it if there is none", FOR(TRAIN), IN(OPTION_FLAG, resume)},
    {"--folder-file", "FILE", "write the path of the run's folder there, for a script", FOR(TRAIN), IN(OPTION_PATH, folder_file)},
    {"--memory", "", "print each worker's memory at its peak, tensor by tensor", FOR(TRAIN) | FOR(EVAL) | FOR(PREDICT) | FOR(PLAN),
     IN(OPTION_FLAG, memory)},
    {"--layers", "", "with plan: print the model as a [layers] section to edit", FOR(PLAN), IN(OPTION_FLAG, layers)},
    {"--shape", "", "with plan: print the shape of a sample, which needs no model", FOR(PLAN), IN(OPTION_FLAG, shape)},
    {"--program", "", "with plan: print each stage's step program", FOR(PLAN), IN(OPTION_FLAG, program)},
    {"--kernels", "", "with bench: rank the kernels of a step by time, against their rooflines", FOR(BENCH), IN(OPTION_FLAG, kernels)},
    {"--layouts", "A,B", "with bench: only these, such as data,model,hybrid", FOR(BENCH), IN(OPTION_TEXT, layouts)},
    {"--scaling", "", "with bench: also on 1, 2, 4, ... workers, with the collectives and links", FOR(BENCH), IN(OPTION_FLAG, scaling)},
    {"--json", "", "print the result as one JSON document", ~0U, IN(OPTION_FLAG, json)},
    {"--help", "", "print the commands and options; so does -h", ~0U, IN(OPTION_FLAG, help)},
    {"-h", "", NULL, ~0U, IN(OPTION_FLAG, help)},
    {"--version", "", "print the versions of ptrain and its libraries", ~0U, IN(OPTION_FLAG, version)},
    {NULL},
};
/* clang-format on */

static void print_usages(FILE *stream, const usage *usages, int column) {
    for (const usage *entry = usages; entry->name; entry++) {
        if (!entry->meaning)
            continue;
        int width = fprintf(stream, "  %s %s", entry->name, entry->arguments);
        if (width >= column)
            fputc('\n', stream);
        fprintf(stream, "%*s%s\n", width >= column ? column : column - width, "", entry->meaning);
    }
}

void command_line_print_help(FILE *stream) {
    fputs("ptrain trains a model on one device or many, with the same result on every layout.\n"
          "\n"
          "usage: ptrain [COMMAND] [CONFIG] [options] [section.key=value ...]\n"
          "\n"
          "  ptrain configs/mlp.ini                 a worker for each GPU, or one on the CPU's cores\n"
          "  ptrain -n 4 configs/mlp.ini            four workers\n"
          "  mpirun -np 4 ptrain configs/mlp.ini    one worker for each rank\n"
          "  ptrain -n 4 configs/mlp.ini parallel.mode=model train.epochs=3\n"
          "\n"
          "commands:\n",
          stream);
    print_usages(stream, command_usages, 30);
    fputs("\nFor RUN_DIR, eval, predict and generate also take CONFIG --weights FILE, or hf:OWNER/NAME.\n",
          stream);
    fputs("\noptions:\n", stream);
    print_usages(stream, option_usages, 19);
    fprintf(stream,
            "\n"
            "exit status: 0 done; 1 the run failed; 2 usage, config or input refused; 128+N signal N\n"
            "Ctrl-C, SIGTERM, SIGHUP and SIGUSR1 save a checkpoint and stop.\n"
            "%s has example configs.\n"
            "%s lists their sections and keys.\n",
            pt_install_path("configs/").text, pt_install_path("docs/config.md").text);
}

static pt_status store_workers(const usage *option, const char *value, command_line *line) {
    const char *colon = strchr(value, ':');
    line->fewest_workers = 0;
    if (colon)
        PT_TRY(pt_parse_integer(pt_phrase_of("%.*s", (int)(colon - value), value).text, option->bounds,
                                &line->fewest_workers));
    PT_TRY(pt_parse_integer(colon ? colon + 1 : value, option->bounds, &line->workers));
    return line->fewest_workers <= line->workers
               ? PT_OK
               : PT_REFUSE("it takes MIN:MAX, and %s has the larger first", value);
}

static pt_status store(const usage *option, const char *value, command_line *line) {
    void *field = (char *)line + option->offset;
    if (option->kind != OPTION_FLAG && (!value || (!*value && option->kind != OPTION_TEXT)))
        return PT_REFUSE("%s needs %s", option->name,
                         option->kind == OPTION_PATH   ? "a file"
                         : option->kind >= OPTION_TEXT ? "a text"
                                                       : "a number");
    if (option->kind == OPTION_FLAG)
        *(bool *)field = true;
    else if (option->kind == OPTION_WORKERS)
        PT_TRY_AT(store_workers(option, value, line), "%s", option->name);
    else if (option->kind == OPTION_TEXTS)
        PT_TRY(pt_words_append(field, value));
    else if (option->kind == OPTION_PATH || option->kind == OPTION_TEXT)
        *(const char **)field = value;
    else
        PT_TRY_AT(option->kind == OPTION_REAL ? pt_parse_real(value, option->bounds, field)
                                              : pt_parse_integer(value, option->bounds, field),
                  "%s", option->name);
    return PT_OK;
}

static pt_status refuse_option(const char *argument) {
    pt_spelling spelling = {.typed = strncmp(argument, "-n", 2) == 0 ? "-np" : argument}; /* or -nodes */
    for (const usage *option = option_usages; option->name; option++)
        pt_spelling_offer(&spelling, option->name);
    return PT_REFUSE("unknown option %s%s", argument,
                     pt_spelling_is_close(&spelling) ? pt_spelling_hint(&spelling).text
                                                     : "; see ptrain --help");
}

static pt_status find_command(const char *word, int *index) {
    const char *names[PT_LENGTH(command_usages)];
    for (int i = 0; i < PT_LENGTH(names); i++)
        names[i] = command_usages[i].name;
    return pt_parse_choice(word, names, index);
}

static pt_status take_word(command_line *line, const char *word, bool is_first) {
    int index;
    if (is_first && find_command(word, &index) == PT_OK) {
        line->command = (command)index;
    } else if (line->command == COMMAND_REPORT && (pt_file_exists(word) || !strchr(word, '='))) {
        return pt_words_append(&line->runs, word);
    } else if (strchr(word, '=') && (line->config || !pt_file_exists(word))) {
        line->overrides[line->override_count++] = word;
    } else if (!line->config) {
        line->config = word;
    } else {
        if (!pt_file_exists(line->config) && !strpbrk(line->config, "./"))
            PT_TRY_AT(find_command(line->config, &index), "unknown command");
        return PT_REFUSE("'%s' is neither an option nor a section.key=value override, and the config is %s",
                         word, line->config);
    }
    return PT_OK;
}

/* `given` marks the options by their rows. */
static pt_status read_arguments(command_line *line, int count, char **arguments, bool *given) {
    enum { WORD = 1, FIRST_LONG = 256 };
    struct option options[PT_LENGTH(option_usages)] = {0};
    int codes[PT_LENGTH(option_usages)] = {0}, longs = 0;
    for (int row = 0; option_usages[row].name; row++) {
        const usage *option = &option_usages[row];
        codes[row] = option->name[1] == '-' ? FIRST_LONG + row : option->name[1];
        if (codes[row] >= FIRST_LONG)
            options[longs++] =
                (struct option){option->name + 2, option->kind != OPTION_FLAG, NULL, codes[row]};
    }
    for (int words = 0, at = 1; at < count; at = optind) {
        int code = getopt_long(count, arguments, "-:n:h", options, NULL), row = 0;
        while (option_usages[row].name && codes[row] != (code == ':' ? optopt : code))
            row++;
        const char *name = option_usages[row].name;
        /* No abbreviations: a later option would change what a script's means. */
        bool is_option = name && strncmp(arguments[at], name, strlen(name)) == 0 &&
                         !isalpha((unsigned char)arguments[at][strlen(name)]);
        const char *value = code == ':' ? NULL : strncmp(arguments[at], "-n=", 3) == 0 ? optarg + 1 : optarg;
        given[row] = true;
        PT_TRY(code == WORD ? take_word(line, optarg, words++ == 0)
               : is_option  ? store(&option_usages[row], value, line)
                            : refuse_option(arguments[at]));
    }
    return PT_OK;
}

static pt_status check_option(const usage *option, command command) {
    pt_phrase takers = {""};
    for (int other = 0; other < COMMAND_HELP; other++)
        if (option->commands & 1U << other)
            pt_phrase_append(&takers, "%s%s", takers.text[0] ? ", " : "", command_usages[other].name);
    return option->commands & 1U << command
               ? PT_OK
               : PT_REFUSE("%s is for ptrain %s%s", option->name, takers.text,
                           strcmp(option->name, "--output") == 0 ? "; a run's folder is output.dir" : "");
}

static bool describes_itself(const char *folder) {
    return pt_hub_is_name(folder) || (!pt_file_exists(pt_path_in(folder, "config.ini").text) &&
                                      (pt_file_exists(pt_path_in(folder, "config.json").text) ||
                                       pt_file_exists(pt_path_in(folder, PT_ADAPTER_CONFIG_NAME).text)));
}

/* A run's folder has both the config and the weights, so either may stand for the other. A model's needs no
 * config. */
static pt_status take_config_from_run(command_line *line) {
    if (line->config && !pt_is_folder(line->config) && !pt_hub_is_name(line->config))
        return PT_OK;
    const char *folder = line->config    ? line->config
                         : line->weights ? line->weights
                                         : "",
               *slash = strrchr(folder, '/');
    line->weights = line->weights ? line->weights : line->config;
    if (*folder && (pt_hub_is_name(folder) || pt_is_folder(folder)) && describes_itself(folder)) {
        line->config = NULL;
        return PT_OK;
    }
    PT_TRY(pt_is_folder(folder) || !pt_file_exists(folder)
               ? pt_text_set(&line->config_of_run, "%s/config.ini", folder)
               : pt_text_set(&line->config_of_run, "%.*sconfig.ini", slash ? (int)(slash + 1 - folder) : 0,
                             folder));
    line->config = line->config_of_run;
    return *folder && pt_file_exists(line->config)
               ? PT_OK
               : PT_REFUSE("ptrain %s takes a run's folder, a model's, hf:OWNER/NAME, or the config that the "
                           "weights were trained with and --weights%s%s",
                           command_usages[line->command].name, *folder ? "; there is no " : "",
                           *folder ? line->config : "");
}

static pt_status check_command(const command_line *line) {
    command command = line->command;
    if ((FOR(TRAIN) | FOR(BENCH) | FOR(PLAN) | FOR(FETCH)) & 1U << command && !line->config)
        return PT_REFUSE(
            "name a config, as in 'ptrain %s %s'; see ptrain --help", command_usages[command].name,
            pt_install_path(command == COMMAND_BENCH ? "configs/imbalance.ini" : "configs/mlp.ini").text);
    if (line->layers + line->program > 0 && line->layers + line->program + line->json + line->memory > 1)
        return PT_REFUSE("%s can't be combined with %s", line->layers ? "--layers" : "--program",
                         line->json     ? "--json"
                         : line->memory ? "--memory"
                                        : "--program");
    if (line->shape && (line->layers || line->program || line->memory))
        return PT_REFUSE("--shape can't be combined with --layers, --program or --memory");
    if (line->kernels && (line->layouts || line->scaling))
        return PT_REFUSE("--kernels times the config's own layout, and can't be combined with %s",
                         line->scaling ? "--scaling" : "--layouts");
    if (line->fewest_workers > 0 && command != COMMAND_TRAIN && command != COMMAND_PLAN)
        return PT_REFUSE("-n MIN:MAX is for training; ptrain %s takes one number",
                         command_usages[command].name);
    if (line->hostfile && line->workers == 0)
        return PT_REFUSE("--hostfile needs -n, for the number of workers on all hosts");
    if (line->resume && line->overwrite)
        return PT_REFUSE("--resume continues a run, and --overwrite replaces it; choose one");
    if (command == COMMAND_REPORT && (line->runs.count == 0 || line->override_count > 0))
        return PT_REFUSE("ptrain report takes a run's folder alone, as in 'ptrain report runs/NAME', or "
                         "several to compare");
    if (command == COMMAND_REPORT && line->runs.count == 1 && line->output)
        return PT_REFUSE("--output is for a comparison of several runs; one run's page is in its folder");
    if (command == COMMAND_GENERATE && !line->prompt)
        return PT_REFUSE("ptrain generate needs --prompt TEXT, which may be empty");
    if (command == COMMAND_PREDICT && (!line->input || !line->output))
        return PT_REFUSE("ptrain predict needs --input DATA and --output FILE");
    if (command == COMMAND_EXPORT && (!line->weights || !line->output))
        return PT_REFUSE("ptrain export takes a run's folder and a new one, as in 'ptrain export runs/NAME "
                         "--output merged'");
    if (command == COMMAND_DEVICES && (line->config || line->override_count > 0))
        return PT_REFUSE("ptrain devices takes no argument but --json");
    return PT_OK;
}

pt_status command_line_parse(command_line *line, int count, char **arguments) {
    bool given[PT_LENGTH(option_usages)] = {0};
    PT_NEW(line->overrides, count + 1);
    line->arguments = arguments;
    line->tokens = 100;
    line->temperature = 0.8;
    line->top_p = 1;
    PT_TRY(read_arguments(line, count, arguments, given));
    line->command = line->help ? COMMAND_HELP : line->version ? COMMAND_VERSION : line->command;
    for (int row = 0; option_usages[row].name && line->command < COMMAND_HELP; row++)
        if (given[row])
            PT_TRY(check_option(&option_usages[row], line->command));
    if ((FOR(EVAL) | FOR(PREDICT) | FOR(GENERATE) | FOR(TOKENIZE) | FOR(EXPORT)) & 1U << line->command)
        PT_TRY(take_config_from_run(line));
    if (line->weights) {
        PT_TRY(pt_text_set(&line->weights_override, "train.init=%s", line->weights));
        line->overrides[line->override_count++] = line->weights_override;
    }
    return line->command < COMMAND_HELP ? check_command(line) : PT_OK;
}

pt_status command_line_quote(const command_line *line, char **text) {
    PT_TRY(pt_text_set(text, "ptrain"));
    for (char *const *argument = line->arguments + 1; *argument; argument++) {
        pt_path word = pt_url_without_password(*argument);
        if (!strstr(*argument, "://"))
            snprintf(word.text, sizeof word.text, "%s", *argument);
        bool is_plain = word.text[0];
        for (const char *letter = word.text; *letter; letter++)
            is_plain &= isalnum((unsigned char)*letter) || strchr("-_=.,/:+@%", *letter);
        PT_TRY(pt_text_set(text, "%s %s", *text, is_plain ? word.text : "'"));
        for (const char *rest = word.text; !is_plain;) {
            int length = (int)strcspn(rest, "'");
            is_plain = !rest[length];
            PT_TRY(pt_text_set(text, "%s%.*s'%s", *text, length, rest, is_plain ? "" : "\\''"));
            rest += length + 1;
        }
    }
    return PT_OK;
}

void command_line_destroy(command_line *line) {
    pt_words_destroy(&line->stops);
    pt_words_destroy(&line->runs);
    free(line->overrides);
    free(line->weights_override);
    free(line->config_of_run);
}
