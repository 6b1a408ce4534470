/* What comes with trained weights beside their tensors: a GPT-2's sizes, a tokenizer, how images are to be
 * scaled, and ptrain's own metadata on how they were trained. */
#pragma once

#include "launch/config/config.h"

typedef struct {
    bool is_open;
    json_t *metadata;     /* or NULL */
    pt_shape photo_shape; /* as timm's config.json has them, if it does */
    pt_words photo_scaling;
    char *tokenizer_folder; /* with `bpe`, or neither */
    pt_bpe *bpe;
} pt_pretrained;

/* Of a `checkpoint`, or if that is NULL, of train.init. Every worker of `world`, which may be NULL, calls it.
 * Only worker 0 need have the weights. */
pt_status pt_pretrained_open(pt_pretrained *pretrained, const pt_config *config, const char *checkpoint,
                             pt_world *world);
void pt_pretrained_close(pt_pretrained *pretrained);
/* Whether its tokens are known to be bytes, from the config or the weights. */
bool pt_pretrained_reads_bytes(const pt_pretrained *pretrained, const pt_config *config);

/* Refuses to go on with, or to use, weights that had a program's own loss or layers, unless the config has
 * them. */
pt_status pt_pretrained_check_own_code(const pt_pretrained *pretrained, const pt_config *config,
                                       bool needs_loss);
/* Refuses a model or a text that doesn't suit the weights, and records the tokenizer in the schema. */
pt_status pt_pretrained_check(const pt_pretrained *pretrained, const pt_config *config, const pt_graph *graph,
                              pt_dataset *dataset);
/* Replaces `*metadata` with those for this run's weights. */
pt_status pt_pretrained_write_metadata(const pt_config *config, const pt_schema *schema, char **metadata);
json_t *pt_pretrained_describe_gpt2(const pt_preset_options *preset); /* its config.json */
/* The same, from the weights' own metadata or from beside them; NULL unless they are a GPT-2's. */
pt_status pt_pretrained_read_gpt2(const char *weights, json_t **description);
