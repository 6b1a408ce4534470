#include "models/presets/presets.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define ADDRESS(name, text) &pt_##name##_preset,
const pt_preset *const pt_presets[] = {PT_FOR_EACH_PRESET(ADDRESS)};

static pt_status append(pt_preset_writer *writer, const char *name, const char *text) {
    PT_GROW(writer->layers, writer->count);
    pt_layer_spec *layer = &writer->layers[writer->count++];
    *layer = (pt_layer_spec){0};
    PT_TRY(pt_text_set(&layer->name, "%s%s", writer->scope.text, name));
    PT_TRY(pt_text_set(&layer->place, "model.preset"));
    return pt_words_split(&layer->words, text, " ");
}

const char *pt_preset_add(pt_preset_writer *writer, const char *name, const char *format, ...) {
    pt_phrase text;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text.text, sizeof text.text, format, arguments);
    va_end(arguments);
    if (writer->status == PT_OK)
        writer->status = append(writer, name, text.text);
    return writer->status == PT_OK ? writer->layers[writer->count - 1].name : "";
}

pt_status pt_preset_expand(const pt_preset_options *preset, pt_layer_spec **layers, int *count) {
    pt_preset_writer writer = {0};
    preset->type->write_layers(&writer, preset);
    *layers = writer.layers;
    *count = writer.count;
    return writer.status;
}

int64_t pt_preset_hidden(const pt_preset_options *preset) {
    if (preset->type->classifier)
        return preset->hidden > 0 ? preset->hidden : 4 * preset->width;
    return preset->hidden > 0 ? preset->hidden : pt_round_up(8 * preset->width / 3, 64);
}

double pt_preset_std(const pt_preset_options *preset) {
    return preset->init_std > 0 ? preset->init_std : 0.02;
}

pt_phrase pt_convolution_std(int channels, int kernel) {
    return pt_phrase_of("std=%.9g", (float)sqrt(2.0 / (channels * kernel * kernel)));
}

const pt_preset *pt_preset_named_like(const char *first_layer) {
    for (int i = 0; i < PT_LENGTH(pt_presets); i++) {
        const char *prefix = pt_presets[i]->optional_prefix;
        if (prefix && strncmp(first_layer, prefix, strlen(prefix)) == 0)
            return pt_presets[i];
    }
    return NULL;
}

const pt_preset *pt_preset_behind(const pt_model_options *model) {
    if (model->layer_count == 0)
        return model->preset.type;
    const char *first = model->layers[0].name;
    bool is_transformers = strstr(first, ".embed") || strstr(first, ".wte"); /* and not just "model.0" */
    return is_transformers ? pt_preset_named_like(first) : NULL;
}
