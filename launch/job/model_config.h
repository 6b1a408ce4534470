/* A language model's config.json, as transformers reads and writes it. */
#pragma once

#include "launch/config/options.h"

/* Gives a config the preset, sizes and details that it leaves open. Refuses any that it contradicts, and what
 * would be computed wrongly. */
pt_status pt_model_config_adopt(const json_t *document, pt_config *config);
/* Whether the config's preset, or lack of a model, could be of that document's model_type. */
bool pt_model_config_suits(const json_t *document, const pt_config *config);
/* Of the config's model, with all else that it came with; NULL unless its preset is a language model. */
json_t *pt_model_config_describe(const pt_config *config);
void pt_model_config_set_type(json_t *document, pt_type type);
