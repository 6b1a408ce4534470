#include "launch/program/command_line.h"

#include "runtime/io/file.h"

#include <string.h>

void command_line_print_help(FILE *stream) {
    fputs("ptrain trains a model on one device or many, with the same result on every layout.\n"
          "\n"
          "usage: ptrain [train] CONFIG [options] [section.key=value ...]\n"
          "       ptrain eval CONFIG --weights FILE loss and accuracy on the test data\n"
          "       ptrain predict CONFIG --weights FILE --input DATA --output FILE.npy|FILE.csv\n"
          "       ptrain generate CONFIG --weights FILE --prompt TEXT\n"
          "       ptrain fetch CONFIG               download its data set and weights, for later\n"
          "       ptrain plan CONFIG -n N           layers, layout, time and memory, without running\n"
          "       ptrain bench CONFIG               compare the layouts' speed and each device's load\n"
          "       ptrain report RUN_DIR             write report.html again, also for a run under way\n"
          "       ptrain devices                    list the GPUs and the CPU\n"
          "       ptrain doctor [device.key=value]  test kernels, transfers and training here\n"
          "\n"
          "  ptrain configs/mlp.ini                 a worker for each GPU, or one on the CPU's cores\n"
          "  ptrain -n 4 configs/mlp.ini            four workers\n"
          "  mpirun -np 4 ptrain configs/mlp.ini    one worker for each rank\n"
          "  ptrain -n 4 configs/mlp.ini parallel.mode=model train.epochs=3\n"
          "\n"
          "options:\n"
          "  -n N            start N workers\n"
          "  --weights FILE  a safetensors file or a model folder, in place of train.init\n"
          "  --resume        continue the run in output.dir, or start it if there is none\n"
          "  --restarts K    with -n: resume up to K times after a worker dies\n"
          "  --overwrite     replace the run in output.dir\n"
          "  --memory        print each worker's memory at its peak, tensor by tensor\n"
          "  --tokens N      with generate: how many to write at most (100)\n"
          "  --temperature T with generate: 0 takes the likeliest token, 1 draws by the odds (0.8)\n"
          "  --machine FILE  with plan: for the cluster in this profile, as bench saves it\n"
          "  --layers        with plan: print the model as a [layers] section to edit\n"
          "  --json          print the result as one JSON document\n"
          "  -h, --help      print this\n"
          "  --version       print the versions of ptrain and its libraries\n"
          "\n"
          "exit status: 0 done; 1 the run failed; 2 usage, config or input refused; 128+N signal N\n"
          "Ctrl-C, SIGTERM and SIGUSR1 save a checkpoint and stop.\n"
          "docs/config.md lists the sections and keys of a config.\n",
          stream);
}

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
    JSON,
    HELP,
    SHORT_HELP,
    VERSION,
    OPTION_COUNT
} option;
static const char *const option_names[OPTION_COUNT] = {
    "-n",       "--restarts",    "--input",   "--output",    "--machine", "--prompt",
    "--tokens", "--temperature", "--weights", "--overwrite", "--resume",  "--memory",
    "--layers", "--json",        "--help",    "-h",          "--version"};

/* `*value` is what is attached to the option, as in -n4 or --weights=FILE; or NULL. */
static pt_status find_option(const char *argument, option *found, const char **value) {
    pt_spelling spelling = {.typed = argument};
    for (*found = 0; *found < OPTION_COUNT; ++*found) {
        const char *name = option_names[*found];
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
        return PT_REFUSE("%s needs %s", option_names[found],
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
                  "%s", option_names[found]);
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
    case JSON:
        line->json = true;
        return PT_OK;
    default:
        line->command = found == VERSION ? COMMAND_VERSION : COMMAND_HELP;
        return PT_OK;
    }
}

static const char *const command_names[] = {[COMMAND_TRAIN] = "train",
                                            [COMMAND_EVAL] = "eval",
                                            [COMMAND_PREDICT] = "predict",
                                            [COMMAND_PLAN] = "plan",
                                            [COMMAND_GENERATE] = "generate",
                                            [COMMAND_FETCH] = "fetch",
                                            [COMMAND_BENCH] = "bench",
                                            [COMMAND_DOCTOR] = "doctor",
                                            [COMMAND_DEVICES] = "devices",
                                            [COMMAND_REPORT] = "report",
                                            [COMMAND_HELP] = "help",
                                            [COMMAND_VERSION] = "version",
                                            NULL};

static pt_status take_word(command_line *line, const char *word, bool is_first) {
    int index;
    if (is_first && pt_parse_choice(word, command_names, &index) == PT_OK) {
        line->command = line->command == COMMAND_TRAIN ? (command)index : line->command;
    } else if (strchr(word, '=') && (line->config || !pt_file_exists(word))) {
        line->overrides[line->override_count++] = word;
    } else if (!line->config) {
        line->config = word;
    } else {
        if (!pt_file_exists(line->config) && !strpbrk(line->config, "./"))
            PT_TRY_AT(pt_parse_choice(line->config, command_names, &index), "unknown command");
        return PT_REFUSE("'%s' is neither an option nor a section.key=value override, and the config is %s",
                         word, line->config);
    }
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
    if (line->weights_override)
        line->overrides[line->override_count++] = line->weights_override;
    if (line->command == COMMAND_TRAIN && !line->config)
        return PT_REFUSE("name a config to train, as in 'ptrain configs/mlp.ini'; see ptrain --help");
    if (line->command == COMMAND_BENCH && !line->config)
        return PT_REFUSE(
            "name a config to compare the layouts on, as in 'ptrain bench configs/imbalance.ini'");
    if (line->command == COMMAND_PLAN && (!line->config || line->overwrite))
        return PT_REFUSE(
            "ptrain plan takes a config and no --overwrite, as in 'ptrain plan configs/mlp.ini -n 4'");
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
    if ((predicts || generates || line->command == COMMAND_EVAL) && (!line->config || line->overwrite))
        return PT_REFUSE("ptrain %s takes the config that the weights were trained with, and no --overwrite",
                         command_names[line->command]);
    if (line->command < COMMAND_HELP &&
        (predicts ? !line->input || !line->output : line->input || line->output))
        return PT_REFUSE(
            "%s", predicts ? "ptrain predict needs --input DATA and --output FILE"
                           : "--input and --output are for ptrain predict; a run's folder is output.dir");
    if (line->command == COMMAND_DEVICES && (line->config || line->override_count > 0 || line->workers > 0))
        return PT_REFUSE("ptrain devices takes no argument but --json");
    if ((line->command == COMMAND_BENCH || line->command == COMMAND_DOCTOR) &&
        (line->overwrite || line->weights_override))
        return PT_REFUSE("ptrain %s takes neither --overwrite nor --weights", command_names[line->command]);
    return PT_OK;
}

void command_line_destroy(command_line *line) {
    free(line->overrides);
    free(line->weights_override);
}
