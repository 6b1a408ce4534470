#include "models/presets/presets.h"

#include <stdarg.h>
#include <stdio.h>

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

void pt_parameter_draw(pt_parameter *parameter, pt_distribution distribution, double scale) {
    parameter->distribution = distribution;
    parameter->scale = (float)scale;
}
