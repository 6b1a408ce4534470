/* What the config.json of one of transformers' classifiers says beyond its sizes. */
#pragma once

#include "launch/config/options.h"

/* Refuses a setting that the preset would compute otherwise. */
pt_status pt_classifier_config_adopt(const json_t *document, pt_config *config);
void pt_classifier_config_describe(const pt_config *config, json_t *document);
/* The names of its id2label, unless they are only transformers' LABEL_0 and so on. */
pt_status pt_classifier_config_read_classes(const json_t *document, pt_words *classes);
/* Sets what the data have decided. */
void pt_classifier_config_describe_data(const pt_config *config, const pt_schema *schema, int64_t outputs,
                                        json_t *document);
