/* transformers' GPT2LMHeadModel. */
#include "models/presets/presets.h"

#include <math.h>

static void write_layers(pt_preset_writer *writer, const pt_preset_options *preset) {
    int width = (int)preset->width;
    /* What is added to the residual stream starts smaller in a deeper model. */
    double std = pt_preset_std(preset), out_std = (float)(std / sqrt(2.0 * (double)preset->layers));
    pt_phrase dropout = preset->attention_dropout > 0
                            ? pt_phrase_of(" dropout=%.17g", preset->attention_dropout)
                            : (pt_phrase){""};
    writer->scope = (pt_phrase){"transformer."};
    pt_preset_add(writer, "wte", "embedding %d %d std=%.9g", (int)preset->vocab, width, std);
    const char *stream = pt_preset_add(writer, "wpe", "positions %d std=%.9g", (int)preset->context, std);
    if (preset->dropout > 0)
        stream = pt_preset_add(writer, "drop", "dropout %.17g", preset->dropout);
    for (int block = 0; block < preset->layers; block++) {
        writer->scope = pt_phrase_of("transformer.h.%d.", block);
        pt_preset_add(writer, "ln_1", "layernorm");
        pt_preset_add(writer, "attn", "attention %d names=gpt2 std=%.9g out_std=%.9g%s", (int)preset->heads,
                      std, out_std, dropout.text);
        if (preset->dropout > 0)
            pt_preset_add(writer, "attn_dropout", "dropout %.17g", preset->dropout);
        stream = pt_preset_add(writer, "attn_add", "add with=%s", stream);
        pt_preset_add(writer, "ln_2", "layernorm");
        pt_preset_add(writer, "mlp.c_fc", "linear %d transposed=true std=%.9g", 4 * width, std);
        pt_preset_add(writer, "mlp.act", "gelu approximate=tanh");
        pt_preset_add(writer, "mlp.c_proj", "linear %d transposed=true std=%.9g", width, out_std);
        if (preset->dropout > 0)
            pt_preset_add(writer, "mlp.dropout", "dropout %.17g", preset->dropout);
        stream = pt_preset_add(writer, "mlp_add", "add with=%s", stream);
    }
    writer->scope = (pt_phrase){""};
    pt_preset_add(writer, "transformer.ln_f", "layernorm");
    pt_preset_add(writer, "lm_head", "linear %d bias=false tie=transformer.wte", (int)preset->vocab);
}

const pt_preset pt_gpt2_preset = {write_layers,
                                  " layers width heads context vocab dropout attention_dropout init_std ",
                                  .reads_tokens = true,
                                  .optional_prefix = "transformer.",
                                  .ignored = {"*.attn.bias", "*.attn.masked_bias"},
                                  .family = "gpt2"};
