/* transformers' BertForSequenceClassification, DistilBertForSequenceClassification and
 * ViTForImageClassification. */
#include "models/presets/presets.h"

/* What a library calls the layers of a block. */
typedef struct {
    const char *attention_norm, *up, *down, *norm;
} naming;

static const char *write_dropout(pt_preset_writer *writer, const char *name, double own,
                                 const pt_preset_options *preset) {
    double probability = own >= 0 ? own : preset->dropout;
    if (probability > 0)
        pt_preset_add(writer, name, "dropout %.15g", probability);
    return writer->status == PT_OK ? writer->layers[writer->count - 1].name : "";
}

static const char *write_norm(pt_preset_writer *writer, const char *name, const pt_preset_options *preset) {
    return pt_preset_add(writer, name, "layernorm eps=%.15g", preset->classifier.norm_epsilon);
}

static void write_linear(pt_preset_writer *writer, const char *name, int64_t width,
                         const pt_preset_options *preset) {
    pt_preset_add(writer, name, "linear %lld std=%.9g", (long long)width, pt_preset_std(preset));
}

static void write_attention(pt_preset_writer *writer, const pt_preset_options *preset) {
    const pt_classifier_details *details = &preset->classifier;
    pt_preset_add(writer, "attention", "attention %d causal=false names=%s dropout=%.15g%s std=%.9g",
                  (int)preset->heads, preset->type->family,
                  details->attention_dropout >= 0 ? details->attention_dropout : preset->dropout,
                  details->has_qkv_bias ? "" : " bias=false out_bias=true", pt_preset_std(preset));
    if (preset->type != &pt_distilbert_preset)
        write_dropout(writer, "attention_dropout", -1, preset);
}

static const char *write_feed_forward(pt_preset_writer *writer, const char *up, const char *down,
                                      const char *stream, const pt_preset_options *preset) {
    write_linear(writer, up, pt_preset_hidden(preset), preset);
    pt_preset_add(writer, "act", "%s", preset->classifier.activation);
    write_linear(writer, down, preset->width, preset);
    write_dropout(writer, "dropout", -1, preset);
    return pt_preset_add(writer, "add", "add with=%s", stream);
}

static void write_text_encoder(pt_preset_writer *writer, const char *blocks, naming names,
                               const pt_preset_options *preset) {
    const pt_classifier_details *details = &preset->classifier;
    double std = pt_preset_std(preset);
    writer->scope = pt_phrase_of("%sembeddings.", preset->type->optional_prefix);
    pt_preset_add(writer, "word_embeddings", "embedding %d %d padding_idx=%d std=%.9g", (int)preset->vocab,
                  (int)preset->width, (int)details->padding, std);
    if (details->token_types > 0)
        pt_preset_add(writer, "token_type_embeddings", "token_types %d std=%.9g", (int)details->token_types,
                      std);
    pt_preset_add(writer, "position_embeddings", "positions %d std=%.9g", (int)preset->context, std);
    write_norm(writer, "LayerNorm", preset);
    const char *stream = write_dropout(writer, "dropout", -1, preset);
    for (int block = 0; block < preset->layers; block++) {
        writer->scope = pt_phrase_of("%s%s.layer.%d.", preset->type->optional_prefix, blocks, block);
        write_attention(writer, preset);
        pt_preset_add(writer, "attention_add", "add with=%s", stream);
        write_feed_forward(writer, names.up, names.down, write_norm(writer, names.attention_norm, preset),
                           preset);
        stream = write_norm(writer, names.norm, preset);
    }
    writer->scope = (pt_phrase){""};
    pt_preset_add(writer, "pool", "pool first");
}

static void write_text_head(pt_preset_writer *writer, const char *activation,
                            const pt_preset_options *preset) {
    write_linear(writer, preset->type->head[0], preset->width, preset);
    pt_preset_add(writer, "act", "%s", activation);
    write_dropout(writer, "dropout", preset->classifier.head_dropout, preset);
    write_linear(writer, "classifier", preset->classes, preset);
}

static void write_bert(pt_preset_writer *writer, const pt_preset_options *preset) {
    write_text_encoder(
        writer, "encoder",
        (naming){"attention.output.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"},
        preset);
    write_text_head(writer, "tanh", preset);
}

static void write_distilbert(pt_preset_writer *writer, const pt_preset_options *preset) {
    write_text_encoder(writer, "transformer",
                       (naming){"sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"}, preset);
    write_text_head(writer, "relu", preset);
}

/* Only the class token's row reaches the head, so the last norm comes after the pool. */
static void write_vit(pt_preset_writer *writer, const pt_preset_options *preset) {
    int patch = (int)preset->classifier.patch;
    writer->scope = (pt_phrase){"vit."};
    pt_preset_add(writer, "embeddings.patch_embeddings.projection", "conv2d %d kernel=%d stride=%d std=%.9g",
                  (int)preset->width, patch, patch, pt_preset_std(preset));
    pt_preset_add(writer, "embeddings.patches", "transpose");
    pt_preset_add(writer, "embeddings", "class_token std=%.9g", pt_preset_std(preset));
    const char *stream = write_dropout(writer, "embeddings.dropout", -1, preset);
    for (int block = 0; block < preset->layers; block++) {
        writer->scope = pt_phrase_of("vit.encoder.layer.%d.", block);
        write_norm(writer, "layernorm_before", preset);
        write_attention(writer, preset);
        stream = pt_preset_add(writer, "attention_add", "add with=%s", stream);
        write_norm(writer, "layernorm_after", preset);
        stream = write_feed_forward(writer, "intermediate.dense", "output.dense", stream, preset);
    }
    writer->scope = (pt_phrase){""};
    pt_preset_add(writer, "pool", "pool first");
    write_norm(writer, "vit.layernorm", preset);
    write_linear(writer, "classifier", preset->classes, preset);
}

#define TEXT_KEYS " layers width heads hidden context vocab dropout init_std classes "
#define DETAILS(types) .classifier_details = {"gelu", 1e-12, -1, -1, (types), 0, 16, true}

const pt_preset pt_bert_preset = {write_bert,
                                  TEXT_KEYS,
                                  "classifier.weight",
                                  0.1,
                                  true,
                                  "bert.",
                                  {"cls.*", "*.position_ids"},
                                  "bert",
                                  .head = {"bert.pooler.dense", "classifier"},
                                  DETAILS(2)};
const pt_preset pt_distilbert_preset = {write_distilbert,
                                        TEXT_KEYS,
                                        "classifier.weight",
                                        0.1,
                                        true,
                                        "distilbert.",
                                        {"vocab_*", "*.position_ids"},
                                        "distilbert",
                                        .head = {"pre_classifier", "classifier"},
                                        DETAILS(0)};
const pt_preset pt_vit_preset = {write_vit,
                                 " layers width heads hidden dropout init_std classes ",
                                 "classifier.weight",
                                 0,
                                 false,
                                 "vit.",
                                 {"*pooler.dense.*", "*.mask_token"},
                                 "vit",
                                 .head = {"classifier"},
                                 DETAILS(0)};
