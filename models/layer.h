/* What a type of layer provides. A layer is written once: it calls the kernel table, and knows nothing of
 * ranks, back ends or micro-batches. A new type is one file under layers/ and one line in registry.c. */
#pragma once

#include "models/tensor_parallel/slicing.h"
#include "runtime/device/device.h"

enum { PT_MAX_LAYER_OPTIONS = 18, PT_MAX_LAYER_INPUTS = 4, PT_MAX_LAYER_PARAMETERS = 4, PT_NAME_SIZE = 128 };

typedef enum {
    PT_OPTION_INTEGER,
    PT_OPTION_REAL,
    PT_OPTION_BOOLEAN,
    PT_OPTION_CHOICE,
    PT_OPTION_SIZES, /* with commas, as a type's only option: it fills the node's, up to a 0; one may be -1 */
    PT_OPTION_LAYER, /* names a further input */
    PT_OPTION_TIE,   /* names the layer whose weight this one shares */
} pt_option_kind;

#define PT_UNSET "unset" /* as a fallback: -1, where 0 is a value like any other */

typedef struct {
    const char *name;
    pt_option_kind kind;
    const char *fallback; /* NULL: required, and may be given without its name; "": 0, whatever the bounds */
    pt_bounds bounds;
    const char *const *choices;
} pt_layer_option;

/* One with four dimensions is a convolution's, and is kept channels-last; files have PyTorch's order. */
typedef struct {
    char name[PT_NAME_SIZE + 48]; /* "fc1.weight" */
    pt_shape shape;
    pt_shape file_shape;          /* if it has any sizes: files add or leave out some of 1 */
    pt_distribution distribution; /* of its initial values */
    float scale;
    float rate_factor;
    bool frozen, decays;
    bool is_orthogonalised;     /* by Muon */
    bool is_statistic;          /* forward keeps it up to date, and it isn't counted as a parameter */
    bool is_transposed_in_file; /* as GPT-2's matrices are */
    bool is_operand;            /* its layer reads it only in the activations' type */
    bool is_adapter;            /* LoRA's A or B */
    bool is_of_base;            /* under LoRA: it stays the base model's, and isn't saved */
    bool is_quantised;          /* to NF4 */
    pt_slicing slicing;         /* under tensor parallelism, where `shape` is that of one slice */
    int sliced_dim;
} pt_parameter;

pt_shape pt_parameter_whole_shape(const pt_parameter *parameter);
int64_t pt_parameter_whole_count(const pt_parameter *parameter);
/* How many of a slice's elements lie before one of the whole tensor's. */
int64_t pt_parameter_count_before(const pt_parameter *parameter, int slice, int64_t element);
/* Those of the whole tensor that a slice holds in a row, from one of its own elements on. */
pt_range pt_parameter_run(const pt_parameter *parameter, int slice, int64_t own_element);

/* How a value is spread over the workers that share a layer. Where all hold it, its gradient is the sum of
 * theirs. */
typedef enum {
    PT_REPLICATED,
    PT_BY_ROWS,     /* each has some of a micro-batch's tokens: sequence parallelism */
    PT_BY_FEATURES, /* each has a slice of the last dimension, and that is its shape */
    PT_PARTIAL,     /* it is the sum of theirs, and each has all of its gradient */
    PT_VALUE_FORMS
} pt_value_form;

/* A mask of the values that backward needs from forward to find the inputs' gradients. */
#define PT_SAVES_INPUT(index) (1U << (index))
#define PT_SAVES_OUTPUT (1U << PT_MAX_LAYER_INPUTS)

/* Those values; the others are absent. */
typedef struct {
    pt_tensor inputs[PT_MAX_LAYER_INPUTS], output;
} pt_saved;

/* What it needs to find the weights'. */
typedef enum { PT_FROM_INPUT_AND_GRADIENT, PT_FROM_GRADIENT, PT_FROM_SUMS } pt_weight_source;

/* How a layer reads a value of the shape (C, H, W) or (C, T), and writes one. */
typedef enum { PT_AS_SHAPED, PT_CHANNELS_LAST, PT_AS_IT_COMES, PT_ONLY_READS_CHANNELS_LAST } pt_order;

typedef struct pt_layer_type pt_layer_type;
typedef struct pt_builder pt_builder;

/* A layer, or part of one. Values are numbered: 0 is the model's input, and n + 1 the output of node n. */
typedef struct {
    const pt_layer_type *type;
    char name[PT_NAME_SIZE];              /* its layer's */
    const char *kind;                     /* its layer's type, as a config names it */
    char part[32];                        /* "qkv." in its parameters' names, or empty */
    bool continues;                       /* the layer of the node before it */
    double options[PT_MAX_LAYER_OPTIONS]; /* in the order of the type's; a choice is its index */
    int inputs[PT_MAX_LAYER_INPUTS], input_count;
    bool has_std; /* its matrix starts normal, with this deviation, and its bias at 0 */
    double std;
    int tie; /* the first of the nodes that share their first parameter with this one; -1 if none does */

    /* The type's describe function states these. Shapes, aux data and cost are for one sample. */
    pt_shape shape;
    pt_parameter parameters[PT_MAX_LAYER_PARAMETERS];
    int parameter_count;
    unsigned saves;
    int64_t aux_bytes; /* of its own, which forward leaves for both halves of backward */
    int64_t sum_count; /* of the sums over a whole micro-batch that it takes in training, each way */
    bool sums_when_frozen;
    bool masks_as_relu;  /* a max pool that does the backward of the ReLU before it */
    int64_t cache_width; /* of what it keeps of each earlier token, where a model generates */
    double flops;        /* of forward's matrix products and convolutions */
    double cost;         /* of all of forward, in floating-point operations or their equal in time */

    /* The graph decides these. */
    pt_shape input_shape; /* of the first */
    bool adds_residual;   /* its last input: on behalf of an add that reads it, or as LoRA's B */
    bool applies_relu;    /* on behalf of its reader, or that add's */
    bool undoes_relu;     /* going back too, as it takes its sums */
    bool applies_silu;    /* to its first input, on behalf of the node that made it */
    bool already_done;    /* by the node that it reads, so that forward only passes the value on */
    bool may_leave_sum;   /* an add whose work the next node can do */

    /* In one slice of a graph. */
    pt_value_form form; /* of its output */
    pt_slicing slicing; /* of that, where it is by features */
    int origin;         /* the node of the whole graph that it stands for, or -1 */
    double share;       /* of that node's work */
} pt_node;

/* Of a micro-batch. The first two are for each token of packed samples; otherwise they are NULL. */
typedef struct {
    const int32_t *starts;    /* the place in its sample at which its document starts */
    const int64_t *positions; /* within that document */
    const int32_t *lengths;   /* for each sample that is classified, after which it is padding; or NULL */
} pt_documents;

/* One micro-batch's visit to one node. Tensors are (rows, the value's shape). */
typedef struct {
    pt_device *device;
    const pt_node *node;
    pt_type type; /* of the activations */
    uint64_t seed, step;
    pt_range rows;       /* of the whole batch */
    int64_t summed_rows; /* of the micro-batch, on whichever devices */
    bool is_training;
    bool is_repeat; /* this forward has run before, on these rows or on another piece of their micro-batch */
    bool fuses_attention;
    int slice, slices; /* of each layer */
    pt_documents documents;
    /* Where a model generates, its rows are consecutive tokens of one text, from this position on. */
    bool is_generating;
    int64_t first_position;
    void *cache; /* (positions, the node's cache_width) */
    /* For a type that can take over adds; else NULL. Forward first fills its input with the sum of these two,
     * and backward adds this one to the input's gradient, as a type that accumulates does too. */
    const void *addends[2], *gradient_addend;
    float *parameters[PT_MAX_LAYER_PARAMETERS];    /* NULL for an operand without a whole fp32 copy */
    const void *operands[PT_MAX_LAYER_PARAMETERS]; /* the same in the activations' type */
    void *aux;                                     /* NULL where no backward follows */
    double *sums;                                  /* forward's, then backward's; NULL where none are taken */
    int summed_pieces;                             /* that each have their own; 0 means 1 */
} pt_layer_call;

struct pt_layer_type {
    const char *name;
    pt_layer_option options[PT_MAX_LAYER_OPTIONS]; /* up to the first without a name */
    int variant;                                   /* for types that share their functions */
    pt_order order;
    pt_weight_source weight_source;
    bool reads_tokens, is_activation;
    bool elementwise;   /* it may write its output over its first input, and that one's gradient over the
                           output's */
    bool training_only; /* evaluation passes the input on */
    bool can_apply_relu, can_add_residual, can_take_over_adds;
    bool accumulates; /* it adds its results to a residual, or to a gradient, where those lie */

    /* A compound type has only this: it adds any nodes, of which the last gives the layer's output. */
    pt_status (*expand)(pt_builder *builder, const pt_node *layer, const pt_shape *inputs);

    pt_status (*describe)(pt_node *node, const pt_shape *inputs);
    pt_status (*prepare)(pt_device *device); /* optional; before the first step */
    /* This device's part of forward's sums, or with a gradient, of backward's. A node that undoes a ReLU also
     * writes the gradient from before that. */
    pt_status (*take_sums)(const pt_layer_call *call, const pt_saved *values,
                           const pt_tensor *output_gradient, pt_tensor *before_relu, double *sums);
    /* NULL: the output is the first input under a new shape. */
    pt_status (*forward)(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output);
    /* Writes a gradient for each input, but for those that need none, which are absent. NULL: each input's
     * gradient is the output's. */
    pt_status (*backward_input)(const pt_layer_call *call, const pt_saved *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradients);
    pt_status (*backward_weight)(const pt_layer_call *call, const pt_tensor *inputs,
                                 const pt_tensor *output_gradient, const pt_gradient *gradients);
};

/* In the unit of `cost`: a pass over memory runs at about a sixteenth of a matrix product's speed. */
enum { PT_ELEMENT_COST = 16 };

/* Adds a part of a compound layer, of which the caller has set the type, the inputs, the options and perhaps
 * `part`. `*value` becomes the number of its output. */
pt_status pt_builder_add(pt_builder *builder, pt_node part, int *value);

void pt_node_add_parameter(pt_node *node, const char *suffix, pt_shape shape, pt_distribution distribution,
                           double scale);
bool pt_node_is_trainable(const pt_node *node);
/* Whether the gradients of its weights need this input. */
bool pt_node_keeps_input(const pt_node *node, int input);

/* Scratch memory for one call, which the caller releases. */
pt_status pt_layer_call_take(const pt_layer_call *call, pt_type type, pt_shape shape, const char *purpose,
                             pt_tensor *tensor);
/* This worker's rows of a micro-batch of the node's output, if that is spread by rows. */
pt_range pt_layer_call_own_rows(const pt_layer_call *call);
pt_section
pt_layer_call_section(const pt_layer_call *call); /* of the whole batch's output, that the node makes here */

/* States the shape that a square window leaves of an image, and refuses what it can't slide over. */
pt_status pt_node_slide(pt_node *node, pt_shape input, int64_t channels, pt_window square);
/* `square` has the kernel, stride, padding and gap, and may be a line. */
pt_window pt_layer_call_window(const pt_layer_call *call, pt_window square);

pt_status pt_layer_type_find(const char *name, const pt_layer_type **type);
int pt_layer_type_count(void);
const pt_layer_type *pt_layer_type_at(int index);

/* Those that the graph knows. */
extern const pt_layer_type pt_linear_layer, pt_relu_layer, pt_maxpool2d_layer, pt_add_layer,
    pt_embedding_layer, pt_reshape_layer, pt_flatten_layer, pt_dropout_layer, pt_positions_layer,
    pt_silu_layer, pt_mul_layer, pt_rmsnorm_layer;
/* Its own: four that it puts before a node or a loss that needs them, what is left of a node that another
 * has absorbed, and LoRA's factor. */
extern const pt_layer_type pt_rounding_layer, pt_to_channels_last_layer, pt_from_channels_last_layer,
    pt_pixels_layer, pt_absorbed_layer, pt_scale_layer;

/* Those that change a value's form. The first two also need a collective: see pt_node_exchanges_first. */
extern const pt_layer_type pt_gather_rows_layer, pt_scatter_rows_layer, pt_take_rows_layer,
    pt_take_features_layer;

bool pt_node_exchanges(const pt_node *node);
/* Whether that is a reduce-scatter of what the node then reads, rather than an all-gather of what it has
 * written. */
bool pt_node_exchanges_first(const pt_node *node, bool goes_back);

enum { PT_LINEAR_OUT, PT_LINEAR_HAS_BIAS, PT_LINEAR_TRANSPOSED }; /* its options */
enum { PT_NORM_EPSILON, PT_NORM_WIDTH }; /* the latter only as a part: of each group in a row */
enum { PT_WEIGHT, PT_BIAS };             /* the first parameters of every type */
