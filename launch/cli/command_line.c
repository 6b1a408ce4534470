#include "launch/cli/command_line.h"

#include "launch/config/install_paths.h"

#include <string.h>

typedef enum {
    WORKERS,
    RESTARTS,
    INPUT,
    OUTPUT,
    MACHINE,
    PROMPT,
    TOKENS,
    TEMPERATURE,
    WEIGHTS,
    OVERWRITE,
    RESUME,
    MEMORY,
    LAYERS,
    KERNELS,
    JSON,
    HELP,
    SHORT_HELP,
    VERSION,
    OPTION_COUNT
} option;

/* clang-format off */
const usage command_usages[] = {
    [COMMAND_TRAIN]    = {"train", "CONFIG", "the default, so its name may be left out"},
    [COMMAND_EVAL]     = {"eval", "CONFIG --weights FILE", "loss and accuracy on the test data"},
    [COMMAND_PREDICT]  = {"predict", "CONFIG --weights FILE --input DATA --output FILE",
                          "write the model's outputs for new data"},
    [COMMAND_PLAN]     = {"plan", "CONFIG -n N", "layers, layout, time and memory, without running"},
    [COMMAND_GENERATE] = {"generate", "CONFIG --weights FILE --prompt TEXT",
                          "print what a language model writes next"},
    [COMMAND_FETCH]    = {"fetch", "CONFIG", "download its data set and weights, for later"},
    [COMMAND_BENCH]    = {"bench", "CONFIG", "compare the layouts' speed and each device's load"},
    [COMMAND_DOCTOR]   = {"doctor", "[device.key=value]", "test kernels, transfers and training here"},
    [COMMAND_DEVICES]  = {"devices", "", "list the GPUs and the CPU"},
    [COMMAND_REPORT]   = {"report", "RUN_DIR", "write report.html again, also for a run under way"},
    [COMMAND_HELP]     = {"help", ""},
    [COMMAND_VERSION]  = {"version", ""},
    {NULL},
};

const usage option_usages[] = {
    [WORKERS]     = {"-n", "N", "start N workers"},
    [RESTARTS]    = {"--restarts", "K", "with -n: resume up to K times after a worker dies"},
    [INPUT]       = {"--input", "DATA", "with predict: an array, a table, a text, an image or a folder of them"},
    [OUTPUT]      = {"--output", "FILE", "with predict: a .npy for raw outputs, or a .csv or .jsonl for answers"},
    [MACHINE]     = {"--machine", "FILE", "with plan: for h100, a100, rtx4090, or the profile that bench saves"},
    [PROMPT]      = {"--prompt", "TEXT", "with generate: the text to go on from"},
    [TOKENS]      = {"--tokens", "N", "with generate: how many to write at most (100)"},
    [TEMPERATURE] = {"--temperature", "T", "with generate: 0 takes the likeliest token, 1 draws by the odds (0.8)"},
    [WEIGHTS]     = {"--weights", "FILE", "a safetensors file or a model folder, in place of train.init"},
    [OVERWRITE]   = {"--overwrite", "", "replace the run in output.dir"},
    [RESUME]      = {"--resume", "", "continue the run in output.dir, or start it if there is none"},
    [MEMORY]      = {"--memory", "", "print each worker's memory at its peak, tensor by tensor"},
    [LAYERS]      = {"--layers", "", "with plan: print the model as a [layers] section to edit"},
    [KERNELS]     = {"--kernels", "", "with bench: rank the kernels of a step by time, against their rooflines"},
    [JSON]        = {"--json", "", "print the result as one JSON document"},
    [HELP]        = {"--help", "", "print the commands and options; so does -h"},
    [SHORT_HELP]  = {"-h", ""},
    [VERSION]     = {"--version", "", "print the versions of ptrain and its libraries"},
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

/* `*value` is what is attached to the option, as in -n4 or --weights=FILE; or NULL. */
static pt_status find_option(const char *argument, option *found, const char **value) {
    pt_spelling spelling = {.typed = argument};
    for (*found = 0; *found < OPTION_COUNT; ++*found) {
        const char *name = option_usages[*found].name;
        pt_spelling_offer(&spelling, name);
        if (strncmp(argument, name, strlen(name)) != 0)
            continue;
        const char *rest = argument + strlen(name);
        *value = *rest == '=' ? rest + 1 : *rest ? rest : NULL;
        if (!*rest || (*found <= WEIGHTS && *rest == '=') ||
            (*found == WORKERS && strchr("0123456789", *rest)))
            return PT_OK;
    }
    return PT_REFUSE("unknown option %s%s", argument,
                     pt_spelling_is_close(&spelling) ? pt_spelling_hint(&spelling).text
                                                     : "; see ptrain --help");
}

static pt_status take_option(command_line *line, char ***next) {
    option found;
    const char *value = NULL;
    PT_TRY(find_option(**next, &found, &value));
    if (found <= WEIGHTS && !value)
        value = *++*next;
    if (found <= WEIGHTS && (!value || (!*value && found != PROMPT)))
        return PT_REFUSE("%s needs %s", option_usages[found].name,
                         found == WORKERS  ? "a number of workers"
                         : found == PROMPT ? "a text"
                         : found == RESTARTS || found == TOKENS || found == TEMPERATURE ? "a number"
                                                                                        : "a file");
    int64_t number;
    switch (found) {
    case WORKERS:
        PT_TRY_AT(pt_parse_integer(value, (pt_bounds){1, 65536}, &number), "-n");
        line->workers = (int)number;
        return PT_OK;
    case RESTARTS:
        PT_TRY_AT(pt_parse_integer(value, (pt_bounds){0, INT32_MAX}, &number), "--restarts");
        line->restarts = (int)number;
        return PT_OK;
    case RESUME:
        line->resume = true;
        return PT_OK;
    case INPUT:
    case OUTPUT:
        *(found == INPUT ? &line->input : &line->output) = value;
        return PT_OK;
    case MACHINE:
        line->machine = value;
        return PT_OK;
    case PROMPT:
        line->prompt = value;
        return PT_OK;
    case TOKENS:
    case TEMPERATURE:
        line->has_sampling_option = true;
        PT_TRY_AT(found == TOKENS ? pt_parse_integer(value, (pt_bounds){1, INT32_MAX}, &line->tokens)
                                  : pt_parse_real(value, (pt_bounds){0, 100}, &line->temperature),
                  "%s", option_usages[found].name);
        return PT_OK;
    case WEIGHTS:
        return pt_text_set(&line->weights_override, "train.init=%s", value);
    case OVERWRITE:
        line->overwrite = true;
        return PT_OK;
    case MEMORY:
        line->memory = true;
        return PT_OK;
    case LAYERS:
        line->layers = true;
        return PT_OK;
    case KERNELS:
        line->kernels = true;
        return PT_OK;
    case JSON:
        line->json = true;
        return PT_OK;
    default:
        line->command = found == VERSION ? COMMAND_VERSION : COMMAND_HELP;
        return PT_OK;
    }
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
        line->command = line->command == COMMAND_TRAIN ? (command)index : line->command;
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

/* A run's folder has both the config and the weights, so either may stand for the other. */
static pt_status take_config_from_run(command_line *line) {
    if (line->config && pt_is_folder(line->config) && !line->weights_override)
        PT_TRY(pt_text_set(&line->weights_override, "train.init=%s", line->config));
    const char *folder = line->config             ? line->config
                         : line->weights_override ? strchr(line->weights_override, '=') + 1
                                                  : NULL;
    if (!folder || (line->config && !pt_is_folder(line->config)))
        return PT_OK;
    const char *slash = strrchr(folder, '/');
    PT_TRY(pt_is_folder(folder) || !pt_file_exists(folder)
               ? pt_text_set(&line->config_of_run, "%s/config.ini", folder)
               : pt_text_set(&line->config_of_run, "%.*sconfig.ini", slash ? (int)(slash + 1 - folder) : 0,
                             folder));
    line->config = pt_file_exists(line->config_of_run) ? line->config_of_run : NULL;
    return PT_OK;
}

pt_status command_line_parse(command_line *line, int count, char **arguments) {
    PT_NEW(line->overrides, count + 1);
    line->tokens = 100;
    line->temperature = 0.8;
    bool is_first_word = true;
    for (char **next = arguments + 1; next < arguments + count; next++) {
        bool is_option = (*next)[0] == '-';
        PT_TRY(is_option ? take_option(line, &next) : take_word(line, *next, is_first_word));
        is_first_word &= is_option;
    }
    if (line->command == COMMAND_EVAL || line->command == COMMAND_PREDICT ||
        line->command == COMMAND_GENERATE)
        PT_TRY(take_config_from_run(line));
    if (line->weights_override)
        line->overrides[line->override_count++] = line->weights_override;
    if (line->command == COMMAND_TRAIN && !line->config)
        return PT_REFUSE("name a config to train, as in 'ptrain %s'; see ptrain --help",
                         pt_install_path("configs/mlp.ini").text);
    if (line->command == COMMAND_BENCH && !line->config)
        return PT_REFUSE("name a config to compare the layouts on, as in 'ptrain bench %s'",
                         pt_install_path("configs/imbalance.ini").text);
    if (line->command == COMMAND_PLAN && (!line->config || line->overwrite))
        return PT_REFUSE("ptrain plan takes a config and no --overwrite, as in 'ptrain plan %s -n 4'",
                         pt_install_path("configs/mlp.ini").text);
    if (line->layers && line->command < COMMAND_HELP &&
        (line->command != COMMAND_PLAN || line->json || line->memory))
        return PT_REFUSE("--layers is for ptrain plan, without --json or --memory");
    if (line->memory && line->command > COMMAND_PLAN && line->command < COMMAND_HELP)
        return PT_REFUSE("--memory is for ptrain train, eval, predict and plan");
    if ((line->resume || line->restarts > 0) && line->command != COMMAND_TRAIN &&
        line->command < COMMAND_HELP)
        return PT_REFUSE("--resume and --restarts are for training");
    if (line->resume && line->overwrite)
        return PT_REFUSE("--resume continues a run, and --overwrite replaces it; choose one");
    if (line->machine && line->command != COMMAND_PLAN && line->command < COMMAND_HELP)
        return PT_REFUSE("--machine is for ptrain plan");
    if (line->kernels && line->command != COMMAND_BENCH && line->command < COMMAND_HELP)
        return PT_REFUSE("--kernels is for ptrain bench");
    if (line->command == COMMAND_REPORT &&
        (!line->config || line->override_count > 0 || line->workers > 0 || line->overwrite))
        return PT_REFUSE("ptrain report takes a run's folder alone, as in 'ptrain report runs/NAME'");
    bool predicts = line->command == COMMAND_PREDICT;
    bool generates = line->command == COMMAND_GENERATE;
    if (line->command < COMMAND_HELP &&
        (generates ? !line->prompt : line->prompt || line->has_sampling_option))
        return PT_REFUSE("%s", generates ? "ptrain generate needs --prompt TEXT, which may be empty"
                                         : "--prompt, --tokens and --temperature are for ptrain generate");
    if (line->command == COMMAND_FETCH && (!line->config || line->overwrite || line->workers > 0))
        return PT_REFUSE("ptrain fetch takes a config, and neither -n nor --overwrite");
    bool uses_weights = predicts || generates || line->command == COMMAND_EVAL;
    if (uses_weights && line->overwrite)
        return PT_REFUSE("ptrain %s takes no --overwrite", command_usages[line->command].name);
    if (uses_weights && !line->config)
        return PT_REFUSE(
            "ptrain %s takes a run's folder, or the config that the weights were trained with%s%s",
            command_usages[line->command].name, line->config_of_run ? "; there is no " : "",
            line->config_of_run ? line->config_of_run : "");
    if (line->command < COMMAND_HELP &&
        (predicts ? !line->input || !line->output : line->input || line->output))
        return PT_REFUSE(
            "%s", predicts ? "ptrain predict needs --input DATA and --output FILE"
                           : "--input and --output are for ptrain predict; a run's folder is output.dir");
    if (line->command == COMMAND_DEVICES && (line->config || line->override_count > 0 || line->workers > 0))
        return PT_REFUSE("ptrain devices takes no argument but --json");
    if ((line->command == COMMAND_BENCH || line->command == COMMAND_DOCTOR) &&
        (line->overwrite || line->weights_override))
        return PT_REFUSE("ptrain %s takes neither --overwrite nor --weights",
                         command_usages[line->command].name);
    return PT_OK;
}

void command_line_destroy(command_line *line) {
    free(line->overrides);
    free(line->weights_override);
    free(line->config_of_run);
}
