#include "launch/config/schema.h"

#include "launch/config/install_paths.h"
#include "runtime/data/image/augment.h"
#include "runtime/data/normalize.h"
#include "runtime/io/unicode.h"

#include <float.h>
#include <string.h>
#include <strings.h>

const char *const pt_section_names[] = {"data",     "model",  "layers", "lora", "train",
                                        "parallel", "device", "output", NULL};

#define NAME(name) #name,
#define SECOND(name, text, ...) text,

const char *const pt_dataset_names[] = {"fashion-mnist", "mnist", "cifar10", "synthetic", NULL};
const char *const pt_loss_names[] = {"cross_entropy", "mse", "bce", NULL};
const char *const pt_optimizer_names[] = {"adamw", "adam", "sgd", "muon", NULL};
const char *const pt_mode_names[] = {"data", "model", "hybrid", "tensor", "auto", NULL};
const char *const pt_schedule_names[] = {PT_FOR_EACH_SCHEDULE(SECOND) NULL};
const char *const pt_loss_place_names[] = {"parallel", "primary", NULL};
const char *const pt_sharding_names[] = {"none", "optimizer", "gradients", "weights", NULL};
const char *const pt_offload_names[] = {"none", "optimizer", NULL};
const char *const pt_reduce_names[] = {"fp32", "bf16", NULL};
const char *const pt_quantisation_names[] = {"none", "nf4", NULL};
const char *const pt_precision_names[] = {"fp32", "tf32", "bf16", "fp16", NULL};
const char *const pt_preset_names[] = {PT_FOR_EACH_PRESET(SECOND) NULL};
static const char *const missing_rules[] = {"refuse", "mean", NULL};
static const char *const auto_or_boolean[] = {"auto", "true", "false", NULL};
static const char *const decimal_marks[] = {"auto", "point", "comma", NULL};
static const char *const case_rules[] = {"auto", "ignore", "match", NULL};
static const char *const token_types[] = {"auto", "uint16", "uint32", "int64", NULL};
static const char *const backgrounds[] = {"white", "black", NULL};
const char *const pt_rate_curve_names[] = {"constant", "cosine", "linear", "wsd", NULL};
const char *const pt_device_type_names[] = {"auto", "cpu", PT_FOR_EACH_PLATFORM(NAME) NULL};
static const char *const attention_paths[] = {"auto", "fused", "plain", NULL};
static const char *const transports[] = {"auto", "nccl", "mpi", NULL};

/* clang-format off */
#define AT(field) offsetof(pt_config, field)
#define COUNT(lowest) .bounds = {lowest, 0x1p40}
#define NOT_NEGATIVE  .bounds = {0, FLT_MAX}
#define POSITIVE      .bounds = {0, FLT_MAX, .excludes_lowest = true}
#define BELOW_ONE     .bounds = {0, 1, .excludes_highest = true}
#define STEERS        .on_resume = PT_NAMES_CHANGE /* only the updates to come */
#define BRANCHES      .on_resume = PT_BRANCHES_ON_CHANGE
#define ONLY_STARTS   .on_resume = PT_IGNORES_CHANGE

const pt_key pt_keys[] = {
    {"data", "dataset",          PT_KEY_CHOICE,   AT(data.source), .choices = pt_dataset_names, BRANCHES},
    {"data", "train",            PT_KEY_PATH,     AT(data.train), .takes_list = true, BRANCHES},
    {"data", "train_labels",     PT_KEY_PATH,     AT(data.train_labels), .takes_list = true, BRANCHES},
    {"data", "test",             PT_KEY_PATH,     AT(data.test), .takes_list = true, BRANCHES},
    {"data", "test_labels",      PT_KEY_PATH,     AT(data.test_labels), .takes_list = true, BRANCHES},
    {"data", "validation",       PT_KEY_REAL,     AT(data.validation), "0", BELOW_ONE, BRANCHES},
    {"data", "probabilities",    PT_KEY_REALS,    AT(data.probabilities), NOT_NEGATIVE, BRANCHES},
    {"data", "shape",            PT_KEY_SHAPE,    AT(data.shape), COUNT(1), BRANCHES},
    {"data", "classes",          PT_KEY_INTEGER,  AT(data.classes), COUNT(1)},
    {"data", "samples",          PT_KEY_INTEGER,  AT(data.samples), COUNT(1), BRANCHES},
    {"data", "context",          PT_KEY_INTEGER,  AT(data.context), .bounds = {1, INT32_MAX}, BRANCHES},
    {"data", "tokenizer",        PT_KEY_PATH,     AT(data.tokenizer), .names_model = true,
                                                  .alias = PT_BYTE_TOKENS, .alias_of = PT_BYTE_TOKENS},
    {"data", "chat_template",    PT_KEY_PATH,     AT(data.chat_template), BRANCHES},
    {"data", "text",             PT_KEY_TEXT,     AT(data.text), BRANCHES},
    {"data", "pack",             PT_KEY_BOOLEAN,  AT(data.packs), "false", BRANCHES},
    {"data", "truncate",         PT_KEY_BOOLEAN,  AT(data.truncates), "false", BRANCHES},
    {"data", "token_type",       PT_KEY_CHOICE,   AT(data.token_type), "auto", .choices = token_types, BRANCHES},
    {"data", "encoding",         PT_KEY_TEXT,     AT(data.encoding), BRANCHES},
    {"data", "label",            PT_KEY_WORDS,    AT(data.label)},
    {"data", "ignore",           PT_KEY_WORDS,    AT(data.ignore)},
    {"data", "keep",             PT_KEY_WORDS,    AT(data.keep)},
    {"data", "categorical",      PT_KEY_WORDS,    AT(data.categorical)},
    {"data", "case",             PT_KEY_CHOICE,   AT(data.case_rule), "auto", .choices = case_rules},
    {"data", "missing",          PT_KEY_CHOICE,   AT(data.missing), "refuse", .choices = missing_rules, BRANCHES},
    {"data", "header",           PT_KEY_CHOICE,   AT(data.header), "auto", .choices = auto_or_boolean, BRANCHES},
    {"data", "decimal",          PT_KEY_CHOICE,   AT(data.decimal), "auto", .choices = decimal_marks},
    {"data", "background",       PT_KEY_CHOICE,   AT(data.background), "white", .choices = backgrounds},
    {"data", "normalize",        PT_KEY_WORDS,    AT(data.normalize), .check = pt_normalization_check},
    {"data", "augment",          PT_KEY_WORDS,    AT(data.augment), .check = pt_augmentation_check, BRANCHES},

    {"model", "preset",          PT_KEY_CHOICE,   AT(model.preset.choice), .choices = pt_preset_names},
    {"model", "layers",          PT_KEY_INTEGER,  AT(model.preset.layers), "12", .bounds = {1, 1024}},
    {"model", "width",           PT_KEY_INTEGER,  AT(model.preset.width), "768", .bounds = {1, 0x1p20}},
    {"model", "heads",           PT_KEY_INTEGER,  AT(model.preset.heads), "12", .bounds = {1, INT16_MAX}},
    {"model", "kv_heads",        PT_KEY_INTEGER,  AT(model.preset.kv_heads), .bounds = {1, INT16_MAX}},
    {"model", "hidden",          PT_KEY_INTEGER,  AT(model.preset.hidden), .bounds = {1, 0x1p24}},
    {"model", "rope_theta",      PT_KEY_REAL,     AT(model.preset.rope_theta), "10000", .bounds = {1, FLT_MAX}},
    {"model", "tie",             PT_KEY_BOOLEAN,  AT(model.preset.tie), "false"},
    {"model", "context",         PT_KEY_INTEGER,  AT(model.preset.context), "1024", .bounds = {1, INT32_MAX}},
    {"model", "vocab",           PT_KEY_INTEGER,  AT(model.preset.vocab), "50257", .bounds = {1, INT32_MAX}},
    {"model", "dropout",         PT_KEY_REAL,     AT(model.preset.dropout), .bounds = {0, 1}},
    {"model", "attention_dropout", PT_KEY_REAL,   AT(model.preset.attention_dropout), BELOW_ONE},
    {"model", "init_std",        PT_KEY_REAL,     AT(model.preset.init_std), POSITIVE, ONLY_STARTS},
    {"model", "classes",         PT_KEY_INTEGER,  AT(model.preset.classes), .bounds = {1, INT32_MAX}},

    {"lora", "rank",             PT_KEY_INTEGER,  AT(model.lora.rank), .bounds = {1, 0x1p16}},
    {"lora", "alpha",            PT_KEY_REAL,     AT(model.lora.alpha), "8", POSITIVE},
    {"lora", "dropout",          PT_KEY_REAL,     AT(model.lora.dropout), "0", BELOW_ONE, STEERS},
    {"lora", "targets",          PT_KEY_WORDS,    AT(model.lora.targets), .alias = "all-linear", .alias_of = ""},
    {"lora", "modules_to_save",  PT_KEY_WORDS,    AT(model.lora.modules_to_save)},
    {"lora", "quantize",         PT_KEY_CHOICE,   AT(model.lora.quantisation), "none", .choices = pt_quantisation_names},
    {"lora", "base",             PT_KEY_PATH,     AT(train.base), .names_model = true, ONLY_STARTS},

    {"train", "epochs",          PT_KEY_INTEGER,  AT(train.epochs), "1", .bounds = {1, 0x1p22}, STEERS},
    {"train", "steps",           PT_KEY_INTEGER,  AT(train.steps), COUNT(1), STEERS},
    {"train", "batch_size",      PT_KEY_INTEGER,  AT(train.batch_size), "128", COUNT(1), BRANCHES},
    {"train", "pieces",          PT_KEY_INTEGER,  AT(layout.pieces), .bounds = {1, PT_MAX_PIECES}, STEERS},
    {"train", "slices",          PT_KEY_INTEGER,  AT(layout.slices), "1", .bounds = {1, 256}, STEERS},
    {"train", "shuffle",         PT_KEY_BOOLEAN,  AT(train.shuffle), "true", BRANCHES},
    {"train", "drop_last",       PT_KEY_BOOLEAN,  AT(train.drops_last), "false", BRANCHES},
    {"train", "seed",            PT_KEY_INTEGER,  AT(train.seed), "0", .bounds = {-0x1p63, 0x1p63}, BRANCHES},
    {"train", "loss",            PT_KEY_CHOICE,   AT(loss.kind), "cross_entropy", .choices = pt_loss_names},
    {"train", "label_smoothing", PT_KEY_REAL,     AT(loss.label_smoothing), "0", .bounds = {0, 1}, STEERS},
    {"train", "z_loss",          PT_KEY_REAL,     AT(loss.z_loss), "0", NOT_NEGATIVE, STEERS},
    {"train", "class_weights",   PT_KEY_REALS,    AT(loss.class_weights), NOT_NEGATIVE, STEERS},
    {"train", "optimizer",       PT_KEY_CHOICE,   AT(optimizer.rule), "adamw", .choices = pt_optimizer_names},
    {"train", "lr",              PT_KEY_REAL,     AT(rate.peak), "1e-3", NOT_NEGATIVE, STEERS},
    {"train", "lr_scale",        PT_KEY_WORDS,    AT(model.lr_scale), STEERS},
    {"train", "momentum",        PT_KEY_REAL,     AT(optimizer.momentum), "0", NOT_NEGATIVE},
    {"train", "nesterov",        PT_KEY_BOOLEAN,  AT(optimizer.nesterov), "false", STEERS},
    {"train", "betas",           PT_KEY_PAIR,     AT(optimizer.betas), "0.9, 0.999", BELOW_ONE, STEERS},
    {"train", "eps",             PT_KEY_REAL,     AT(optimizer.epsilon), "1e-8", .bounds = {1e-30, FLT_MAX}, STEERS},
    {"train", "weight_decay",    PT_KEY_REAL,     AT(optimizer.weight_decay), "0", NOT_NEGATIVE, STEERS},
    {"train", "no_decay",        PT_KEY_WORDS,    AT(model.no_decay), STEERS},
    {"train", "lr_schedule",     PT_KEY_CHOICE,   AT(rate.curve), "constant", .choices = pt_rate_curve_names, STEERS},
    {"train", "warmup_steps",    PT_KEY_INTEGER,  AT(rate.warmup_steps), "0", COUNT(0), STEERS},
    {"train", "decay_steps",     PT_KEY_INTEGER,  AT(rate.decay_steps), COUNT(1), STEERS},
    {"train", "min_lr",          PT_KEY_REAL,     AT(rate.floor), "0", NOT_NEGATIVE, STEERS},
    {"train", "lr_jump",         PT_KEY_BOOLEAN,  AT(train.allows_rate_jump), ONLY_STARTS},
    {"train", "ema_decay",       PT_KEY_REAL,     AT(optimizer.ema_decay), BELOW_ONE, STEERS},
    {"train", "patience",        PT_KEY_INTEGER,  AT(train.patience), COUNT(1), STEERS},
    {"train", "max_time",        PT_KEY_DURATION, AT(train.max_seconds), ONLY_STARTS},
    {"train", "clip_norm",       PT_KEY_REAL,     AT(optimizer.clip_norm), NOT_NEGATIVE, STEERS},
    {"train", "precision",       PT_KEY_CHOICE,   AT(model.precision), "fp32", .choices = pt_precision_names, STEERS},
    {"train", "init",            PT_KEY_PATH,     AT(train.init), .names_model = true, ONLY_STARTS},
    {"train", "init_skip",       PT_KEY_WORDS,    AT(train.init_skip), ONLY_STARTS},
    {"train", "resume_from",     PT_KEY_PATH,     AT(train.resume_from), ONLY_STARTS},
    {"train", "freeze",          PT_KEY_WORDS,    AT(model.freeze)},

    {"parallel", "mode",         PT_KEY_CHOICE,   AT(layout.mode), "data", .choices = pt_mode_names,
                                                  .alias = "pipeline", .alias_of = "model"},
    {"parallel", "stages",       PT_KEY_INTEGER,  AT(layout.stages), .bounds = {1, 0x1p20}},
    {"parallel", "tensor",       PT_KEY_INTEGER,  AT(layout.tensor), .bounds = {1, 0x1p20}},
    {"parallel", "split",        PT_KEY_WORDS,    AT(layout.split), .takes_auto = true},
    {"parallel", "micro_batches", PT_KEY_INTEGER, AT(layout.micro_batches), .bounds = {1, PT_MAX_MICRO_BATCHES}},
    {"parallel", "micro_batch_size", PT_KEY_INTEGER, AT(layout.micro_batch_size), COUNT(1)},
    {"parallel", "schedule",     PT_KEY_CHOICE,   AT(layout.schedule), "1f1b", .choices = pt_schedule_names},
    {"parallel", "chunks",       PT_KEY_INTEGER,  AT(layout.chunks), .bounds = {1, PT_MAX_CHUNKS}},
    {"parallel", "loss",         PT_KEY_CHOICE,   AT(layout.loss), "parallel", .choices = pt_loss_place_names},
    {"parallel", "shard",        PT_KEY_CHOICE,   AT(layout.sharding), "none", .choices = pt_sharding_names},
    {"parallel", "offload",      PT_KEY_CHOICE,   AT(layout.offload), "none", .choices = pt_offload_names},
    {"parallel", "reduce",       PT_KEY_CHOICE,   AT(layout.reduce), "fp32", .choices = pt_reduce_names},
    {"parallel", "bucket_size",  PT_KEY_SIZE,     AT(layout.bucket_bytes)},
    {"parallel", "recompute",    PT_KEY_BOOLEAN,  AT(layout.recompute), "false"},
    {"parallel", "shares",       PT_KEY_REALS,    AT(layout.shares), "equal", NOT_NEGATIVE,
                                                  .alias = "equal", .alias_of = "", .takes_auto = true},

    {"device", "type",           PT_KEY_CHOICE,   AT(device.type), "auto", .choices = pt_device_type_names},
    {"device", "ids",            PT_KEY_INTEGERS, AT(device.ids), .bounds = {0, INT16_MAX}},
    {"device", "threads",        PT_KEY_INTEGER,  AT(device.threads), .bounds = {1, 1024}},
    {"device", "memory_limit",   PT_KEY_SIZES,    AT(device.memory_limits)},
    {"device", "autotune",       PT_KEY_BOOLEAN,  AT(device.autotune), "false"},
    {"device", "graphs",         PT_KEY_CHOICE,   AT(device.graphs), "auto", .choices = auto_or_boolean},
    {"device", "timeout",        PT_KEY_REAL,     AT(device.timeout), "600", POSITIVE},
    {"device", "transport",      PT_KEY_CHOICE,   AT(device.transport), "auto", .choices = transports},
    {"device", "attention",      PT_KEY_CHOICE,   AT(device.attention), "auto", .choices = attention_paths},

    {"output", "dir",            PT_KEY_TEXT,     AT(output.dir)},
    {"output", "log_every",      PT_KEY_INTEGER,  AT(output.log_every), "50", COUNT(1)},
    {"output", "eval_every",     PT_KEY_INTEGER,  AT(output.eval_every), COUNT(1)},
    {"output", "eval_samples",   PT_KEY_INTEGER,  AT(output.eval_samples), COUNT(1)},
    {"output", "sample_every",   PT_KEY_INTEGER,  AT(output.sample_every), COUNT(1)},
    {"output", "sample_prompt",  PT_KEY_TEXT,     AT(output.sample_prompt)},
    {"output", "checkpoint_every", PT_KEY_INTEGER, AT(output.checkpoint_every), COUNT(1)},
    {"output", "keep_checkpoints", PT_KEY_INTEGER, AT(output.keep_checkpoints), "2", COUNT(0)},
    {"output", "keep_every",     PT_KEY_INTEGER,  AT(output.keep_every), COUNT(1)},
    {"output", "snapshot_every", PT_KEY_REAL,     AT(output.snapshot_every), NOT_NEGATIVE},
    {"output", "async_save",     PT_KEY_BOOLEAN,  AT(output.async_save), "true"},
    {"output", "mlflow",         PT_KEY_TEXT,     AT(output.mlflow)},
    {"output", "trace",          PT_KEY_BOOLEAN,  AT(output.trace), "false"},
    {"output", "memory_log",     PT_KEY_BOOLEAN,  AT(output.memory_log), "false"},
};
/* clang-format on */

const int pt_key_count = PT_LENGTH(pt_keys);

/* Other trainers' names, which no count of typing errors would lead to ours. */
static const struct {
    const char *theirs, *ours;
} synonyms[] = {{"learning_rate", "lr"},
                {"epsilon", "eps"},
                {"max_grad_norm", "clip_norm"},
                {"grad_clip", "clip_norm"},
                {"batch", "batch_size"}};

static pt_status refuse_unknown(const char *section, const char *name) {
    pt_spelling here = {.typed = name}, anywhere = {.typed = name};
    const pt_key *elsewhere = NULL;
    for (const pt_key *key = pt_keys; key < pt_keys + pt_key_count; key++) {
        if (strcmp(key->section, section) == 0)
            pt_spelling_offer(&here, key->name);
        pt_spelling_offer(&anywhere, key->name);
        if (anywhere.nearest == key->name && (!elsewhere || strcmp(elsewhere->name, key->name) != 0))
            elsewhere = key;
    }
    pt_spelling foreign = {.typed = name};
    for (int i = 0; i < PT_LENGTH(synonyms) && strcmp(section, "train") == 0; i++) {
        pt_spelling_offer(&foreign, synonyms[i].theirs);
        if (foreign.distance <= 2 && foreign.distance < here.distance)
            return PT_REFUSE("unknown key '%s' in [train]; did you mean '%s'?", name, synonyms[i].ours);
    }
    if (elsewhere && anywhere.distance <= 1 && anywhere.distance < here.distance)
        return PT_REFUSE("unknown key '%s' in [%s]; did you mean '%s' in [%s]?", name, section,
                         elsewhere->name, elsewhere->section);
    if (pt_spelling_is_close(&here))
        return PT_REFUSE("unknown key '%s' in [%s]%s", name, section, pt_spelling_hint(&here).text);
    return PT_REFUSE("unknown key '%s' in [%s]; the nearest is '%s', and %s lists them all", name, section,
                     here.nearest, pt_install_path("docs/config.md").text);
}

pt_status pt_key_find(const char *section, const char *name, const pt_key **key) {
    for (*key = pt_keys; *key < pt_keys + pt_key_count; ++*key)
        if (strcmp((*key)->section, section) == 0 && strcasecmp((*key)->name, name) == 0)
            return PT_OK;
    return refuse_unknown(section, name);
}

bool pt_key_suits_model(const pt_key *key, const pt_config *config) {
    const pt_preset *preset = config->model.preset.type;
    return strcmp(key->section, "model") != 0 || key->offset == AT(model.preset.choice) ||
           (preset && pt_word_is_among(key->name, preset->keys));
}

static bool is_list(const pt_key *key) {
    return key->kind == PT_KEY_REALS || key->kind == PT_KEY_INTEGERS || key->kind == PT_KEY_SIZES;
}

static pt_status parse_numbers(const pt_key *key, const pt_words *words, pt_reals *numbers) {
    PT_NEW(numbers->items, words->count);
    for (; numbers->count < words->count; numbers->count++) {
        const char *word = words->items[numbers->count];
        if (key->kind == PT_KEY_SIZES) {
            int64_t bytes;
            PT_TRY(pt_parse_size(word, &bytes));
            numbers->items[numbers->count] = (double)bytes;
            continue;
        }
        PT_TRY(pt_parse_real(word, key->bounds, &numbers->items[numbers->count]));
        if (key->kind == PT_KEY_INTEGERS || key->kind == PT_KEY_SHAPE)
            PT_TRY(pt_parse_integer(word, key->bounds, &(int64_t){0}));
    }
    return PT_OK;
}

static pt_status store_shape(const pt_reals *numbers, pt_shape *shape) {
    if (numbers->count < 1 || numbers->count >= PT_MAX_RANK)
        return PT_REFUSE("a shape has 1 to %d sizes", PT_MAX_RANK - 1);
    for (shape->rank = 0; shape->rank < numbers->count; shape->rank++)
        shape->size[shape->rank] = (int64_t)numbers->items[shape->rank];
    return pt_shape_check(*shape);
}

/* Brackets are taken as separators, so that a list may be pasted from Python. */
static pt_status store_numbers(const pt_key *key, const char *text, void *field) {
    pt_words words = {0};
    pt_reals numbers = {0};
    pt_status status = pt_words_split(&words, text, ",()[]");
    if (status == PT_OK)
        status = parse_numbers(key, &words, is_list(key) ? field : &numbers);
    if (status == PT_OK && key->kind == PT_KEY_SHAPE)
        status = store_shape(&numbers, field);
    if (status == PT_OK && key->kind == PT_KEY_PAIR && numbers.count != 2)
        status = PT_REFUSE("it takes two numbers, as in %s", key->fallback);
    if (status == PT_OK && key->kind == PT_KEY_PAIR)
        memcpy(field, numbers.items, 2 * sizeof(double));
    pt_words_destroy(&words);
    free(numbers.items);
    return status;
}

static void clear(const pt_key *key, void *field) {
    static const size_t sizes[] = {[PT_KEY_INTEGER] = sizeof(int64_t),   [PT_KEY_REAL] = sizeof(double),
                                   [PT_KEY_BOOLEAN] = sizeof(bool),      [PT_KEY_CHOICE] = sizeof(int),
                                   [PT_KEY_TEXT] = sizeof(char *),       [PT_KEY_PATH] = sizeof(char *),
                                   [PT_KEY_WORDS] = sizeof(pt_words),    [PT_KEY_REALS] = sizeof(pt_reals),
                                   [PT_KEY_INTEGERS] = sizeof(pt_reals), [PT_KEY_SIZES] = sizeof(pt_reals),
                                   [PT_KEY_SIZE] = sizeof(int64_t),      [PT_KEY_PAIR] = 2 * sizeof(double),
                                   [PT_KEY_SHAPE] = sizeof(pt_shape),    [PT_KEY_DURATION] = sizeof(double)};
    if (key->kind == PT_KEY_TEXT || key->kind == PT_KEY_PATH)
        free(*(char **)field);
    if (key->kind == PT_KEY_WORDS)
        pt_words_destroy(field);
    if (is_list(key))
        free(((pt_reals *)field)->items);
    memset(field, 0, sizes[key->kind]);
}

pt_status pt_key_store(const pt_key *key, pt_config *config, const char *text) {
    void *field = (char *)config + key->offset;
    clear(key, field);
    if (!text || (key->takes_auto && strcasecmp(text, "auto") == 0))
        return PT_OK;
    if (key->alias && strcasecmp(text, key->alias) == 0)
        text = key->alias_of;
    switch (key->kind) {
    case PT_KEY_INTEGER:
        return pt_parse_integer(text, key->bounds, field);
    case PT_KEY_REAL:
        return pt_parse_real(text, key->bounds, field);
    case PT_KEY_SIZE:
        return pt_parse_size(text, field);
    case PT_KEY_DURATION:
        return pt_parse_duration(text, field);
    case PT_KEY_BOOLEAN:
        return pt_parse_boolean(text, field);
    case PT_KEY_CHOICE: {
        bool is_true; /* in any of its spellings */
        if (key->choices == auto_or_boolean && pt_parse_boolean(text, &is_true) == PT_OK)
            text = is_true ? "true" : "false";
        return pt_parse_choice(text, key->choices, field);
    }
    case PT_KEY_TEXT:
    case PT_KEY_PATH:
        if (key->offset == AT(data.encoding))
            PT_TRY(pt_unicode_check_encoding(text));
        return pt_text_set(field, "%s", text);
    case PT_KEY_WORDS:
        PT_TRY(pt_words_split(field, text, ","));
        return key->check ? key->check(field) : PT_OK;
    default:
        return store_numbers(key, text, field);
    }
}
