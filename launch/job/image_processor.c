#include "launch/job/image_processor.h"

#include "models/presets/presets.h"
#include "runtime/io/formats/json.h"

#include <math.h>
#include <string.h>

enum { BILINEAR = 2, BICUBIC = 3 }; /* as Pillow numbers them */
enum { USUAL_SIDE = 224, LEAST_STRETCHED_SIDE = 384 /* of ConvNeXt's processor */ };

static pt_status add_channel(pt_image_processor *processor, double mean, double deviation) {
    return deviation > 0 && isfinite(mean)
               ? pt_words_append(&processor->scaling, pt_phrase_of("%.17g/%.17g", mean, deviation).text)
               : PT_REFUSE("it hasn't a mean and a std above 0 for each channel");
}

/* A list has one for each channel. */
static double number_at(const json_t *value, size_t channel, double usual) {
    value = json_is_array(value) ? json_array_get(value, channel) : value;
    return json_is_number(value) ? json_number_value(value) : usual;
}

/* Older files have it at the top. */
pt_status pt_image_processor_read_timm(const json_t *model, pt_image_processor *processor) {
    json_t *nested = json_object_get(model, "pretrained_cfg");
    const json_t *document = nested ? nested : model, *means = json_object_get(document, "mean");
    json_int_t size[3];
    if (json_unpack(json_object_get(document, "input_size"), "[III]", &size[0], &size[1], &size[2]) == 0 &&
        size[1] > 0 && size[2] > 0)
        processor->shape = PT_SHAPE(size[0], size[1], size[2]);
    for (size_t i = 0; i < json_array_size(means); i++)
        PT_TRY_AT(add_channel(processor, number_at(means, i, NAN),
                              number_at(json_object_get(document, "std"), i, 0)),
                  "its config.json");
    return PT_OK;
}

/* A number, a pair, or an object with a height and a width or with a shortest edge. */
static pt_status read_size(const json_t *size, const char *key, int64_t sides[2]) {
    const json_t *edge = json_object_get(size, "shortest_edge");
    for (size_t i = 0; i < 2 && size; i++) {
        double side = number_at(edge                   ? edge
                                : json_is_object(size) ? json_object_get(size, i == 0 ? "height" : "width")
                                                       : size,
                                i, 0);
        if (side < 1 || side > INT16_MAX || pt_json_field(size, "longest_edge"))
            return PT_REFUSE("its %s isn't a height and a width, or a shortest edge, below 32,768", key);
        sides[i] = (int64_t)side;
    }
    return PT_OK;
}

static pt_status read_framing(const json_t *document, bool is_vit, int64_t sides[2], pt_framing *framing) {
    const json_t *size = pt_json_field(document, "size");
    double resample = number_at(json_object_get(document, "resample"), 0, is_vit ? BILINEAR : BICUBIC),
           share = number_at(json_object_get(document, "crop_pct"), 0, 0.875);
    if (resample != BILINEAR && resample != BICUBIC)
        return PT_REFUSE("its resample is %g, and ptrain has 2 and 3, which are bilinear and bicubic",
                         resample);
    PT_TRY(read_size(size, "size", sides));
    bool has_edge = json_object_get(size, "shortest_edge") || (!is_vit && !json_object_get(size, "height"));
    *framing = (pt_framing){.is_bicubic = resample == BICUBIC};
    if (!json_is_true(json_object_get(document, "do_center_crop"))) {
        framing->stretches = !has_edge || sides[0] >= LEAST_STRETCHED_SIDE;
        framing->scale = framing->stretches ? 0 : floor((double)sides[0] / share) / (double)sides[0];
    } else {
        int64_t edge = sides[0];
        PT_TRY(read_size(pt_json_field(document, "crop_size"), "crop_size", sides));
        if (!has_edge || sides[0] != sides[1])
            return PT_REFUSE(
                "it stretches an image and then crops it, or crops an oblong, which ptrain doesn't do");
        framing->scale = (double)edge / (double)sides[0];
    }
    return framing->stretches || (framing->scale >= 1 && framing->scale <= PT_LARGEST_CROP_SCALE)
               ? PT_OK
               : PT_REFUSE("its crop is larger than the scaled image, or under a quarter of it");
}

/* Bytes are divided by 255 here, whatever its factor is. */
static pt_status read_scaling(const json_t *document, bool is_vit, pt_image_processor *processor) {
    static const double imagenet[2][3] = {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
    double factor =
        UINT8_MAX * (json_is_false(json_object_get(document, "do_rescale"))
                         ? 1
                         : number_at(json_object_get(document, "rescale_factor"), 0, 1.0 / UINT8_MAX));
    bool normalizes = !json_is_false(json_object_get(document, "do_normalize")),
         is_of_imagenet = !document && !is_vit;
    for (size_t i = 0; i < (size_t)processor->shape.size[0]; i++) {
        double mean = number_at(json_object_get(document, "image_mean"), i,
                                is_of_imagenet ? imagenet[0][i % 3] : 0.5),
               deviation = number_at(json_object_get(document, "image_std"), i,
                                     is_of_imagenet ? imagenet[1][i % 3] : 0.5);
        PT_TRY(
            add_channel(processor, (normalizes ? mean : 0) / factor, (normalizes ? deviation : 1) / factor));
    }
    return PT_OK;
}

pt_status pt_image_processor_read(const json_t *document, const json_t *model, const pt_preset *preset,
                                  pt_image_processor *processor) {
    enum { MOST_CHANNELS = 1024 };
    const char *class =
        pt_json_text_or(document, "image_processor_type", pt_json_text(document, "feature_extractor_type"));
    bool is_vit =
        *class ? strncmp(class, "ViT", 3) == 0 || strncmp(class, "DeiT", 4) == 0 : preset == &pt_vit_preset;
    int64_t channels = 3, sides[2] = {USUAL_SIDE, USUAL_SIDE};
    PT_TRY(pt_json_read_count(model, "num_channels", 1, &channels));
    PT_TRY(read_size(pt_json_field(model, "image_size"), "image_size", sides));
    PT_TRY(read_framing(document, is_vit, sides, &processor->framing));
    processor->shape = PT_SHAPE(pt_min(channels, MOST_CHANNELS), sides[0], sides[1]);
    return read_scaling(document, is_vit, processor);
}

static json_t *list_by_channel(const pt_reals *values, int64_t channels) {
    json_t *list = json_array();
    for (int64_t i = 0; i < channels; i++)
        json_array_append_new(list, json_real(values->items[i % values->count]));
    return list;
}

json_t *pt_image_processor_describe(const pt_schema *schema) {
    const pt_scaling *scaling = &schema->inputs;
    pt_framing framing = schema->framing;
    json_int_t channels = schema->shape.size[0], height = schema->shape.size[1],
               width = schema->shape.size[2];
    bool normalizes = scaling->means.count > 0;
    if (schema->shape.rank != 3 || (scaling->means.count > 1 && scaling->run != height * width) ||
        (!framing.stretches && height != width))
        return NULL;
    json_t *size = json_pack("{s:I, s:I}", "height", height, "width", width);
    return json_pack("{s:s, s:b, s:o, s:i, s:o*, s:o*, s:b, s:b, s:o*, s:o*}", "image_processor_type",
                     framing.stretches ? "ViTImageProcessor" : "BitImageProcessor", "do_resize", true, "size",
                     framing.stretches
                         ? size
                         : json_pack("{s:I}", "shortest_edge",
                                     (json_int_t)((double)height * fmax(framing.scale, 1) + 1e-6)),
                     "resample", framing.is_bicubic ? BICUBIC : BILINEAR, "do_center_crop",
                     framing.stretches ? NULL : json_true(), "crop_size", framing.stretches ? NULL : size,
                     "do_convert_rgb", channels == 3, "do_normalize", normalizes, "image_mean",
                     normalizes ? list_by_channel(&scaling->means, channels) : NULL, "image_std",
                     normalizes ? list_by_channel(&scaling->deviations, channels) : NULL);
}
