/* torchvision's VGG-19. */
#include "models/presets/presets.h"

/* torchvision numbers these layers by their place. */
static void write_layers(pt_preset_writer *writer, const pt_preset_options *preset) {
    int place = 0;
    for (int level = 0; level < 5; level++) {
        for (int i = 0; i < (level < 2 ? 2 : 4); i++) {
            pt_preset_add(writer, pt_phrase_of("features.%d", place++).text, "conv2d %d padding=1 %s",
                          64 << pt_min(level, 3), pt_convolution_std(64 << pt_min(level, 3), 3).text);
            pt_preset_add(writer, pt_phrase_of("features.%d", place++).text, "relu");
        }
        pt_preset_add(writer, pt_phrase_of("features.%d", place++).text, "maxpool2d 2");
    }
    pt_preset_add(writer, "avgpool", "adaptive_avgpool2d 7");
    pt_preset_add(writer, "flatten", "flatten");
    for (place = 0; place < 6;) {
        pt_preset_add(writer, pt_phrase_of("classifier.%d", place++).text, "linear 4096 std=0.01");
        pt_preset_add(writer, pt_phrase_of("classifier.%d", place++).text, "relu");
        pt_preset_add(writer, pt_phrase_of("classifier.%d", place++).text, "dropout %.17g", preset->dropout);
    }
    pt_preset_add(writer, "classifier.6", "linear %d std=0.01", (int)preset->classes);
}

const pt_preset pt_vgg19_preset = {write_layers, " classes dropout ", "classifier.6.weight", .dropout = 0.5};
