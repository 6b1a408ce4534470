/* A model: its nodes in running order, and what flows between them. It holds no tensor, so every worker
 * has the whole graph and builds only its own part. */
#pragma once

#include "models/layer.h"

/* A layer as the user wrote it. */
typedef struct {
    char *name;
    pt_words words;            /* its type, then arguments and key=value options */
    char *place;               /* where it was written, for messages */
    const pt_layer_type *type; /* a program's own; NULL for one of the registry */
} pt_layer_spec;

void pt_layer_specs_destroy(pt_layer_spec *layers, int count);

typedef struct pt_preset pt_preset;

enum { PT_MOST_BLOCKS = 1024 };

/* What only a config.json says of a model of Llama's class. */
typedef struct {
    int64_t head_size; /* 0: the width over the heads */
    double norm_epsilon;
    bool has_qkv_bias, has_out_bias, has_mlp_bias, has_qk_norm;
    double attention_dropout;
    bool has_padding; /* a token whose embedding gets no gradient from its uses */
    int64_t padding;
    int64_t window;
    bool slides[PT_MOST_BLOCKS]; /* by block */
    double rope_factor, rope_low, rope_high;
    int64_t rope_context;
} pt_llama_details;

enum { PT_MOST_RESNET_STAGES = 8 };

/* Likewise, of transformers' classifiers. */
typedef struct {
    const char *activation; /* as a layer */
    /* Of a transformer. */
    double norm_epsilon;
    double attention_dropout, head_dropout; /* below 0: as the rest */
    int64_t token_types, padding, patch;    /* the second is a token, or -1 */
    bool has_qkv_bias;
    /* Of a ResNet. */
    int64_t stem, stage_count, widths[PT_MOST_RESNET_STAGES], depths[PT_MOST_RESNET_STAGES];
    bool is_bottleneck, strides_in_first_stage, strides_before_bottleneck;
} pt_classifier_details;

typedef struct {
    const pt_preset *type;                        /* or NULL */
    int choice;                                   /* as the config has it */
    int64_t layers, width, heads, context, vocab; /* of language models */
    int64_t kv_heads, hidden;                     /* 0 for the usual ones */
    double attention_dropout;                     /* GPT-2's */
    double rope_theta, init_std;                  /* the latter 0 for the usual */
    bool tie;
    pt_llama_details details;
    pt_classifier_details classifier;
    double dropout;
    int64_t classes; /* of classifiers */
} pt_preset_options;

typedef enum { PT_UNQUANTISED, PT_QUANTISE_NF4 } pt_quantisation;

typedef struct {
    int64_t rank;                 /* 0: no adapters */
    pt_quantisation quantisation; /* of the frozen linear layers but the head */
    double alpha, dropout;
    pt_words targets, modules_to_save; /* globs over modules' names */
    pt_words new_weights; /* borrowed globs over parameters that the base doesn't supply, which train too */
} pt_lora_options;

typedef struct {
    pt_layer_spec *layers;
    int layer_count;
    pt_preset_options preset;  /* in place of the layers */
    pt_words freeze, no_decay; /* globs over parameter names */
    pt_words lr_scale;         /* each such a glob, a colon and a factor */
    bool uses_muon;
    pt_lora_options lora;
    pt_precision precision;
    bool is_for_inference;          /* so all of it is frozen */
    bool takes_channels_as_classes; /* where its output is an image */
} pt_model_options;

typedef struct {
    pt_shape shape; /* of one sample */
    pt_type type;
    bool is_channels_last;
    int last_reader;     /* a node; the model's output has the node count, which stands for the loss */
    bool needs_gradient; /* something trainable lies before it */
    pt_value_form form;
    bool is_exchanged; /* whole, between the slices, so it has room for equal shares of its rows */
} pt_value;

enum { PT_MANY_CLASSES = 2048 };

typedef struct pt_graph {
    pt_node *nodes;
    pt_value *values; /* one more than nodes */
    int node_count, layer_count;
    pt_type type;                 /* of the activations */
    const pt_preset *preset;      /* whose names it has, or NULL */
    bool orthogonalises;          /* some parameter, under Muon */
    bool has_adapters;            /* see lora.h */
    bool has_pixel_classes;       /* so its output is (H, W, C), for the loss to take the classes last */
    int slice, slices;            /* see tensor_parallel/slicer.h; 0 and 1 in a whole graph */
    const struct pt_graph *whole; /* of which it is a slice, or NULL */

    /* Its owner may set these. */
    bool can_fuse_loss, has_fused_loss; /* see fused_linear_loss.h */
    bool fuses_attention;               /* see layers/attention/attention.h */
    bool shows_outputs;                 /* to the host, in an evaluation */
    bool drops_master_weights; /* the fp32 copies of what is frozen, since none of it will be saved */
    /* Above 0 it generates: a sample is one token, a batch continues one text, and attention caches so many
     * positions. */
    int64_t cached_positions;
} pt_graph;

/* Whether the model starts with an embedding, so that its input is PT_I64 rather than PT_F32. */
bool pt_model_reads_tokens(const pt_model_options *options);

bool pt_model_pools_tokens(const pt_model_options *options); /* into one vector, to classify a text */
int64_t pt_model_positions(const pt_model_options *options); /* that it has weights for, or 0 */

pt_status pt_graph_build(pt_graph *graph, const pt_model_options *options, pt_shape input);
void pt_graph_destroy(pt_graph *graph);
/* Settles which values need a gradient. In a graph as it is built, the input doesn't. */
void pt_graph_trace_gradients(pt_graph *graph, bool input_needs_one);

/* Describes a node whose type, options and inputs are set, and adds it with its output. */
pt_status pt_graph_append(pt_graph *graph, const pt_node *atomic);

int pt_graph_find(const pt_graph *graph, const char *name); /* the layer's first node, or -1 */
int pt_graph_layer_end(const pt_graph *graph, int node);    /* the node after the layer, and so its value */
pt_phrase pt_graph_suggest(const pt_graph *graph, const char *name);
pt_shape pt_graph_output(const pt_graph *graph);

const pt_graph *pt_graph_whole(const pt_graph *graph);
/* A value's elements on this worker for each sample, on average. */
double pt_graph_value_count(const pt_graph *graph, int value);
bool pt_graph_slices_classes(const pt_graph *graph); /* so that no worker has a whole row of logits */

/* Whether a value is made before node `cut` and read at or after it. */
bool pt_graph_crosses(const pt_graph *graph, int value, int cut);
/* Whether any gradient goes back across the cut. */
bool pt_graph_gradient_crosses(const pt_graph *graph, int cut);
/* Whether the node has any input to find a gradient for. */
bool pt_graph_passes_gradient(const pt_graph *graph, int node);

/* The node's mask of saved values, or 0 where backward reads none of them. */
unsigned pt_graph_saves(const pt_graph *graph, int node);

/* Whether the node's first parameter is an earlier node's. */
bool pt_graph_borrows_weight(const pt_graph *graph, int node);
bool pt_graph_takes_sums(const pt_graph *graph); /* over whole micro-batches, as batch norm does */
/* The node that makes the output's values, rather than dropping or moving them. */
const pt_node *pt_graph_last_computation(const pt_graph *graph);
int64_t pt_graph_vocabulary(const pt_graph *graph); /* that every embedding has rows for */
/* A node with weights as PyTorch would name its module: "fc1", "h.0.attn.c_attn". */
pt_phrase pt_graph_module_name(const pt_graph *graph, int node);
/* Refuses a glob that matches no parameter's name. */
pt_status pt_graph_match(const pt_graph *graph, const char *pattern);

/* The model's outputs for one row, as a chunked head pads them for the tensor cores. */
int64_t pt_graph_padded_outputs(const pt_graph *graph);
/* A parameter's elements in memory. A chunked head's weight ends in rows of zeros, for those outputs. All
 * slices have room for the largest, so that their buffers are alike. */
int64_t pt_graph_stored_count(const pt_graph *graph, int node, int parameter);

/* Of the matrix products and convolutions in one sample's forward and backward, with nothing recomputed. */
double pt_graph_training_flops(const pt_graph *graph);

/* A tied weight counts once, with its first layer. */
int64_t pt_graph_count_parameters(const pt_graph *graph, pt_range nodes, bool trainable_only);

/* Fills in a node's type, name, options and inputs. `graph` holds the nodes before it. */
pt_status pt_node_parse(pt_node *node, const pt_layer_spec *spec, const pt_graph *graph);
