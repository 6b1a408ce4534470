#include "models/presets/presets.h"

#include <fnmatch.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* After a failure it adds nothing more, so that the presets read like configs. */
typedef struct {
    pt_layer_spec *layers;
    int count;
    pt_phrase scope; /* the start of each name */
    pt_status status;
} writer;

static pt_status append(writer *writer, const char *name, const char *text) {
    PT_GROW(writer->layers, writer->count);
    pt_layer_spec *layer = &writer->layers[writer->count++];
    *layer = (pt_layer_spec){0};
    PT_TRY(pt_text_set(&layer->name, "%s%s", writer->scope.text, name));
    PT_TRY(pt_text_set(&layer->place, "model.preset"));
    return pt_words_split(&layer->words, text, " ");
}

/* Returns the layer's whole name. */
PT_PRINTF(3) static const char *add(writer *writer, const char *name, const char *format, ...) {
    pt_phrase text;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text.text, sizeof text.text, format, arguments);
    va_end(arguments);
    if (writer->status == PT_OK)
        writer->status = append(writer, name, text.text);
    return writer->status == PT_OK ? writer->layers[writer->count - 1].name : "";
}

static void write_gpt2(writer *writer, const pt_preset_options *preset) {
    int width = (int)preset->width;
    writer->scope = (pt_phrase){"transformer."};
    add(writer, "wte", "embedding %d %d", (int)preset->vocab, width);
    const char *stream = add(writer, "wpe", "positions %d", (int)preset->context);
    if (preset->dropout > 0)
        stream = add(writer, "drop", "dropout %.17g", preset->dropout);
    for (int block = 0; block < preset->layers; block++) {
        writer->scope = pt_phrase_of("transformer.h.%d.", block);
        add(writer, "ln_1", "layernorm");
        add(writer, "attn", "attention %d", (int)preset->heads);
        if (preset->dropout > 0)
            add(writer, "attn_dropout", "dropout %.17g", preset->dropout);
        stream = add(writer, "attn_add", "add with=%s", stream);
        add(writer, "ln_2", "layernorm");
        add(writer, "mlp.c_fc", "linear %d", 4 * width);
        add(writer, "mlp.act", "gelu approximate=tanh");
        add(writer, "mlp.c_proj", "linear %d", width);
        if (preset->dropout > 0)
            add(writer, "mlp.dropout", "dropout %.17g", preset->dropout);
        stream = add(writer, "mlp_add", "add with=%s", stream);
    }
    writer->scope = (pt_phrase){""};
    add(writer, "transformer.ln_f", "layernorm");
    add(writer, "lm_head", "linear %d bias=false tie=transformer.wte", (int)preset->vocab);
}

/* Returns the block's last layer. A bottleneck has a 1×1 convolution either side of its 3×3. */
static const char *write_residual_block(writer *writer, const char *input, bool is_bottleneck, int channels,
                                        int stride, bool projects) {
    int count = is_bottleneck ? 3 : 2, out = is_bottleneck ? 4 * channels : channels;
    const char *branch = "";
    for (int i = 1; i <= count; i++) {
        int kernel = is_bottleneck && i != 2 ? 1 : 3;
        add(writer, pt_phrase_of("conv%d", i).text, "conv2d %d kernel=%d stride=%d padding=%d bias=false",
            i == count ? out : channels, kernel, i == count - 1 ? stride : 1, kernel / 2);
        branch = add(writer, pt_phrase_of("bn%d", i).text, "batchnorm");
        if (i < count)
            add(writer, pt_phrase_of("relu%d", i).text, "relu");
    }
    if (projects) {
        add(writer, "downsample.0", "conv2d %d kernel=1 stride=%d bias=false from=%s", out, stride, input);
        add(writer, "downsample.1", "batchnorm");
    }
    add(writer, "add", "add with=%s", projects ? branch : input);
    return add(writer, "relu", "relu");
}

static void write_resnet(writer *writer, const pt_preset_options *preset) {
    static const int deep[] = {3, 4, 6, 3};
    bool is_bottleneck = preset->kind == PT_RESNET50;
    add(writer, "conv1", "conv2d 64 kernel=7 stride=2 padding=3 bias=false");
    add(writer, "bn1", "batchnorm");
    add(writer, "relu", "relu");
    const char *stream = add(writer, "maxpool", "maxpool2d 3 stride=2 padding=1");
    for (int level = 0; level < PT_LENGTH(deep); level++)
        for (int block = 0; block < (is_bottleneck ? deep[level] : 2); block++) {
            writer->scope = pt_phrase_of("layer%d.%d.", level + 1, block);
            stream = write_residual_block(writer, stream, is_bottleneck, 64 << level,
                                          level > 0 && block == 0 ? 2 : 1,
                                          block == 0 && (level > 0 || is_bottleneck));
        }
    writer->scope = (pt_phrase){""};
    add(writer, "avgpool", "global_avgpool");
    add(writer, "fc", "linear %d", (int)preset->classes);
}

/* torchvision numbers these layers by their place. */
static void write_vgg19(writer *writer, const pt_preset_options *preset) {
    int place = 0;
    for (int level = 0; level < 5; level++) {
        for (int i = 0; i < (level < 2 ? 2 : 4); i++) {
            add(writer, pt_phrase_of("features.%d", place++).text, "conv2d %d padding=1",
                64 << pt_min(level, 3));
            add(writer, pt_phrase_of("features.%d", place++).text, "relu");
        }
        add(writer, pt_phrase_of("features.%d", place++).text, "maxpool2d 2");
    }
    add(writer, "avgpool", "adaptive_avgpool2d 7");
    add(writer, "flatten", "flatten");
    for (place = 0; place < 6;) {
        add(writer, pt_phrase_of("classifier.%d", place++).text, "linear 4096");
        add(writer, pt_phrase_of("classifier.%d", place++).text, "relu");
        add(writer, pt_phrase_of("classifier.%d", place++).text, "dropout %.17g", preset->dropout);
    }
    add(writer, "classifier.6", "linear %d", (int)preset->classes);
}

pt_status pt_preset_expand(const pt_preset_options *preset, pt_layer_spec **layers, int *count) {
    writer writer = {0};
    (preset->kind == PT_GPT2    ? write_gpt2
     : preset->kind == PT_VGG19 ? write_vgg19
                                : write_resnet)(&writer, preset);
    *layers = writer.layers;
    *count = writer.count;
    return writer.status;
}

static void draw_from(pt_parameter *parameter, pt_distribution distribution, double scale) {
    parameter->distribution = distribution;
    parameter->scale = (float)scale;
}

static void dress_gpt2(const pt_preset_options *preset, pt_node *node) {
    pt_parameter *weight = &node->parameters[PT_WEIGHT];
    for (int i = 0; i < node->parameter_count && node->part; i++)
        snprintf(node->parameters[i].name, sizeof weight->name, "%s.%s.%s", node->name,
                 strcmp(node->part, "qkv.") == 0 ? "c_attn" : "c_proj", i == PT_WEIGHT ? "weight" : "bias");
    if (weight->shape.rank < 2)
        return;
    /* What is added to the residual stream starts smaller in a deeper model. */
    draw_from(weight, PT_NORMAL,
              strstr(weight->name, "c_proj") ? 0.02 / sqrt(2.0 * (double)preset->layers) : 0.02);
    draw_from(&node->parameters[PT_BIAS], PT_CONSTANT, 0);
    weight->is_transposed_in_file = node->type == &pt_linear_layer && node->tie < 0;
}

static void dress_vision(const pt_preset_options *preset, pt_node *node) {
    pt_parameter *weight = &node->parameters[PT_WEIGHT];
    const int64_t *size = weight->shape.size;
    if (node->type == &pt_conv2d_layer)
        draw_from(weight, PT_NORMAL, sqrt(2.0 / (double)(size[0] * size[2] * size[3])));
    else if (node->type == &pt_linear_layer && preset->kind == PT_VGG19)
        draw_from(weight, PT_NORMAL, 0.01);
    else
        return;
    draw_from(&node->parameters[PT_BIAS], PT_CONSTANT, 0);
}

void pt_preset_dress(const pt_preset_options *preset, pt_graph *graph) {
    for (int node = 0; node < graph->node_count; node++)
        (preset->kind == PT_GPT2 ? dress_gpt2 : dress_vision)(preset, &graph->nodes[node]);
}

const char *pt_preset_classifier(pt_preset preset) {
    return preset == PT_VGG19                               ? "classifier.6.weight"
           : preset == PT_RESNET18 || preset == PT_RESNET50 ? "fc.weight"
                                                            : NULL;
}

const char *pt_preset_optional_prefix(pt_preset preset) {
    return preset == PT_GPT2 ? "transformer." : "";
}

bool pt_preset_ignores(pt_preset preset, const char *name) {
    return fnmatch("*.num_batches_tracked", name, 0) == 0 ||
           (preset == PT_GPT2 &&
            (fnmatch("*.attn.bias", name, 0) == 0 || fnmatch("*.attn.masked_bias", name, 0) == 0));
}
