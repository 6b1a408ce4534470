/* What comes with trained weights beside their tensors: a place on the hub, a GPT-2's sizes, a tokenizer, and
 * ptrain's own notes on the data that they were trained on. */
#pragma once

#include "launch/config.h"
#include "parallel/world.h"

/* Turns hf: names into folders, downloading what is missing, and sets the sizes that the config leaves open.
 * This needs no other worker. */
pt_status pt_pretrained_complete(pt_config *config, const pt_listener *listener);

typedef struct {
    bool is_open;
    json_t *notes;          /* or NULL */
    char *tokenizer_folder; /* with `bpe`, or neither */
    pt_bpe *bpe;
} pt_pretrained;

/* Every worker of `world`, which may be NULL, calls it. Only worker 0 need have the weights. */
pt_status pt_pretrained_open(pt_pretrained *pretrained, const pt_config *config, pt_world *world);
void pt_pretrained_close(pt_pretrained *pretrained);
/* Whether its tokens are known to be bytes, from the config or the weights. */
bool pt_pretrained_reads_bytes(const pt_pretrained *pretrained, const pt_config *config);

/* Refuses a model or a text that doesn't suit the weights, and records the tokenizer in the schema. */
pt_status pt_pretrained_check(const pt_pretrained *pretrained, const pt_config *config, const pt_graph *graph,
                              pt_dataset *dataset);
/* Replaces `*notes` with those for this run's weights. */
pt_status pt_pretrained_write_notes(const pt_config *config, const pt_schema *schema, char **notes);
json_t *pt_pretrained_describe_gpt2(const pt_preset_options *preset); /* its config.json */
