/* A model's tensors as files have them: under PyTorch's names, in its shapes and its order. */
#pragma once

#include "models/graph.h"
#include "runtime/io/formats/safetensors.h"

/* What PEFT puts before a model's own names. */
#define PT_PEFT_PREFIX "base_model.model."

pt_shape pt_parameter_file_shape(const pt_parameter *parameter);
/* Whether its elements lie in another order in a file. */
bool pt_parameter_is_reordered(const pt_parameter *parameter);
/* Memory has such a one as a stack of these matrices, and a file has each of them transposed. */
typedef struct {
    int64_t rows, columns;
} pt_transposition;
pt_transposition pt_parameter_transposition(const pt_parameter *parameter);
/* Copies some of its elements, counted in the order that they go to, from all of them in the other order. */
void pt_parameter_reorder(const pt_parameter *parameter, bool to_file, const float *from, pt_range elements,
                          float *to);

/* A tensor as it is saved: all of a model's, or with adapters, those that aren't the base's. */
typedef struct {
    const pt_parameter *parameter;
    int node, index;
} pt_saved_tensor;

typedef struct {
    pt_saved_tensor *items;
    pt_named_array *headers; /* as floats */
    pt_words names;
} pt_saved_tensors;

pt_status pt_saved_tensors_list(const pt_graph *graph, pt_saved_tensors *tensors);
void pt_saved_tensors_destroy(pt_saved_tensors *tensors);

typedef struct {
    pt_words in_model;     /* globs over those that keep their initial values */
    pt_words in_file;      /* globs over those that are passed over, if the model hasn't got them */
    bool has_adapter_file; /* which supplies all that isn't the base's */
} pt_skipping;

bool pt_file_holds_adapters(const pt_safetensors *file);
bool pt_file_supplies(const pt_safetensors *file, const pt_skipping *skipping, const pt_parameter *parameter);
/* NULL if the file has no such tensor. */
const pt_array *pt_graph_find_in_file(const pt_graph *graph, const pt_safetensors *file, const char *name);
/* Refuses a file with an extra tensor, or a missing or misshapen one among those that it supplies. */
pt_status pt_graph_check_file(const pt_graph *graph, const pt_safetensors *file, const pt_skipping *skipping);
/* What a parameter adds to the hash of a base model, which is their sum. Tied ones count once. */
uint64_t pt_graph_hash_in_file(const pt_graph *graph, const pt_safetensors *file, int node, int parameter);
