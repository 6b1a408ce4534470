/* transformers' LlamaForCausalLM, and with their details, its Mistral, Qwen2 and Qwen3. */
#include "models/presets/presets.h"

static const char *truth(bool value) {
    return value ? "true" : "false";
}

static pt_phrase attention_of(const pt_preset_options *preset, double epsilon, int block) {
    const pt_llama_details *details = &preset->details;
    pt_phrase text = pt_phrase_of("attention %d split=true bias=%s rope=%.15g std=%.9g", (int)preset->heads,
                                  truth(details->has_qkv_bias), preset->rope_theta, pt_preset_std(preset));
    if (details->has_out_bias != details->has_qkv_bias)
        pt_phrase_append(&text, " out_bias=%s", truth(details->has_out_bias));
    if (details->rope_factor > 0)
        pt_phrase_append(&text, " rope_factor=%.15g", details->rope_factor);
    if (details->rope_context > 0)
        pt_phrase_append(&text, " rope_context=%d rope_low=%.15g rope_high=%.15g", (int)details->rope_context,
                         details->rope_low, details->rope_high);
    const struct {
        const char *name;
        double value;
    } options[] = {{"kv_heads", (double)preset->kv_heads},
                   {"head_size", (double)details->head_size},
                   {"qk_norm", details->has_qk_norm ? epsilon : 0},
                   {"window", details->slides[block] ? (double)details->window : 0},
                   {"dropout", details->attention_dropout}};
    for (int i = 0; i < PT_LENGTH(options); i++)
        if (options[i].value != 0)
            pt_phrase_append(&text, " %s=%.15g", options[i].name, options[i].value);
    return text;
}

static void write_layers(pt_preset_writer *writer, const pt_preset_options *preset) {
    int width = (int)preset->width, hidden = (int)pt_preset_hidden(preset);
    double epsilon = preset->details.norm_epsilon;
    pt_phrase std = pt_phrase_of("std=%.9g", pt_preset_std(preset)),
              form = pt_phrase_of("bias=%s %.40s", truth(preset->details.has_mlp_bias), std.text);
    const char *stream = pt_preset_add(
        writer, "model.embed_tokens", "embedding %d %d %s%s", (int)preset->vocab, width, std.text,
        preset->details.has_padding ? pt_phrase_of(" padding_idx=%d", (int)preset->details.padding).text
                                    : "");
    for (int block = 0; block < preset->layers; block++) {
        writer->scope = pt_phrase_of("model.layers.%d.", block);
        pt_preset_add(writer, "input_layernorm", "rmsnorm eps=%.15g", epsilon);
        pt_preset_add(writer, "self_attn", "%s", attention_of(preset, epsilon, block).text);
        stream = pt_preset_add(writer, "attn_add", "add with=%s", stream);
        const char *normed = pt_preset_add(writer, "post_attention_layernorm", "rmsnorm eps=%.15g", epsilon);
        pt_preset_add(writer, "mlp.gate_proj", "linear %d %s", hidden, form.text);
        const char *gate = pt_preset_add(writer, "mlp.act_fn", "silu");
        pt_preset_add(writer, "mlp.up_proj", "linear %d %s from=%s", hidden, form.text, normed);
        pt_preset_add(writer, "mlp.mul", "mul with=%s", gate);
        pt_preset_add(writer, "mlp.down_proj", "linear %d %s", width, form.text);
        stream = pt_preset_add(writer, "mlp_add", "add with=%s", stream);
    }
    writer->scope = (pt_phrase){""};
    pt_preset_add(writer, "model.norm", "rmsnorm eps=%.15g", epsilon);
    pt_preset_add(writer, "lm_head", "linear %d bias=false %s", (int)preset->vocab,
                  preset->tie ? "tie=model.embed_tokens" : std.text);
}

#define LLAMA                                                                                                \
    write_layers, " layers width heads kv_heads hidden context vocab rope_theta tie init_std ",              \
        .reads_tokens = true, .optional_prefix = "model.", .ignored = {"*.rotary_emb.*inv_freq"},            \
        .family = "llama"
#define LLAMA_3(own_sizes)                                                                                   \
    LLAMA, .sizes = own_sizes " kv_heads=8 vocab=128256 context=8192 rope_theta=500000",                     \
           .details = {.norm_epsilon = 1e-5}

const pt_preset pt_llama_preset = {LLAMA, .details = {.norm_epsilon = 1e-6}};
const pt_preset pt_llama_3_8b_preset = {LLAMA_3("layers=32 width=4096 heads=32 hidden=14336")};
const pt_preset pt_llama_3_70b_preset = {LLAMA_3("layers=80 width=8192 heads=64 hidden=28672")};
