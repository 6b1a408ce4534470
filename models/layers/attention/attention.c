/* Attention expands into its projections, with norms and rotary positions if it has them, a core, and the
 * output's projection. */
#include "models/layers/attention/attention.h"

#include <stdio.h>

enum { AS_THE_OTHERS, WITH_BIAS, WITHOUT_BIAS };
enum { OWN_NAMES, GPT2_NAMES, BERT_NAMES, DISTILBERT_NAMES, VIT_NAMES };

/* What a library calls the projections: one for all three, or each by itself; and the output's. */
typedef struct {
    const char *joint, *queries, *keys, *values, *output;
} naming;

static naming naming_of(const double *options) {
    static const naming theirs[] = {
        [OWN_NAMES] = {"qkv", .output = "proj"},
        [GPT2_NAMES] = {"c_attn", .output = "c_proj"},
        [BERT_NAMES] = {NULL, "self.query", "self.key", "self.value", "output.dense"},
        [DISTILBERT_NAMES] = {NULL, "q_lin", "k_lin", "v_lin", "out_lin"},
        [VIT_NAMES] = {NULL, "attention.query", "attention.key", "attention.value", "output.dense"}};
    return options[PT_ATTENTION_NAMES] == OWN_NAMES && options[PT_ATTENTION_SPLIT] != 0
               ? (naming){NULL, "q_proj", "k_proj", "v_proj", "o_proj"}
               : theirs[(int)options[PT_ATTENTION_NAMES]];
}

static pt_node projection_of(const pt_node *core, const char *name, double width, bool has_bias, int input) {
    pt_node linear = {&pt_linear_layer,
                      .options = {[PT_LINEAR_OUT] = width,
                                  [PT_LINEAR_HAS_BIAS] = has_bias,
                                  [PT_LINEAR_TRANSPOSED] = core->options[PT_ATTENTION_NAMES] == GPT2_NAMES},
                      .inputs = {input},
                      .input_count = 1,
                      .has_std = core->has_std,
                      .std = core->std};
    snprintf(linear.part, sizeof linear.part, "%s.", name);
    return linear;
}

/* Projects the layer's input to so many heads. `norm` is NULL for values, which aren't turned either. */
static pt_status add_heads(pt_builder *builder, const pt_node *core, const char *name, double heads,
                           const char *norm, int *value) {
    const double *options = core->options;
    PT_TRY(pt_builder_add(builder,
                          projection_of(core, name, heads * options[PT_ATTENTION_HEAD_SIZE],
                                        options[PT_ATTENTION_BIAS] != 0, *value),
                          value));
    if (norm && options[PT_ATTENTION_QK_NORM] > 0) {
        pt_node rms = {&pt_rmsnorm_layer,
                       .options = {[PT_NORM_EPSILON] = options[PT_ATTENTION_QK_NORM],
                                   [PT_NORM_WIDTH] = options[PT_ATTENTION_HEAD_SIZE]},
                       .inputs = {*value}, .input_count = 1};
        snprintf(rms.part, sizeof rms.part, "%s.", norm);
        PT_TRY(pt_builder_add(builder, rms, value));
    }
    pt_node rope = *core;
    rope.type = &pt_rope_layer;
    rope.inputs[0] = *value;
    rope.input_count = 1;
    return norm && options[PT_ATTENTION_ROPE] > 0 ? pt_builder_add(builder, rope, value) : PT_OK;
}

static pt_status check_rope(const double *options) {
    int size = (int)options[PT_ATTENTION_HEAD_SIZE];
    if (options[PT_ATTENTION_ROPE] == 0)
        return options[PT_ATTENTION_ROPE_FACTOR] == 1 ? PT_OK : PT_REFUSE("rope_factor needs rope=THETA");
    if (size % 2 != 0 || size > PT_LARGEST_ROTATED_HEAD)
        return PT_REFUSE("rope takes heads of an even size up to %d, and these have %d",
                         PT_LARGEST_ROTATED_HEAD, size);
    return options[PT_ATTENTION_ROPE_LOW] < options[PT_ATTENTION_ROPE_HIGH]
               ? PT_OK
               : PT_REFUSE("rope_low must be below rope_high");
}

/* Fills in the sizes that the options leave open. */
static pt_status settle(double *options, pt_shape input) {
    int64_t heads = (int64_t)options[PT_ATTENTION_HEADS], width = pt_shape_last(input);
    if (input.rank != 2)
        return PT_REFUSE("attention takes a sequence of the shape (T, W), not %s", pt_shape_text(input).text);
    if (options[PT_ATTENTION_HEAD_SIZE] == 0 && width % heads != 0)
        return PT_REFUSE("%s don't divide a width of %s", pt_text_counted(heads, "head").text,
                         pt_text_number(width).text);
    if (options[PT_ATTENTION_HEAD_SIZE] == 0)
        options[PT_ATTENTION_HEAD_SIZE] = (double)width / (double)heads;
    if (options[PT_ATTENTION_KV_HEADS] == 0)
        options[PT_ATTENTION_KV_HEADS] = (double)heads;
    if (heads % (int64_t)options[PT_ATTENTION_KV_HEADS] != 0)
        return PT_REFUSE("kv_heads is %d, which doesn't divide its %s", (int)options[PT_ATTENTION_KV_HEADS],
                         pt_text_counted(heads, "head").text);
    if (input.size[0] > PT_LONGEST_ATTENTION)
        return PT_REFUSE("attention takes at most %s",
                         pt_text_counted(PT_LONGEST_ATTENTION, "position").text);
    if (options[PT_ATTENTION_WINDOW] > 0 && options[PT_ATTENTION_CAUSAL] == 0)
        return PT_REFUSE("a window needs causal=true");
    if (options[PT_ATTENTION_QK_NORM] > 0 && options[PT_ATTENTION_SPLIT] == 0)
        return PT_REFUSE("qk_norm needs split=true");
    if (options[PT_ATTENTION_NAMES] == GPT2_NAMES && options[PT_ATTENTION_SPLIT] != 0)
        return PT_REFUSE("names=gpt2 has one projection for queries, keys and values, so it can't be split");
    return check_rope(options);
}

static pt_status expand(pt_builder *builder, const pt_node *layer, const pt_shape *inputs) {
    pt_node core = *layer;
    const double *options = core.options;
    core.type = &pt_attention_core;
    PT_TRY(settle(core.options, inputs[0]));
    double heads = options[PT_ATTENTION_HEADS], kv_heads = options[PT_ATTENTION_KV_HEADS];
    naming names = naming_of(options);
    if (!names.joint) {
        core.inputs[1] = core.inputs[2] = core.inputs[0];
        core.input_count = 3;
        PT_TRY(add_heads(builder, &core, names.queries, heads, "q_norm", &core.inputs[0]));
        PT_TRY(add_heads(builder, &core, names.keys, kv_heads, "k_norm", &core.inputs[1]));
        PT_TRY(add_heads(builder, &core, names.values, kv_heads, NULL, &core.inputs[2]));
    } else {
        PT_TRY(add_heads(builder, &core, names.joint, heads + 2 * kv_heads, "", &core.inputs[0]));
    }
    int value;
    PT_TRY(pt_builder_add(builder, core, &value));
    bool has_bias = options[PT_ATTENTION_OUT_BIAS] == AS_THE_OTHERS
                        ? options[PT_ATTENTION_BIAS] != 0
                        : options[PT_ATTENTION_OUT_BIAS] == WITH_BIAS;
    pt_node output = projection_of(&core, names.output, (double)pt_shape_last(inputs[0]), has_bias, value);
    if (options[PT_ATTENTION_OUT_STD] >= 0) {
        output.has_std = true;
        output.std = options[PT_ATTENTION_OUT_STD];
    }
    return pt_builder_add(builder, output, &value);
}

static const char *const out_biases[] = {"same", "true", "false", NULL}, *const namings[] = {
                                                                             "ptrain",     "gpt2", "bert",
                                                                             "distilbert", "vit",  NULL};

const pt_layer_type pt_attention_layer = {
    .name = "attention",
    .options = {[PT_ATTENTION_HEADS] = {"heads", PT_OPTION_INTEGER, .bounds = {1, INT16_MAX}},
                [PT_ATTENTION_CAUSAL] = {"causal", PT_OPTION_BOOLEAN, "true"},
                [PT_ATTENTION_KV_HEADS] = {"kv_heads", PT_OPTION_INTEGER, "", {1, INT16_MAX}},
                [PT_ATTENTION_BIAS] = {"bias", PT_OPTION_BOOLEAN, "true"},
                [PT_ATTENTION_DROPOUT] = {"dropout", PT_OPTION_REAL, "0", {0, 1}},
                [PT_ATTENTION_HEAD_SIZE] = {"head_size", PT_OPTION_INTEGER, "", {1, INT16_MAX}},
                [PT_ATTENTION_WINDOW] = {"window", PT_OPTION_INTEGER, "", {1, INT32_MAX}},
                [PT_ATTENTION_SPLIT] = {"split", PT_OPTION_BOOLEAN, "false"},
                [PT_ATTENTION_OUT_BIAS] = {"out_bias", PT_OPTION_CHOICE, "same", .choices = out_biases},
                [PT_ATTENTION_QK_NORM] = {"qk_norm", PT_OPTION_REAL, "", {1e-30, 1e30}},
                [PT_ATTENTION_ROPE] = {"rope", PT_OPTION_REAL, "", {1, 1e30}},
                [PT_ATTENTION_ROPE_FACTOR] = {"rope_factor", PT_OPTION_REAL, "1", {1, 1e30}},
                [PT_ATTENTION_ROPE_CONTEXT] = {"rope_context", PT_OPTION_INTEGER, "", {1, INT32_MAX}},
                [PT_ATTENTION_ROPE_LOW] = {"rope_low", PT_OPTION_REAL, "1", {0, 1e30}},
                [PT_ATTENTION_ROPE_HIGH] = {"rope_high", PT_OPTION_REAL, "4", {0, 1e30}},
                [PT_ATTENTION_OUT_STD] = {"out_std", PT_OPTION_REAL, PT_UNSET, {0, 1e30}},
                [PT_ATTENTION_NAMES] = {"names", PT_OPTION_CHOICE, "ptrain", .choices = namings}},
    .expand = expand,
};
