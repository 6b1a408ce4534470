/* LoRA, as a pass over a graph: y = W x + (alpha / rank) B A x, in which only A and B train. */
#pragma once

#include "models/graph.h"

/* Puts A and B after each targeted linear node, and freezes the rest. Without a rank it does nothing. */
pt_status pt_lora_apply(pt_graph *graph, const pt_lora_options *lora);
/* For a node that has adapters, those of its A and its B; else false. */
bool pt_lora_find(const pt_graph *graph, int node, int *a, int *b);
/* As PEFT matches: a glob over the whole name, or over its end from a dot on. */
bool pt_lora_matches(const pt_words *patterns, const char *module);
