#include "launch/job/classifier_config.h"

#include "launch/config/config.h"
#include "models/presets/presets.h"
#include "runtime/io/formats/json.h"

#include <float.h>
#include <string.h>

/* A family's keys for its three dropouts. */
typedef struct {
    const char *hidden, *attention, *head;
} dropout_keys;

static dropout_keys dropout_keys_of(const pt_preset *preset) {
    return preset == &pt_distilbert_preset
               ? (dropout_keys){"dropout", "attention_dropout", "seq_classif_dropout"}
               : (dropout_keys){"hidden_dropout_prob", "attention_probs_dropout_prob",
                                preset == &pt_bert_preset ? "classifier_dropout" : NULL};
}

static pt_status adopt_activation(const json_t *document, pt_preset_options *preset) {
    static const char *const layers[][2] = {{"gelu gelu_python", "gelu"},
                                            {"gelu_new gelu_fast gelu_pytorch_tanh", "gelu approximate=tanh"},
                                            {"relu", "relu"},
                                            {"silu swish", "silu"}};
    const char *key = preset->type == &pt_distilbert_preset ? "activation" : "hidden_act",
               *name = pt_json_text_or(document, key, preset->classifier.activation);
    for (int i = 0; i < PT_LENGTH(layers); i++)
        if (pt_word_is_among(name, layers[i][0])) {
            preset->classifier.activation = layers[i][1];
            return PT_OK;
        }
    return PT_REFUSE("its %s is %.40s, and the preset has gelu, gelu_new, relu and silu", key, name);
}

/* model.dropout stands for all three. */
static pt_status adopt_dropouts(const json_t *document, pt_config *config) {
    pt_preset_options *preset = &config->model.preset;
    dropout_keys keys = dropout_keys_of(preset->type);
    if (pt_config_text(config, "model", "dropout"))
        return PT_OK;
    PT_TRY(pt_json_read_number(document, keys.hidden, 0, &preset->dropout));
    PT_TRY(pt_json_read_number(document, keys.attention, 0, &preset->classifier.attention_dropout));
    return keys.head ? pt_json_read_number(document, keys.head, 0, &preset->classifier.head_dropout) : PT_OK;
}

static pt_status adopt_transformer(const json_t *document, pt_config *config) {
    pt_preset_options *preset = &config->model.preset;
    pt_classifier_details *details = &preset->classifier;
    const char *positions = pt_json_text_or(document, "position_embedding_type", "absolute");
    if (strcmp(positions, "absolute") != 0)
        return PT_REFUSE("its position_embedding_type is %.40s, and the preset has only absolute", positions);
    if (json_is_true(json_object_get(document, "is_decoder")) ||
        json_object_size(json_object_get(document, "pruned_heads")) > 0)
        return PT_REFUSE("it is a decoder or has pruned heads, and the preset is a whole encoder");
    if (preset->type != &pt_distilbert_preset)
        PT_TRY(pt_json_read_number(document, "layer_norm_eps", FLT_MIN, &details->norm_epsilon));
    if (preset->type == &pt_bert_preset)
        PT_TRY(pt_json_read_count(document, "type_vocab_size", 1, &details->token_types));
    PT_TRY(pt_json_read_count(document, "patch_size", 1, &details->patch));
    details->padding = json_is_null(json_object_get(document, "pad_token_id")) ? -1 : 0;
    PT_TRY(pt_json_read_count(document, "pad_token_id", 0, &details->padding));
    details->has_qkv_bias =
        preset->type != &pt_vit_preset || !json_is_false(json_object_get(document, "qkv_bias"));
    return adopt_dropouts(document, config);
}

static pt_status adopt_resnet(const json_t *document, pt_classifier_details *details) {
    const json_t *widths = json_object_get(document, "hidden_sizes"),
                 *depths = json_object_get(document, "depths");
    const char *type = pt_json_text_or(document, "layer_type", "bottleneck");
    details->stage_count = (int64_t)json_array_size(widths);
    if (details->stage_count == 0 || details->stage_count > PT_MOST_RESNET_STAGES ||
        json_array_size(depths) != json_array_size(widths))
        return PT_REFUSE("its hidden_sizes and depths aren't two lists of 1 to %d stages",
                         PT_MOST_RESNET_STAGES);
    for (size_t i = 0; i < json_array_size(widths); i++) {
        details->widths[i] = json_integer_value(json_array_get(widths, i));
        details->depths[i] = json_integer_value(json_array_get(depths, i));
        if (details->widths[i] < 4 || details->widths[i] > INT32_MAX || details->depths[i] < 1 ||
            details->depths[i] > PT_MOST_BLOCKS)
            return PT_REFUSE("its stage %d hasn't a width from 4 up, and 1 to %d blocks", (int)i,
                             PT_MOST_BLOCKS);
    }
    if (!pt_word_is_among(type, "basic bottleneck"))
        return PT_REFUSE("its layer_type is %.40s, and the preset has basic and bottleneck", type);
    details->is_bottleneck = strcmp(type, "bottleneck") == 0;
    details->strides_in_first_stage = json_is_true(json_object_get(document, "downsample_in_first_stage"));
    details->strides_before_bottleneck = json_is_true(json_object_get(document, "downsample_in_bottleneck"));
    return pt_json_read_count(document, "embedding_size", 1, &details->stem);
}

static const char *const problems[] = {[PT_CROSS_ENTROPY] = "single_label_classification",
                                       [PT_MSE] = "regression",
                                       [PT_BCE] = "multi_label_classification"};

pt_status pt_classifier_config_adopt(const json_t *document, pt_config *config) {
    pt_preset_options *preset = &config->model.preset;
    const char *problem =
        pt_json_text_or(document, "problem_type",
                        json_object_size(json_object_get(document, "id2label")) == 1 ? problems[PT_MSE] : "");
    for (int loss = PT_MSE; loss <= PT_BCE; loss++)
        if (strcmp(problem, problems[loss]) == 0)
            PT_TRY(pt_config_choose(config, "train", "loss", pt_loss_names[loss]));
    PT_TRY(adopt_activation(document, preset));
    return preset->type == &pt_resnet_preset ? adopt_resnet(document, &preset->classifier)
                                             : adopt_transformer(document, config);
}

/* A preset's other details are transformers' defaults, but for a ResNet's, which a reader needs. */
void pt_classifier_config_describe(const pt_config *config, json_t *document) {
    const pt_preset_options *preset = &config->model.preset;
    const pt_classifier_details *details = &preset->classifier;
    if (preset->type == &pt_resnet_preset) {
        json_t *widths = json_array(), *depths = json_array();
        for (int i = 0; i < details->stage_count; i++) {
            json_array_append_new(widths, json_integer(details->widths[i]));
            json_array_append_new(depths, json_integer(details->depths[i]));
        }
        json_object_update_new(document, json_pack("{s:o, s:o}", "hidden_sizes", widths, "depths", depths));
    } else if (!config->origin.model || pt_config_text(config, "model", "dropout")) {
        dropout_keys keys = dropout_keys_of(preset->type);
        for (const char *const *key = (const char *[]){keys.hidden, keys.attention, keys.head, NULL}; *key;
             key++)
            json_object_set_new(document, *key, json_real(preset->dropout));
    }
}

pt_status pt_classifier_config_read_classes(const json_t *document, pt_words *classes) {
    const json_t *names = json_object_get(document, "id2label");
    bool has_own = false;
    for (int i = 0; (size_t)i < json_object_size(names); i++) {
        const char *name = json_string_value(json_object_get(names, pt_phrase_of("%d", i).text));
        if (!name)
            return PT_REFUSE("its id2label has no name for class %d", i);
        has_own |= strcmp(name, pt_phrase_of("LABEL_%d", i).text) != 0;
        PT_TRY(pt_words_append(classes, name));
    }
    if (!has_own)
        pt_words_destroy(classes);
    return PT_OK;
}

void pt_classifier_config_describe_data(const pt_config *config, const pt_schema *schema, int64_t outputs,
                                        json_t *document) {
    const pt_words *known = config->loss.kind == PT_CROSS_ENTROPY ? &schema->classes : &config->data.label;
    json_t *names = json_object(), *numbers = json_object();
    for (int i = 0; i < outputs; i++) {
        pt_phrase usual = pt_phrase_of("LABEL_%d", i);
        const char *name = i < known->count ? known->items[i] : usual.text;
        json_object_set_new(names, pt_phrase_of("%d", i).text, json_string(name));
        json_object_set_new(numbers, name, json_integer(i));
    }
    json_object_update_new(document, json_pack("{s:o, s:o, s:s}", "id2label", names, "label2id", numbers,
                                               "problem_type", problems[config->loss.kind]));
    json_object_del(document, "num_labels");
    json_object_del(document, "_num_labels");
    const int64_t *size = schema->shape.size;
    if (schema->shape.rank == 3)
        json_object_set_new(document, "num_channels", json_integer(size[0]));
    if (config->model.preset.type == &pt_vit_preset)
        json_object_set_new(document, "image_size",
                            size[1] == size[2] ? json_integer(size[1])
                                               : json_pack("[II]", (json_int_t)size[1], (json_int_t)size[2]));
}
