/* A model's tensors as files have them: under PyTorch's names, in its shapes and its order. */
#pragma once

#include "models/graph.h"
#include "runtime/io/formats/safetensors.h"

pt_shape pt_parameter_file_shape(const pt_parameter *parameter);
/* Whether its elements lie in another order in a file. */
bool pt_parameter_is_reordered(const pt_parameter *parameter);
/* Copies some of its elements, counted in the order that they go to, from all of them in the other order. */
void pt_parameter_reorder(const pt_parameter *parameter, bool to_file, const float *from, pt_range elements,
                          float *to);

/* Globs over tensors' names. */
typedef struct {
    pt_words in_model; /* that keep their initial values */
    pt_words in_file;  /* that are passed over, if the model hasn't got them */
} pt_skipping;

/* NULL if the file has no such tensor. */
const pt_array *pt_graph_find_in_file(const pt_graph *graph, const pt_safetensors *file, const char *name);
/* Refuses a file with a missing, extra or misshapen tensor, other than the skipped ones. */
pt_status pt_graph_check_file(const pt_graph *graph, const pt_safetensors *file, const pt_skipping *skipping);
