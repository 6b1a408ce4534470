/* torchvision's ResNets. */
#include "models/presets/presets.h"

#include <math.h>

/* Returns the block's last layer. A bottleneck has a 1×1 convolution either side of its 3×3. */
static const char *write_residual_block(pt_preset_writer *writer, const char *input, bool is_bottleneck,
                                        int channels, int stride, bool projects) {
    int count = is_bottleneck ? 3 : 2, out = is_bottleneck ? 4 * channels : channels;
    const char *branch = "";
    for (int i = 1; i <= count; i++) {
        int kernel = is_bottleneck && i != 2 ? 1 : 3;
        pt_preset_add(writer, pt_phrase_of("conv%d", i).text,
                      "conv2d %d kernel=%d stride=%d padding=%d bias=false", i == count ? out : channels,
                      kernel, i == count - 1 ? stride : 1, kernel / 2);
        branch = pt_preset_add(writer, pt_phrase_of("bn%d", i).text, "batchnorm");
        if (i < count)
            pt_preset_add(writer, pt_phrase_of("relu%d", i).text, "relu");
    }
    if (projects) {
        pt_preset_add(writer, "downsample.0", "conv2d %d kernel=1 stride=%d bias=false from=%s", out, stride,
                      input);
        pt_preset_add(writer, "downsample.1", "batchnorm");
    }
    pt_preset_add(writer, "add", "add with=%s", projects ? branch : input);
    return pt_preset_add(writer, "relu", "relu");
}

static void write_layers(pt_preset_writer *writer, const pt_preset_options *preset) {
    static const int deep[] = {3, 4, 6, 3};
    bool is_bottleneck = preset->type == &pt_resnet50_preset;
    pt_preset_add(writer, "conv1", "conv2d 64 kernel=7 stride=2 padding=3 bias=false");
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

static void dress(const pt_preset_options *preset, pt_node *node) {
    const int64_t *size = node->parameters[PT_WEIGHT].shape.size;
    if (node->type == &pt_conv2d_layer)
        pt_parameter_draw(&node->parameters[PT_WEIGHT], PT_NORMAL,
                          sqrt(2.0 / (double)(size[0] * size[2] * size[3])));
}

const pt_preset pt_resnet18_preset = {write_layers, dress, " classes ", "fc.weight"};
const pt_preset pt_resnet50_preset = {write_layers, dress, " classes ", "fc.weight"};
