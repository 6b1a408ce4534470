/* What a type of layer provides. A layer is written once: it calls the kernel table, and knows nothing of
 * ranks, back ends or micro-batches. A new type is one file under layers/ and one line in registry.c. */
#pragma once

#include "runtime/device.h"

enum { PT_MAX_LAYER_OPTIONS = 6, PT_MAX_LAYER_INPUTS = 2, PT_MAX_LAYER_PARAMETERS = 2, PT_NAME_SIZE = 128 };

typedef enum {
    PT_OPTION_INTEGER,
    PT_OPTION_REAL,
    PT_OPTION_BOOLEAN,
    PT_OPTION_CHOICE,
    PT_OPTION_LAYER, /* names a further input */
} pt_option_kind;

typedef struct {
    const char *name;
    pt_option_kind kind;
    const char *fallback; /* NULL: required, and may be given without its name */
    pt_bounds bounds;
    const char *const *choices;
} pt_layer_option;

typedef struct {
    char name[PT_NAME_SIZE + 16]; /* "fc1.weight" */
    pt_shape shape;
    float bound; /* it starts uniform within plus and minus this */
    bool frozen, decays;
} pt_parameter;

/* What backward needs from forward to find the input's gradient. */
typedef enum { PT_SAVES_NOTHING, PT_SAVES_INPUT, PT_SAVES_OUTPUT } pt_saving;

typedef struct pt_layer_type pt_layer_type;

/* One layer of a model. Values are numbered: 0 is the model's input, and n + 1 the output of node n. */
typedef struct {
    const pt_layer_type *type;
    char name[PT_NAME_SIZE];
    double options[PT_MAX_LAYER_OPTIONS]; /* in the order of the type's; a choice is its index */
    int inputs[PT_MAX_LAYER_INPUTS], input_count;

    /* The type's describe function states these. Shapes and cost are for one sample. */
    pt_shape shape;
    pt_parameter parameters[PT_MAX_LAYER_PARAMETERS];
    int parameter_count;
    pt_saving saves;
    double cost; /* of forward, in floating-point operations or their equal in time */

    /* The graph decides these. */
    bool applies_relu; /* on behalf of its reader */
    bool already_done; /* by the node that it reads, so that forward only passes the value on */
} pt_node;

/* One micro-batch's visit to one node. Tensors are (rows, the value's shape). */
typedef struct {
    pt_device *device;
    const pt_node *node;
    uint64_t seed, step;
    int64_t first_row; /* in the whole batch */
    const float *parameters[PT_MAX_LAYER_PARAMETERS];
} pt_layer_call;

struct pt_layer_type {
    const char *name;
    pt_layer_option options[PT_MAX_LAYER_OPTIONS]; /* up to the first without a name */
    int variant;                                   /* for types that share their functions */
    bool elementwise;   /* it may write its result over its operand, in either direction */
    bool training_only; /* evaluation passes the input on */
    bool can_apply_relu;

    pt_status (*describe)(pt_node *node, const pt_shape *inputs);
    /* NULL: the output is the first input under a new shape. */
    pt_status (*forward)(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output);
    /* NULL: each input's gradient is the output's. */
    pt_status (*backward_input)(const pt_layer_call *call, const pt_tensor *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradient);
    /* A frozen parameter's gradient is NULL. Gradients are overwritten unless `accumulate` is set. */
    pt_status (*backward_weight)(const pt_layer_call *call, const pt_tensor *input,
                                 const pt_tensor *output_gradient, float *const *gradients, bool accumulate);
};

/* In the unit of `cost`: a pass over memory runs at about a sixteenth of a matrix product's speed. */
enum { PT_ELEMENT_COST = 16 };

void pt_node_add_parameter(pt_node *node, const char *suffix, pt_shape shape, float bound);
bool pt_node_is_trainable(const pt_node *node);

pt_status pt_layer_type_find(const char *name, const pt_layer_type **type);
int pt_layer_type_count(void);
const pt_layer_type *pt_layer_type_at(int index);

extern const pt_layer_type pt_relu_layer; /* the fusing pass knows it */
