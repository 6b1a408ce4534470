/* What is saved with a run's weights, so that they open as the model that they are: here, and in
 * transformers. */
#pragma once

#include "launch/job/pretrained.h"

/* Refuses to go on with, or to use, weights that had a program's own loss or layers, unless the config has
 * them. */
pt_status pt_metadata_check_own_code(const pt_pretrained *pretrained, const pt_config *config,
                                     bool needs_loss);

/* That a record ends in; or -1. */
int32_t pt_metadata_end_token(const pt_pretrained *pretrained, const pt_config *config);
/* A new list of every token at which the model stops writing. */
json_t *pt_metadata_end_tokens(const pt_pretrained *pretrained, const pt_config *config);

/* The files that are to go with the weights of a graph. */
pt_model_documents pt_metadata_describe(const pt_pretrained *pretrained, const pt_config *config,
                                        const pt_graph *graph, bool has_records, const pt_schema *schema);
/* Replaces `*metadata` with those for this run's weights. */
pt_status pt_metadata_write(const pt_pretrained *pretrained, const pt_config *config,
                            const pt_model_documents *documents, const pt_schema *schema, char **metadata);
