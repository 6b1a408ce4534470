/* Well-known models, as ordinary layers whose tensors have Hugging Face's or torchvision's names. A new one
 * is a file beside this, and a name in the list. */
#pragma once

#include "models/graph.h"

/* clang-format off */
#define PT_FOR_EACH_PRESET(X) \
    X(gpt2, "gpt2") X(llama, "llama") X(llama_3_8b, "llama-3-8b") X(llama_3_70b, "llama-3-70b") \
    X(resnet18, "resnet18") X(resnet50, "resnet50") X(vgg19, "vgg19") \
    X(bert, "bert") X(distilbert, "distilbert") X(vit, "vit") X(resnet, "resnet")
/* clang-format on */

/* After a failure it adds nothing more, so that the presets read like configs. */
typedef struct {
    pt_layer_spec *layers;
    int count;
    pt_phrase scope; /* the start of each name */
    pt_status status;
} pt_preset_writer;

struct pt_preset {
    void (*write_layers)(pt_preset_writer *writer, const pt_preset_options *preset);

    const char *keys;       /* of [model] that it takes, each between spaces */
    const char *classifier; /* the last layer's weight, whose rows count the classes */
    double dropout;         /* the default */
    bool reads_tokens;
    const char *optional_prefix; /* that files of the bare model leave out of every name */
    const char *ignored[2];      /* globs of tensors that its library saves beside the weights */
    const char *family;          /* of a model of transformers: the model_type of its config.json */
    const char *sizes;           /* "key=value ..." for those of its keys that aren't set; or NULL */
    const char *head[2];         /* modules that files of the bare model lack */
    pt_llama_details details;
    pt_classifier_details classifier_details;
};

#define PT_DECLARE_PRESET(name, text) extern const pt_preset pt_##name##_preset;
PT_FOR_EACH_PRESET(PT_DECLARE_PRESET)
extern const pt_preset *const pt_presets[];

/* Fills in the layers, for pt_layer_specs_destroy. */
pt_status pt_preset_expand(const pt_preset_options *preset, pt_layer_spec **layers, int *count);
/* Returns the layer's whole name. */
PT_PRINTF(3) const char *pt_preset_add(pt_preset_writer *writer, const char *name, const char *format, ...);
int64_t pt_preset_hidden(const pt_preset_options *preset); /* as set, or else the usual */
double pt_preset_std(const pt_preset_options *preset);     /* likewise, of a language model's matrices */
/* He's, as torchvision has it, for a layer's text. */
pt_phrase pt_convolution_std(int channels, int kernel);
/* That whose layers start with such a name, so that its library's files load into them too; or NULL. */
const pt_preset *pt_preset_named_like(const char *first_layer);
/* The model's preset, or the one whose layers it has, as `plan --layers` prints them; or NULL. */
const pt_preset *pt_preset_behind(const pt_model_options *model);
