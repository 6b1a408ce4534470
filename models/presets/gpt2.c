/* transformers' GPT2LMHeadModel. */
#include "models/presets/presets.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static void write_layers(pt_preset_writer *writer, const pt_preset_options *preset) {
    int width = (int)preset->width;
    writer->scope = (pt_phrase){"transformer."};
    pt_preset_add(writer, "wte", "embedding %d %d", (int)preset->vocab, width);
    const char *stream = pt_preset_add(writer, "wpe", "positions %d", (int)preset->context);
    if (preset->dropout > 0)
        stream = pt_preset_add(writer, "drop", "dropout %.17g", preset->dropout);
    for (int block = 0; block < preset->layers; block++) {
        writer->scope = pt_phrase_of("transformer.h.%d.", block);
        pt_preset_add(writer, "ln_1", "layernorm");
        pt_preset_add(writer, "attn", "attention %d", (int)preset->heads);
        if (preset->dropout > 0)
            pt_preset_add(writer, "attn_dropout", "dropout %.17g", preset->dropout);
        stream = pt_preset_add(writer, "attn_add", "add with=%s", stream);
        pt_preset_add(writer, "ln_2", "layernorm");
        pt_preset_add(writer, "mlp.c_fc", "linear %d", 4 * width);
        pt_preset_add(writer, "mlp.act", "gelu approximate=tanh");
        pt_preset_add(writer, "mlp.c_proj", "linear %d", width);
        if (preset->dropout > 0)
            pt_preset_add(writer, "mlp.dropout", "dropout %.17g", preset->dropout);
        stream = pt_preset_add(writer, "mlp_add", "add with=%s", stream);
    }
    writer->scope = (pt_phrase){""};
    pt_preset_add(writer, "transformer.ln_f", "layernorm");
    pt_preset_add(writer, "lm_head", "linear %d bias=false tie=transformer.wte", (int)preset->vocab);
}

static void dress(const pt_preset_options *preset, pt_node *node) {
    pt_parameter *weight = &node->parameters[PT_WEIGHT];
    for (int i = 0; i < node->parameter_count && node->part[0]; i++)
        snprintf(node->parameters[i].name, sizeof weight->name, "%s.%s.%s", node->name,
                 strcmp(node->part, "qkv.") == 0 ? "c_attn" : "c_proj", i == PT_WEIGHT ? "weight" : "bias");
    if (weight->shape.rank < 2)
        return;
    /* What is added to the residual stream starts smaller in a deeper model. */
    pt_parameter_draw(weight, PT_NORMAL,
                      strstr(weight->name, "c_proj") ? 0.02 / sqrt(2.0 * (double)preset->layers) : 0.02);
    pt_parameter_draw(&node->parameters[PT_BIAS], PT_CONSTANT, 0);
    weight->is_transposed_in_file = node->type == &pt_linear_layer && node->tie < 0;
}

const pt_preset pt_gpt2_preset = {write_layers,
                                  dress,
                                  " layers width heads context vocab dropout ",
                                  .reads_tokens = true,
                                  .optional_prefix = "transformer.",
                                  .ignored = {"*.attn.bias", "*.attn.masked_bias"},
                                  .family = "gpt2"};
