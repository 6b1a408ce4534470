/* Well-known models, as ordinary layers whose tensors have Hugging Face's or torchvision's names. */
#pragma once

#include "models/graph.h"

/* Fills in the layers, for pt_layer_specs_destroy. */
pt_status pt_preset_expand(const pt_preset_options *preset, pt_layer_spec **layers, int *count);
/* Gives the built layers their library's names, forms in a file and initial distributions. */
void pt_preset_dress(const pt_preset_options *preset, pt_graph *graph);

/* The last layer's weight, whose rows count a vision preset's classes; or NULL. */
const char *pt_preset_classifier(pt_preset preset);
/* Files of the bare GPT-2, without its head, leave this out of every name; "" for other models. */
const char *pt_preset_optional_prefix(pt_preset preset);
/* Whether libraries save this tensor beside the weights, though it is no part of the model here. */
bool pt_preset_ignores(pt_preset preset, const char *name);
