/* An attention layer's options, and the nodes of its own into which it expands. The core runs fused
 * where the graph's owner has checked that it can: `fuses_attention`. */
#pragma once

#include "models/layer.h"

enum {
    PT_ATTENTION_HEADS,
    PT_ATTENTION_CAUSAL,
    PT_ATTENTION_KV_HEADS,
    PT_ATTENTION_BIAS,
    PT_ATTENTION_DROPOUT,
    PT_ATTENTION_HEAD_SIZE,
    PT_ATTENTION_WINDOW,
    PT_ATTENTION_SPLIT,
    PT_ATTENTION_OUT_BIAS,
    PT_ATTENTION_QK_NORM,
    PT_ATTENTION_ROPE,
    PT_ATTENTION_ROPE_FACTOR,
    PT_ATTENTION_ROPE_CONTEXT,
    PT_ATTENTION_ROPE_LOW,
    PT_ATTENTION_ROPE_HIGH,
    PT_ATTENTION_OUT_STD,
    PT_ATTENTION_NAMES,
};

/* Both have their layer's options, with the head size and the key heads filled in. The core reads queries,
 * keys and values: as three inputs, or side by side in one. */
extern const pt_layer_type pt_attention_core, pt_rope_layer;

/* Whether a node is the middle of an attention layer. If so, it fills in the sizes and the mask of one
 * sample. */
bool pt_node_attends(const pt_node *node, pt_attention *form);
