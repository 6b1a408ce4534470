#include "launch/job/model_config.h"

#include "launch/config/config.h"
#include "launch/config/schema.h"
#include "models/presets/presets.h"

#include "launch/job/classifier_config.h"
#include "runtime/io/formats/json.h"
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A key of [model], and its name in config.json. */
typedef struct {
    const char *ours, *theirs;
    bool is_needed;
    bool shapes_tensors; /* so it may differ where train.init_skip leaves those out */
} size;

/* clang-format off */
static const size gpt2_sizes[] = {
    {"heads",    "n_head"},
    {"layers",   "n_layer",                 .shapes_tensors = true},
    {"width",    "n_embd",                  .shapes_tensors = true},
    {"context",  "n_positions",             .shapes_tensors = true},
    {"vocab",    "vocab_size",              .shapes_tensors = true},
    {NULL},
};

static const size llama_sizes[] = {
    {"heads",    "num_attention_heads",     .is_needed = true},
    {"kv_heads", "num_key_value_heads",                        .shapes_tensors = true},
    {"layers",   "num_hidden_layers",       .is_needed = true, .shapes_tensors = true},
    {"width",    "hidden_size",             .is_needed = true, .shapes_tensors = true},
    {"hidden",   "intermediate_size",       .is_needed = true, .shapes_tensors = true},
    {"vocab",    "vocab_size",              .is_needed = true, .shapes_tensors = true},
    {NULL},
};

static const size bert_sizes[] = {
    {"context",  "max_position_embeddings", .is_needed = true, .shapes_tensors = true},
    {"vocab",    "vocab_size",              .is_needed = true, .shapes_tensors = true},
    {"heads",    "num_attention_heads",     .is_needed = true},
    {"layers",   "num_hidden_layers",       .is_needed = true, .shapes_tensors = true},
    {"width",    "hidden_size",             .is_needed = true, .shapes_tensors = true},
    {"hidden",   "intermediate_size",       .is_needed = true, .shapes_tensors = true},
    {NULL},
};
enum { VIT_SIZES = 2, NO_SIZES = PT_LENGTH(bert_sizes) - 1 }; /* from which on they are BERT's */
static const size distilbert_sizes[] = {
    {"context",  "max_position_embeddings", .is_needed = true, .shapes_tensors = true},
    {"vocab",    "vocab_size",              .is_needed = true, .shapes_tensors = true},
    {"heads",    "n_heads",                 .is_needed = true},
    {"layers",   "n_layers",                .is_needed = true, .shapes_tensors = true},
    {"width",    "dim",                     .is_needed = true, .shapes_tensors = true},
    {"hidden",   "hidden_dim",              .is_needed = true, .shapes_tensors = true},
    {NULL},
};

typedef struct {
    const char *type, *preset, *architecture;
    const size *sizes;
    int64_t positions; /* where the file doesn't say */
} family;

enum { GPT2, LLAMA, MISTRAL, QWEN2, QWEN3, BERT, DISTILBERT, VIT, RESNET };

static const family families[] = {
    [GPT2]    = {"gpt2",    "gpt2",  "GPT2LMHeadModel",    gpt2_sizes},
    [LLAMA]   = {"llama",   "llama", "LlamaForCausalLM",   llama_sizes, 2048},
    [MISTRAL] = {"mistral", "llama", "MistralForCausalLM", llama_sizes, 131072},
    [QWEN2]   = {"qwen2",   "llama", "Qwen2ForCausalLM",   llama_sizes, 32768},
    [QWEN3]   = {"qwen3",   "llama", "Qwen3ForCausalLM",   llama_sizes, 32768},

    [BERT]       = {"bert",       "bert",       "BertForSequenceClassification",       bert_sizes},
    [DISTILBERT] = {"distilbert", "distilbert", "DistilBertForSequenceClassification", distilbert_sizes},
    [VIT]        = {"vit",        "vit",        "ViTForImageClassification",           bert_sizes + VIT_SIZES},
    [RESNET]     = {"resnet",     "resnet",     "ResNetForImageClassification",        bert_sizes + NO_SIZES},
};
/* clang-format on */

static bool is_true(const json_t *object, const char *key) {
    return json_is_true(pt_json_field(object, key));
}

static const family *family_named(const char *type) {
    for (const family *next = families; next < families + PT_LENGTH(families); next++)
        if (strcmp(next->type, type) == 0)
            return next;
    return NULL;
}

static double value_of(const pt_config *config, const char *name) {
    const pt_key *key;
    if (pt_key_find("model", name, &key) != PT_OK)
        return NAN;
    const void *field = (const char *)config + key->offset;
    const pt_preset_options *preset = &config->model.preset;
    return field == &preset->hidden                              ? (double)pt_preset_hidden(preset)
           : field == &preset->kv_heads && preset->kv_heads == 0 ? (double)preset->heads
           : key->kind == PT_KEY_BOOLEAN                         ? *(const bool *)field
           : key->kind == PT_KEY_REAL                            ? *(const double *)field
                                                                 : (double)*(const int64_t *)field;
}

static pt_status adopt_size(pt_config *config, size size, double wanted) {
    bool is_truth = strcmp(size.ours, "tie") == 0;
    pt_phrase text =
        is_truth ? pt_phrase_of("%s", wanted != 0 ? "true" : "false") : pt_phrase_of("%.15g", wanted);
    const char *own = pt_config_text(config, "model", size.ours);
    if (!own)
        return PT_AT(pt_config_set(config, "model", size.ours, text.text), "its %s", size.theirs);
    if (wanted != value_of(config, size.ours) && config->model.lora.rank > 0 &&
        strcmp(size.ours, "layers") == 0)
        return PT_REFUSE("its %s is %s, and PEFT would put the adapters on all of those; leave model.layers "
                         "out, or train without [lora]",
                         size.theirs, text.text);
    if (wanted == value_of(config, size.ours) || config->train.resumed_folder ||
        (size.shapes_tensors && config->train.init_skip.count > 0))
        return PT_OK;
    return PT_REFUSE("its %s is %s, but the model has %s; set model.%s to that, or leave it out", size.theirs,
                     text.text, own, size.ours);
}

static pt_status check_gpt2(const json_t *document) {
    const char *activation = pt_json_text_or(document, "activation_function", "gelu_new");
    double epsilon = 1e-5;
    PT_TRY(pt_json_read_number(document, "layer_norm_epsilon", 0, &epsilon));
    if (strcmp(activation, "gelu_new") != 0 && strcmp(activation, "gelu_pytorch_tanh") != 0)
        return PT_REFUSE("its activation_function is %s, and the preset has only gelu_new", activation);
    if ((float)epsilon != 1e-5F)
        return PT_REFUSE("its layer_norm_epsilon is %g, and the preset has only 1e-5", epsilon);
    if (is_true(document, "scale_attn_by_inverse_layer_idx") ||
        json_is_false(pt_json_field(document, "scale_attn_weights")))
        return PT_REFUSE("it scales attention otherwise than the preset does");
    if (json_is_false(pt_json_field(document, "tie_word_embeddings")))
        return PT_REFUSE("its tie_word_embeddings is false, and the preset ties its head");
    return PT_OK;
}

/* transformers 4 has rope_theta beside rope_scaling, and 5 has both in rope_parameters. */
static pt_status adopt_rope(const json_t *document, pt_config *config) {
    pt_llama_details *details = &config->model.preset.details;
    const json_t *rope = json_object_size(pt_json_field(document, "rope_scaling")) > 0
                             ? pt_json_field(document, "rope_scaling")
                             : pt_json_field(document, "rope_parameters");
    const char *type = pt_json_text_or(rope, "rope_type", pt_json_text_or(rope, "type", "default"));
    bool is_llama_3 = strcmp(type, "llama3") == 0, is_scaled = is_llama_3 || strcmp(type, "linear") == 0;
    if (!is_scaled && strcmp(type, "default") != 0)
        return PT_REFUSE("its rope_type is %.40s, and ptrain has default, linear and llama3", type);
    if (pt_json_field(rope, "full_attention") || pt_json_field(rope, "sliding_attention"))
        return PT_REFUSE("its rope_parameters differ from layer to layer, which ptrain doesn't compute");
    double theta = 10000, part = 1;
    for (const json_t *const *object = (const json_t *[]){document, rope, NULL}; *object; object++) {
        PT_TRY(pt_json_read_number(*object, "rope_theta", 1, &theta));
        PT_TRY(pt_json_read_number(*object, "partial_rotary_factor", 0, &part));
    }
    if (part != 1)
        return PT_REFUSE("its partial_rotary_factor is %g, and ptrain rotates whole heads", part);
    if (is_scaled)
        PT_TRY(pt_json_read_number(rope, "factor", 1, &details->rope_factor));
    if (is_llama_3) {
        PT_TRY(pt_json_read_number(rope, "low_freq_factor", 0, &details->rope_low));
        PT_TRY(pt_json_read_number(rope, "high_freq_factor", 0, &details->rope_high));
        PT_TRY(pt_json_read_count(rope, "original_max_position_embeddings", 1, &details->rope_context));
    }
    if ((is_scaled && details->rope_factor == 0) ||
        (is_llama_3 && (details->rope_context == 0 || details->rope_high <= details->rope_low)))
        return PT_REFUSE("its %s scaling of RoPE lacks a factor or a length", type);
    return adopt_size(config, (size){"rope_theta", "rope_theta"}, theta);
}

static pt_status adopt_window(const json_t *document, const family *family, pt_preset_options *preset) {
    pt_llama_details *details = &preset->details;
    bool is_mistral = family == &families[MISTRAL];
    if (family == &families[LLAMA] || (!is_mistral && !is_true(document, "use_sliding_window")))
        return PT_OK;
    int64_t first = is_mistral ? 0 : 28;
    details->window = json_object_get(document, "sliding_window") ? 0 : 4096;
    PT_TRY(pt_json_read_count(document, "sliding_window", 1, &details->window));
    if (!is_mistral)
        PT_TRY(pt_json_read_count(document, "max_window_layers", 0, &first));
    const json_t *types = pt_json_field(document, "layer_types");
    for (int block = 0; block < preset->layers; block++) {
        const char *type = json_string_value(json_array_get(types, (size_t)block));
        details->slides[block] = type ? strcmp(type, "sliding_attention") == 0 : block >= first;
        if (type && !details->slides[block] && strcmp(type, "full_attention") != 0)
            return PT_REFUSE("its layer_types has %.40s, and ptrain has full_attention and sliding_attention",
                             type);
    }
    return PT_OK;
}

static pt_status adopt_llama(const json_t *document, const family *family, pt_config *config) {
    pt_preset_options *preset = &config->model.preset;
    pt_llama_details *details = &preset->details;
    const char *activation = pt_json_text_or(document, "hidden_act", "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        return PT_REFUSE("its hidden_act is %.40s, and the preset has only silu", activation);
    bool is_qwen3 = family == &families[QWEN3],
         has_bias = (family == &families[LLAMA] || is_qwen3) && is_true(document, "attention_bias");
    *details = (pt_llama_details){.head_size = is_qwen3 ? 128 : 0,
                                  .norm_epsilon = 1e-6,
                                  .has_qkv_bias = has_bias || family == &families[QWEN2],
                                  .has_out_bias = has_bias,
                                  .has_mlp_bias = family == &families[LLAMA] && is_true(document, "mlp_bias"),
                                  .has_qk_norm = is_qwen3,
                                  .padding = json_integer_value(pt_json_field(document, "pad_token_id"))};
    details->padding += details->padding < 0 ? preset->vocab : 0;
    details->has_padding = json_is_integer(pt_json_field(document, "pad_token_id")) &&
                           details->padding >= 0 && details->padding < preset->vocab;
    PT_TRY(pt_json_read_count(document, "head_dim", 1, &details->head_size));
    PT_TRY(pt_json_read_number(document, "rms_norm_eps", FLT_MIN, &details->norm_epsilon));
    PT_TRY(pt_json_read_number(document, "attention_dropout", 0, &details->attention_dropout));
    int64_t positions = family->positions;
    PT_TRY(pt_json_read_count(document, "max_position_embeddings", 1, &positions));
    if (!pt_config_text(config, "model", "context")) /* no weight depends on it */
        PT_TRY(adopt_size(config, (size){"context", "max_position_embeddings"}, (double)positions));
    PT_TRY(adopt_size(config, (size){"tie", "tie_word_embeddings", .shapes_tensors = true},
                      is_true(document, "tie_word_embeddings")));
    PT_TRY(adopt_rope(document, config));
    return adopt_window(document, family, preset);
}

bool pt_model_config_suits(const json_t *document, const pt_config *config) {
    const char *type = pt_json_text_or(document, "model_type", "");
    const family *family = family_named(type);
    const pt_preset *preset = config->model.preset.type;
    if (preset && !preset->family)
        return !*type || strcmp(type, "timm_wrapper") == 0;
    return family && (!preset || strcmp(preset->family, family->preset) == 0);
}

static pt_status refuse_type(const json_t *document, const pt_config *config) {
    const char *type = pt_json_text_or(document, "model_type", NULL);
    if (type && family_named(type))
        return PT_REFUSE("it describes a %s, and model.preset is %s; leave [model] out, as with the override "
                         "model.preset=",
                         type, pt_config_text(config, "model", "preset"));
    return PT_REFUSE("%s; ptrain reads the model_types gpt2, llama, mistral, qwen2, qwen3, bert, distilbert, "
                     "vit and resnet, and under model.preset, "
                     "ResNets and VGGs with torchvision's names, such as hf:timm/resnet18.a1_in1k",
                     type ? pt_phrase_of("it describes a transformers %.40s", type).text
                          : "it has no model_type");
}

pt_status pt_model_config_adopt(const json_t *document, pt_config *config) {
    if (!pt_model_config_suits(document, config))
        return refuse_type(document, config);
    const family *family = family_named(pt_json_text_or(document, "model_type", ""));
    if (!family)
        return PT_OK;
    if (pt_json_field(document, "quantization_config"))
        return PT_REFUSE("it has a quantization_config, and ptrain reads no quantised weights; name the "
                         "model that they were made from");
    const char *architecture = json_string_value(json_array_get(pt_json_field(document, "architectures"), 0));
    const char *task = architecture ? strstr(architecture, "For") : NULL;
    if (task && config->train.init_skip.count == 0 &&
        !(family >= &families[BERT] ? strcmp(task, strstr(family->architecture, "For")) == 0 ||
                                          pt_word_is_among(task, "ForMaskedLM ForPreTraining")
                                    : strstr(task, "ForCausalLM") != NULL))
        return PT_REFUSE("it describes a %.60s, and ptrain has only the %s", architecture,
                         family->architecture);
    if (!config->model.preset.type)
        PT_TRY(pt_config_set_preset(config, family->preset));
    for (const size *size = family->sizes; size->ours; size++) {
        int64_t count = 0;
        PT_TRY(pt_json_read_count(document, size->theirs, 1, &count));
        if (count == 0 && size->is_needed)
            return PT_REFUSE("it has no %s", size->theirs);
        if (count > 0)
            PT_TRY(adopt_size(config, *size, (double)count));
    }
    if (family >= &families[BERT])
        return pt_classifier_config_adopt(document, config);
    return family == &families[GPT2] ? check_gpt2(document) : adopt_llama(document, family, config);
}

static json_t *describe_llama(const pt_config *config, const json_t *origin) {
    const pt_preset_options *preset = &config->model.preset;
    json_t *document =
        json_pack("{s:b, s:I, s:f}", "tie_word_embeddings", preset->tie, "max_position_embeddings",
                  (json_int_t)pt_max(preset->context,
                                     json_integer_value(pt_json_field(origin, "max_position_embeddings"))),
                  "rms_norm_eps", preset->details.norm_epsilon);
    if (!origin)
        json_object_set_new(document, "rope_theta", json_real(preset->rope_theta));
    if (pt_json_field(origin, "layer_types")) {
        json_t *types = json_array();
        for (int block = 0; block < preset->layers; block++)
            json_array_append_new(
                types, json_string(preset->details.slides[block] ? "sliding_attention" : "full_attention"));
        json_object_set_new(document, "layer_types", types);
    }
    return document;
}

json_t *pt_model_config_describe(const pt_config *config) {
    const pt_preset_options *preset = &config->model.preset;
    const json_t *origin = config->origin.model;
    if (!preset->type || !preset->type->family)
        return NULL;
    const family *family = family_named(pt_json_text_or(origin, "model_type", preset->type->family));
    json_t *document = origin ? json_deep_copy(origin) : json_pack("{s:s}", "model_type", family->type);
    json_object_set_new(document, "architectures", json_pack("[s]", family->architecture));
    for (const size *size = family->sizes; size->ours; size++)
        json_object_set_new(document, size->theirs, json_integer((json_int_t)value_of(config, size->ours)));
    if (family >= &families[BERT])
        pt_classifier_config_describe(config, document);
    else if (family != &families[GPT2])
        json_object_update_new(document, describe_llama(config, origin));
    else if (!origin || pt_config_text(config, "model", "dropout") || preset->attention_dropout > 0)
        json_object_update_new(document,
                               json_pack("{s:f, s:f, s:f}", "embd_pdrop", preset->dropout, "resid_pdrop",
                                         preset->dropout, "attn_pdrop", preset->attention_dropout));
    pt_model_config_set_type(document, PT_F32);
    return document;
}

void pt_model_config_set_type(json_t *document, pt_type type) {
    const char *name = type == PT_BF16 ? "bfloat16" : type == PT_F16 ? "float16" : "float32";
    json_object_set_new(document, "dtype", json_string(name));
    json_object_set_new(document, "torch_dtype", json_string(name)); /* as transformers 4 calls it */
}
