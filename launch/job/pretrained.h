/* What comes with trained weights beside their tensors: their JSON files, a tokenizer and a chat template,
 * how images are to be scaled, and ptrain's own metadata on how they were trained. */
#pragma once

#include "launch/config/config.h"
#include "launch/job/image_processor.h"
#include "parallel/program/program.h"
#include "runtime/data/text/chat.h"

typedef struct {
    bool is_open;
    json_t *metadata; /* or NULL */
    pt_image_processor processor;
    int64_t head_rows[2];   /* of each module of a preset's head, or 0 where the weights lack it */
    pt_words classes;       /* that the head's rows stand for, if they have names */
    char *tokenizer_folder; /* with `bpe`, or neither */
    pt_bpe *bpe;
    char *unusable_folder,
        *unusable_cause; /* of a tokenizer that lies beside the weights, and can't be read */
    pt_chat chat;
    int64_t chat_time;  /* that the template is told: local time, in seconds as if it were UTC */
    uint64_t base_hash; /* of the weights that adapters were trained on; 0 until it is known */
} pt_pretrained;

/* From the metadata of some weights, or from beside them. This needs no other worker. */
pt_status pt_pretrained_read_documents(const char *weights, pt_model_documents *documents);

/* Of a `checkpoint`, or if that is NULL, of train.init. Every worker of `world`, which may be NULL, calls it.
 * Only worker 0 need have the weights. */
pt_status pt_pretrained_open(pt_pretrained *pretrained, const pt_config *config, const char *checkpoint,
                             pt_purpose purpose, pt_world *world);
void pt_pretrained_close(pt_pretrained *pretrained);
/* Whether its tokens are known to be bytes, from the config or the weights. */
bool pt_pretrained_reads_bytes(const pt_pretrained *pretrained, const pt_config *config);

/* The rows of a classifier's weight in train.init, or in its base; 0 if neither has it. */
pt_status pt_pretrained_count_classes(const pt_config *config, const char *classifier, int64_t *classes);

/* Refuses a model or a text that doesn't suit the weights, and records the tokenizer in the schema. */
pt_status pt_pretrained_check(const pt_pretrained *pretrained, const pt_config *config, const pt_graph *graph,
                              pt_dataset *dataset);
/* Refuses another base than the adapters had, unless lora.base names it for a new use of them. */
pt_status pt_pretrained_check_base(pt_pretrained *pretrained, const pt_config *config, uint64_t hash,
                                   const pt_listener *listener);
/* The preset of transformers' classifier that the model is, or whose layers it has; or NULL. */
const pt_preset *pt_pretrained_classifier(const pt_config *config);
