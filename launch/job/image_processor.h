/* How pretrained weights expect their images: by timm's config.json, or by transformers'
 * preprocessor_config.json. */
#pragma once

#include "launch/config/options.h"

#define PT_PROCESSOR_NAME "preprocessor_config.json"

typedef struct {
    pt_shape shape;
    pt_framing framing;
    pt_words scaling; /* as data.normalize has it */
} pt_image_processor;

pt_status pt_image_processor_read_timm(const json_t *model, pt_image_processor *processor);
/* Either document may be NULL, for the preset's usual one. */
pt_status pt_image_processor_read(const json_t *document, const json_t *model, const pt_preset *preset,
                                  pt_image_processor *processor);
/* NULL where transformers has none that does what the schema does. */
json_t *pt_image_processor_describe(const pt_schema *schema);
