/* torchvision's ResNets, and transformers' ResNetForImageClassification. */
#include "models/presets/presets.h"

/* Returns the block's last layer. A bottleneck has a 1×1 convolution either side of its 3×3. */
static const char *write_residual_block(pt_preset_writer *writer, const char *input, bool is_bottleneck,
                                        int channels, int stride, bool projects) {
    int count = is_bottleneck ? 3 : 2, out = is_bottleneck ? 4 * channels : channels;
    const char *branch = "";
    for (int i = 1; i <= count; i++) {
        int kernel = is_bottleneck && i != 2 ? 1 : 3, width = i == count ? out : channels;
        pt_preset_add(writer, pt_phrase_of("conv%d", i).text,
                      "conv2d %d kernel=%d stride=%d padding=%d bias=false %s", width, kernel,
                      i == count - 1 ? stride : 1, kernel / 2, pt_convolution_std(width, kernel).text);
        branch = pt_preset_add(writer, pt_phrase_of("bn%d", i).text, "batchnorm");
        if (i < count)
            pt_preset_add(writer, pt_phrase_of("relu%d", i).text, "relu");
    }
    if (projects) {
        pt_preset_add(writer, "downsample.0", "conv2d %d kernel=1 stride=%d bias=false %s from=%s", out,
                      stride, pt_convolution_std(out, 1).text, input);
        pt_preset_add(writer, "downsample.1", "batchnorm");
    }
    pt_preset_add(writer, "add", "add with=%s", projects ? branch : input);
    return pt_preset_add(writer, "relu", "relu");
}

static void write_layers(pt_preset_writer *writer, const pt_preset_options *preset) {
    static const int deep[] = {3, 4, 6, 3};
    bool is_bottleneck = preset->type == &pt_resnet50_preset;
    pt_preset_add(writer, "conv1", "conv2d 64 kernel=7 stride=2 padding=3 bias=false %s",
                  pt_convolution_std(64, 7).text);
    pt_preset_add(writer, "bn1", "batchnorm");
    pt_preset_add(writer, "relu", "relu");
    const char *stream = pt_preset_add(writer, "maxpool", "maxpool2d 3 stride=2 padding=1");
    for (int level = 0; level < PT_LENGTH(deep); level++)
        for (int block = 0; block < (is_bottleneck ? deep[level] : 2); block++) {
            writer->scope = pt_phrase_of("layer%d.%d.", level + 1, block);
            stream = write_residual_block(writer, stream, is_bottleneck, 64 << level,
                                          level > 0 && block == 0 ? 2 : 1,
                                          block == 0 && (level > 0 || is_bottleneck));
        }
    writer->scope = (pt_phrase){""};
    pt_preset_add(writer, "avgpool", "global_avgpool");
    pt_preset_add(writer, "fc", "linear %d", (int)preset->classes);
}

const pt_preset pt_resnet18_preset = {write_layers, " classes ", "fc.weight"};
const pt_preset pt_resnet50_preset = {write_layers, " classes ", "fc.weight"};

static const char *write_convolution(pt_preset_writer *writer, const char *name, int64_t width, int kernel,
                                     int stride, const char *input) {
    pt_preset_add(writer, pt_phrase_of("%s.convolution", name).text,
                  "conv2d %d kernel=%d stride=%d padding=%d bias=false %s%s%s", (int)width, kernel, stride,
                  kernel / 2, pt_convolution_std((int)width, kernel).text, input ? " from=" : "",
                  input ? input : "");
    return pt_preset_add(writer, pt_phrase_of("%s.normalization", name).text, "batchnorm");
}

/* Within a block the activation is always ReLU, whatever the config names. */
static const char *write_block(pt_preset_writer *writer, const pt_classifier_details *details,
                               const char *input, int64_t width, int stride, bool projects) {
    int count = details->is_bottleneck ? 3 : 2,
        strided = details->is_bottleneck && !details->strides_before_bottleneck;
    const char *branch = "";
    for (int i = 0; i < count; i++) {
        branch = write_convolution(writer, pt_phrase_of("layer.%d", i).text,
                                   details->is_bottleneck && i < 2 ? width / 4 : width,
                                   details->is_bottleneck && i != 1 ? 1 : 3, i == strided ? stride : 1, NULL);
        if (i + 1 < count)
            pt_preset_add(writer, pt_phrase_of("layer.%d.activation", i).text, "relu");
    }
    if (projects)
        write_convolution(writer, "shortcut", width, 1, stride, input);
    pt_preset_add(writer, "add", "add with=%s", projects ? branch : input);
    return pt_preset_add(writer, "activation", "%s", details->activation);
}

static void write_stages(pt_preset_writer *writer, const pt_preset_options *preset) {
    const pt_classifier_details *details = &preset->classifier;
    writer->scope = (pt_phrase){"resnet.embedder."};
    write_convolution(writer, "embedder", details->stem, 7, 2, NULL);
    pt_preset_add(writer, "embedder.activation", "%s", details->activation);
    const char *stream = pt_preset_add(writer, "pooler", "maxpool2d 3 stride=2 padding=1");
    for (int stage = 0; stage < details->stage_count; stage++)
        for (int block = 0; block < details->depths[stage]; block++) {
            int stride = block == 0 && (stage > 0 || details->strides_in_first_stage) ? 2 : 1;
            bool widens = block == 0 &&
                          details->widths[stage] != (stage > 0 ? details->widths[stage - 1] : details->stem);
            writer->scope = pt_phrase_of("resnet.encoder.stages.%d.layers.%d.", stage, block);
            stream =
                write_block(writer, details, stream, details->widths[stage], stride, widens || stride > 1);
        }
    writer->scope = (pt_phrase){""};
    pt_preset_add(writer, "resnet.pooler", "global_avgpool");
    pt_preset_add(writer, "classifier.1", "linear %d", (int)preset->classes);
}

const pt_preset pt_resnet_preset = {
    write_stages,
    " classes ",
    "classifier.1.weight",
    .optional_prefix = "resnet.",
    .family = "resnet",
    .head = {"classifier.1"},
    .classifier_details = {"relu", .stem = 64, 4, {256, 512, 1024, 2048}, {3, 4, 6, 3}, true}};
