/* ptrain's C library: what a config can't say, a short program can, and it runs under every layout.
 *
 * A function that can fail returns a status, leaves its reason in ptrain_error(), and sets the handle that it
 * would have made to NULL. One that only answers a question gives 0, -1 or NULL for a NULL handle, and one
 * that frees accepts NULL. Handles may be freed in any order. The library never prints and never exits,
 * unless a call to CUDA or NCCL stays stuck beyond device.timeout.
 *
 * A context, with all that was made from it, is for one thread at a time.
 *
 * Structs only ever gain fields at their ends. One that you fill in starts with its `size`, so that a later
 * library knows which fields you know of; leave the fields that you don't use at zero. */
#ifndef PTRAIN_H
#define PTRAIN_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* A shape is two arguments, a rank and the sizes. PTRAIN_SHAPE(64, 100) stands for both. */
#ifdef __cplusplus
#include <array>
template <typename... Sizes>
std::array<int64_t, sizeof...(Sizes)> ptrain_sizes_of(Sizes... sizes) {
    return {{static_cast<int64_t>(sizes)...}};
}
#define PTRAIN_SHAPE(...)                                                                                    \
    static_cast<int>(std::tuple_size<decltype(ptrain_sizes_of(__VA_ARGS__))>::value),                        \
        ptrain_sizes_of(__VA_ARGS__).data()
extern "C" {
#else
#define PTRAIN_SHAPE(...)                                                                                    \
    (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), ((const int64_t[]){__VA_ARGS__})
#endif

#ifdef __GNUC__
#define PTRAIN_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#else
#define PTRAIN_PRINTF(format_index)
#endif

typedef struct ptrain_context ptrain_context;
typedef struct ptrain_device ptrain_device;
typedef struct ptrain_tensor ptrain_tensor;
typedef struct ptrain_config ptrain_config;
typedef struct ptrain_model ptrain_model;
typedef struct ptrain_run ptrain_run;
typedef struct ptrain_tracker ptrain_tracker;

/* ---- Errors ---- */

typedef int ptrain_status;
enum {
    PTRAIN_OK = 0,
    PTRAIN_FAILED = 1, /* the machine or the run went wrong */
    PTRAIN_REFUSED = 2 /* an argument, a config or a file is at fault */
};

const char *ptrain_version(void);
/* Why this thread's last call failed. Any later call may change it. */
const char *ptrain_error(void);
/* For your callbacks: sets the message as printf would, and returns PTRAIN_FAILED. */
ptrain_status ptrain_fail(const char *format, ...) PTRAIN_PRINTF(1);

/* ---- Workers ---- */

/* Under mpirun or srun, every worker calls these two. If the program has started MPI, the library uses a
 * copy of MPI_COMM_WORLD and leaves MPI running. Otherwise it starts MPI if there are other workers, and ends
 * it when the program exits. */
ptrain_status ptrain_open(ptrain_context **context);
void ptrain_close(ptrain_context *context);

int ptrain_worker(const ptrain_context *context); /* this one's rank */
int ptrain_worker_count(const ptrain_context *context);
/* `hear` is told what isn't an error, such as that a key has no effect, or that a download has begun. */
void ptrain_listen(ptrain_context *context, void (*hear)(void *user, const char *line), void *user);

/* ---- Devices. They belong to their context, and a GPU is left alone until something is put on it. ---- */

int ptrain_device_count(ptrain_context *context);
ptrain_device *ptrain_device_at(ptrain_context *context, int index); /* the CPU, then each GPU */
/* `name` is "cpu", "cuda:1", "cuda" for the first GPU, or "auto" for the best. */
ptrain_status ptrain_device_find(ptrain_context *context, const char *name, ptrain_device **device);
/* The newest and largest GPU, or else the CPU. Workers on one host take equal GPUs in turn. */
ptrain_device *ptrain_device_best(ptrain_context *context);
/* Where new models start. It is the CPU until it is set. */
ptrain_device *ptrain_device_default(ptrain_context *context);
ptrain_status ptrain_device_set_default(ptrain_device *device);

const char *ptrain_device_name(const ptrain_device *device);        /* "cuda:1" */
const char *ptrain_device_description(const ptrain_device *device); /* "NVIDIA H100 80GB HBM3" */
/* A GPU works behind the program's back. Reading a tensor waits for it too. */
ptrain_status ptrain_device_wait(ptrain_device *device);

/* ---- Tensors. Their elements lie in row-major order, and never change. ---- */

typedef enum { PTRAIN_FP32, PTRAIN_FP16, PTRAIN_BF16, PTRAIN_INT64, PTRAIN_UINT8 } ptrain_type;

ptrain_status ptrain_tensor_zeros(ptrain_device *device, ptrain_type type, int rank, const int64_t *sizes,
                                  ptrain_tensor **tensor);
ptrain_status ptrain_tensor_full(ptrain_device *device, ptrain_type type, int rank, const int64_t *sizes,
                                 double value, ptrain_tensor **tensor);
/* These two make floating-point numbers, which follow from the seed, whatever the device. */
ptrain_status ptrain_tensor_uniform(ptrain_device *device, ptrain_type type, int rank, const int64_t *sizes,
                                    double low, double high, uint64_t seed, ptrain_tensor **tensor);
ptrain_status ptrain_tensor_normal(ptrain_device *device, ptrain_type type, int rank, const int64_t *sizes,
                                   double mean, double deviation, uint64_t seed, ptrain_tensor **tensor);
/* With the other's device, type and shape. */
ptrain_status ptrain_tensor_full_like(const ptrain_tensor *other, double value, ptrain_tensor **tensor);
/* Copies `elements`, which are of the type. */
ptrain_status ptrain_tensor_from_host(ptrain_device *device, ptrain_type type, int rank, const int64_t *sizes,
                                      const void *elements, ptrain_tensor **tensor);
void ptrain_tensor_free(ptrain_tensor *tensor);

ptrain_device *ptrain_tensor_device(const ptrain_tensor *tensor);
ptrain_type ptrain_tensor_type(const ptrain_tensor *tensor);
int ptrain_tensor_rank(const ptrain_tensor *tensor);
const int64_t *ptrain_tensor_sizes(const ptrain_tensor *tensor);
int64_t ptrain_tensor_count(const ptrain_tensor *tensor); /* of its elements */
int64_t ptrain_tensor_bytes(const ptrain_tensor *tensor);
const char *ptrain_tensor_name(const ptrain_tensor *tensor); /* in messages and memory reports */
ptrain_status ptrain_tensor_set_name(ptrain_tensor *tensor, const char *name);

ptrain_status ptrain_tensor_move(ptrain_tensor *tensor, ptrain_device *device);
/* To an integer, it drops the fraction and keeps to the type's range; NaN becomes 0. */
ptrain_status ptrain_tensor_convert(const ptrain_tensor *tensor, ptrain_type type, ptrain_tensor **converted);
/* Copies its elements to the host, as `type`. `count` is the room there, and must be enough. */
ptrain_status ptrain_tensor_read(const ptrain_tensor *tensor, ptrain_type type, void *elements,
                                 int64_t count);

/* DLPack, for PyTorch, NumPy, JAX and the like; include <dlpack/dlpack.h> to look inside. The first copies
 * the elements, whatever their strides, and calls the deleter if it succeeds. On a GPU, whatever writes them
 * must have ended. */
struct DLManagedTensor;
ptrain_status ptrain_tensor_from_dlpack(ptrain_context *context, struct DLManagedTensor *managed,
                                        ptrain_tensor **tensor);
/* Shares the elements, which are ready on return and must not be changed. They last until the deleter is
 * called, which counts as a call in the tensor's context. */
ptrain_status ptrain_tensor_to_dlpack(const ptrain_tensor *tensor, struct DLManagedTensor **managed);

/* The product of two matrices of one floating-point type, on one device. */
ptrain_status ptrain_tensor_multiply(const ptrain_tensor *a, const ptrain_tensor *b, ptrain_tensor **product);
ptrain_status ptrain_tensor_norm(const ptrain_tensor *tensor, double *norm); /* Euclidean, of all elements */

/* Every worker calls these, and all get the same status. `whole` matters on worker 0 alone. */
ptrain_status ptrain_scatter(ptrain_context *context, const ptrain_tensor *whole, ptrain_device *device,
                             ptrain_tensor **share);
ptrain_status ptrain_broadcast(ptrain_context *context, const ptrain_tensor *whole, ptrain_device *device,
                               ptrain_tensor **copy);
/* Joins any numbers of rows in the workers' order. `*whole` is NULL on all but worker 0. */
ptrain_status ptrain_gather(ptrain_context *context, const ptrain_tensor *share, ptrain_tensor **whole);
ptrain_status ptrain_sum(ptrain_context *context, const ptrain_tensor *addend,
                         ptrain_tensor **sum); /* in fp32, for every worker */

/* ---- Configs ---- */

/* With a NULL path, every key has its default. The file is read again for each model and run. */
ptrain_status ptrain_config_open(const char *path, ptrain_config **config);
void ptrain_config_free(ptrain_config *config);
/* As on the command line: ptrain_config_set(config, "train.lr=%g", rate). A refusal changes nothing. */
ptrain_status ptrain_config_set(ptrain_config *config, const char *format, ...) PTRAIN_PRINTF(2);
/* As a last line of [layers]: ptrain_config_add_layer(config, "fc1", "linear 32"). */
ptrain_status ptrain_config_add_layer(ptrain_config *config, const char *name, const char *description);

/* ---- Your own layers, losses and data: plain C on host arrays, whatever the device and the precision ----
 *
 * A callback gets any part of a batch, and may get it twice, or zeros while the planner times it. Under every
 * layout the result is that of one worker, provided that each row is treated by itself. If a callback fails
 * on any worker, the call that was running fails on all of them, with its message. */

/* An input beyond a layer's first. */
typedef struct {
    int rank; /* of one sample, as are the next two */
    const int64_t *sizes;
    int64_t count;
    const float *values;
    float *gradient; /* for backward_input to write */
} ptrain_layer_input;

typedef struct {
    void *user;
    const char *name;      /* the layer's, in the config */
    const double *options; /* in the order of the definition's */
    int input_rank;        /* this and the next two are of one sample */
    const int64_t *input_sizes;
    int64_t input_count;
    /* `describe` has none of the rest. */
    int64_t output_count;
    const float *const *parameters;
    int64_t rows;
    int64_t first_row, step; /* randomness that follows from these is the same under every layout */
    int is_training;
    const ptrain_layer_input *other_inputs; /* as the definition names them; `describe` has their shapes */
    /* For a layer that runs on the device. */
    ptrain_type type; /* of its inputs, its output and their gradients; parameters and theirs are fp32 */
    int gpu;          /* CUDA's number for it, or -1 for the CPU */
    void *stream;     /* the cudaStream_t on which to queue all work, without waiting */
} ptrain_layer_call;

typedef struct ptrain_layer_form ptrain_layer_form;
typedef enum { PTRAIN_CONSTANT, PTRAIN_UNIFORM, PTRAIN_NORMAL } ptrain_distribution;

ptrain_status ptrain_layer_set_output(ptrain_layer_form *form, int rank, const int64_t *sizes);
/* Up to four, of a rank from 1 to 3. `scale` is the first value, its bound either side of 0, or its standard
 * deviation. */
ptrain_status ptrain_layer_add_parameter(ptrain_layer_form *form, const char *name, int rank,
                                         const int64_t *sizes, ptrain_distribution distribution,
                                         double scale);

typedef struct {
    size_t size;
    void *user;
    const char *type;    /* as [layers] names it */
    const char *options; /* up to 16 numbers: in "width slope=0.1", the first is required */
    /* Without it, the layer has no parameters, and its output has the shape of its input. */
    ptrain_status (*describe)(const ptrain_layer_call *call, ptrain_layer_form *form);
    ptrain_status (*forward)(const ptrain_layer_call *call, const float *input, float *output);
    ptrain_status (*backward_input)(const ptrain_layer_call *call, const float *input,
                                    const float *output_gradient, float *input_gradient);
    /* Adds these rows' part to each parameter's gradient. Only a layer with parameters needs it. */
    ptrain_status (*backward_parameters)(const ptrain_layer_call *call, const float *input,
                                         const float *output_gradient, float *const *gradients);
    const char *other_inputs; /* up to 3 options that name layers: "gate" asks for gate=NAME */
    /* If set, nothing is copied: every array is the device's own, in the call's type, and the gradient of
     * what needs none is NULL. */
    int runs_on_device;
} ptrain_layer;

/* train.loss says what labels are: under cross_entropy, an int64_t class for each vector along the output's
 * last axis, or -100 for one that doesn't count; under mse and bce, a float for each output. */
typedef struct {
    void *user;
    int64_t rows;
    int64_t output_count, label_count; /* of one sample */
    const float *outputs;
    const int64_t *classes; /* either these, */
    const float *targets;   /* or these */
} ptrain_loss_call;

typedef struct {
    size_t size;
    void *user;
    /* Adds the rows' losses to `*sum`, and writes that sum's gradient over zeros. The library divides both by
     * the number of labels that count in the whole batch. */
    ptrain_status (*compute)(const ptrain_loss_call *call, double *sum, float *gradient);
} ptrain_loss;

typedef struct {
    void *user;
    int64_t index; /* the test samples follow the training samples */
    int64_t epoch; /* from 0, for augmenting an input; -1 where it is wanted plain */
    int64_t count; /* of the elements to write */
} ptrain_sample_call;

/* Each worker reads only the inputs of its own share, so a sample must be the same on all of them. */
typedef struct {
    size_t size;
    void *user;
    int64_t train_count, test_count;
    int input_rank;
    const int64_t *input_sizes;
    /* Floats, or int64_t tokens if the model starts with an embedding. */
    ptrain_status (*read_input)(const ptrain_sample_call *call, void *input);
    ptrain_status (*read_labels)(const ptrain_sample_call *call, void *labels); /* as a loss takes them */
    /* So many threads call read_input while the step before runs. With 0, only your own thread does. */
    int64_t threads;
} ptrain_source;

/* These copy the struct and all that it points to but `user`. A source replaces the config's files. */
ptrain_status ptrain_config_define_layer(ptrain_config *config, const ptrain_layer *layer);
ptrain_status ptrain_config_set_loss(ptrain_config *config, const ptrain_loss *loss);
ptrain_status ptrain_config_set_source(ptrain_config *config, const ptrain_source *source);

/* ---- Models that you drive by hand, in one process ---- */

/* The config's model, on the default device, with the weights of train.init or else fresh ones. The shape is
 * one sample's; with a rank of 0, it is the config's. */
ptrain_status ptrain_model_open(ptrain_context *context, const ptrain_config *config, int rank,
                                const int64_t *sizes, ptrain_model **model);
void ptrain_model_free(ptrain_model *model);

/* Gradients and the optimizer's state move too. The second moves the layers from `first` to `last`; values
 * then cross between the devices by themselves. */
ptrain_status ptrain_model_move(ptrain_model *model, ptrain_device *device);
ptrain_status ptrain_model_place(ptrain_model *model, const char *first, const char *last,
                                 ptrain_device *device);
/* Of one layer, or with NULL, of the first, where the input must be. NULL if there is no such layer. */
ptrain_device *ptrain_model_device(const ptrain_model *model, const char *layer);

typedef enum {
    PTRAIN_EVALUATE,       /* no dropout, running statistics, and nothing kept */
    PTRAIN_TRAIN,          /* keeps what backward needs, in place of what was kept before */
    PTRAIN_TRAIN_INPUT_TOO /* and what it needs for the input's gradient */
} ptrain_forward_mode;
typedef enum { PTRAIN_RELEASE, PTRAIN_KEEP /* for another backward */ } ptrain_backward_mode;

/* The input is (rows, a sample's shape), in fp32 or int64 tokens. Outputs and gradients are in fp32. */
ptrain_status ptrain_model_forward(ptrain_model *model, const ptrain_tensor *input, ptrain_forward_mode mode,
                                   ptrain_tensor **output);
/* Adds to the parameters' gradients. `input_gradient` may be NULL. Changing or moving a weight releases what
 * a forward has kept. If a callback of yours fails, zero the gradients before you try again. */
ptrain_status ptrain_model_backward(ptrain_model *model, const ptrain_tensor *output_gradient,
                                    ptrain_backward_mode mode, ptrain_tensor **input_gradient);
/* A step of the config's optimizer, after which the gradients are zero. */
ptrain_status ptrain_model_update(ptrain_model *model, double learning_rate);
ptrain_status ptrain_model_zero_gradients(ptrain_model *model);

/* Parameters have PyTorch's names, shapes and order of elements, and include running statistics. */
int ptrain_model_parameter_count(const ptrain_model *model);
const char *ptrain_model_parameter_name(const ptrain_model *model, int index);
int64_t ptrain_model_trainable_count(const ptrain_model *model); /* of elements */
/* These two make copies, on the parameter's device. */
ptrain_status ptrain_model_parameter(ptrain_model *model, const char *name, ptrain_tensor **values);
ptrain_status ptrain_model_gradient(ptrain_model *model, const char *name, ptrain_tensor **gradient);
ptrain_status ptrain_model_set_parameter(ptrain_model *model, const char *name, const ptrain_tensor *values);
ptrain_status ptrain_model_set_gradient(ptrain_model *model, const char *name, const ptrain_tensor *gradient);

/* Each of the model's parameters, from that of the same name and shape, on any device. */
ptrain_status ptrain_model_copy_weights(ptrain_model *model, ptrain_model *from);
/* A safetensors file, as a run leaves it; loading also takes a Hugging Face folder. */
ptrain_status ptrain_model_load(ptrain_model *model, const char *path);
ptrain_status ptrain_model_save(ptrain_model *model, const char *path);

/* ---- Runs: a config under its layout, on all workers ----
 *
 * Every worker makes the calls that return a status, in the same order. Once a step has failed, the run can
 * only be freed. */

typedef enum {
    PTRAIN_NO_FOLDER,  /* it writes nothing, and you may take its steps yourself */
    PTRAIN_NEW_FOLDER, /* metrics, checkpoints, weights and a report in output.dir, as the program leaves */
    PTRAIN_OVERWRITE,
    PTRAIN_RESUME
} ptrain_folder_mode;

ptrain_status ptrain_run_open(ptrain_context *context, const ptrain_config *config, ptrain_folder_mode mode,
                              ptrain_run **run);
void ptrain_run_free(ptrain_run *run);

/* Of whole batches, and so the same on every worker. They are NaN until they have been measured. */
typedef enum {
    PTRAIN_LOSS, /* of the last step, before its update */
    PTRAIN_LEARNING_RATE,
    PTRAIN_GRADIENT_NORM, /* before clipping */
    PTRAIN_TEST_LOSS,     /* of the last evaluation */
    PTRAIN_TEST_ACCURACY
} ptrain_metric;

double ptrain_run_metric(const ptrain_run *run, ptrain_metric metric);
int64_t ptrain_run_steps_done(const ptrain_run *run);
int64_t ptrain_run_steps_planned(const ptrain_run *run);
double ptrain_run_scheduled_rate(const ptrain_run *run); /* the config's, for the next step */
/* This worker's, for its memory figures. It takes no tensors of yours. */
ptrain_device *ptrain_run_device(ptrain_run *run);

/* Takes the steps that are left, and calls `stepped`, which may be NULL, on every worker after each. */
ptrain_status ptrain_run_train(ptrain_run *run, ptrain_status (*stepped)(ptrain_run *run, void *user),
                               void *user);
/* Ends that within a few steps, with a checkpoint if there is a folder. Any one worker may call it, from the
 * callback or from a signal handler. */
void ptrain_run_stop(ptrain_run *run);

/* One step on the data's next batch: forward, loss, backward, the gradients' exchange and the update. */
ptrain_status ptrain_run_step(ptrain_run *run, double learning_rate);
/* The same on a batch of yours, of at most train.batch_size rows. Every worker passes all of it. */
ptrain_status ptrain_run_step_on(ptrain_run *run, const ptrain_tensor *inputs, const ptrain_tensor *labels,
                                 double learning_rate);
ptrain_status ptrain_run_evaluate(ptrain_run *run);               /* on the test data */
ptrain_status ptrain_run_save(ptrain_run *run, const char *path); /* the weights, which worker 0 writes */

/* These two use the weights as they are now, through a file in TMPDIR and a second copy on the devices, which
 * is given back on return. The inputs are any number of rows, in fp32 or int64 tokens, and are scaled as in
 * training. Every worker passes all of them, and gets all outputs, in fp32 on the inputs' device. */
ptrain_status ptrain_run_predict(ptrain_run *run, const ptrain_tensor *inputs, ptrain_tensor **outputs);

typedef struct {
    size_t size;
    const char *prompt;
    int is_chat;        /* the prompt is a user's message */
    int64_t tokens;     /* at most; 0 stands for 100 */
    double temperature; /* 0 takes the likeliest token */
    int64_t top_k;      /* 0 keeps all, as it does in the next */
    double top_p;
    void (*write)(void *user, const char *text); /* gets the text as it comes, on worker 0 */
    void *user;
} ptrain_generation;

ptrain_status ptrain_run_generate(ptrain_run *run, const ptrain_generation *generation);

/* ---- Memory ---- */

typedef enum {
    PTRAIN_ALLOCATED, /* in tensors, each rounded up to 256 bytes */
    PTRAIN_PEAK_ALLOCATED,
    PTRAIN_RESERVED, /* that, and the cache */
    PTRAIN_PEAK_RESERVED,
    PTRAIN_FREE, /* as the driver or the system sees it */
    PTRAIN_TOTAL
} ptrain_counter;
typedef enum { PTRAIN_NOW, PTRAIN_AT_PEAK } ptrain_moment;

ptrain_status ptrain_memory_bytes(ptrain_device *device, ptrain_counter counter, int64_t *bytes);
ptrain_status ptrain_memory_reset_peaks(ptrain_device *device);
ptrain_status ptrain_memory_empty_cache(ptrain_device *device);
/* By kind and by tensor, reconciled with what the driver or the system sees. */
ptrain_status ptrain_memory_report(ptrain_device *device, ptrain_moment moment, FILE *stream);

/* Each mark logs the tensors that came and went since the last one, or since the tracker was opened. */
ptrain_status ptrain_tracker_open(ptrain_device *device, FILE *log, ptrain_tracker **tracker);
void ptrain_tracker_free(ptrain_tracker *tracker);
ptrain_status ptrain_tracker_mark(ptrain_tracker *tracker, const char *file, int line);
#define PTRAIN_MARK(tracker) ptrain_tracker_mark((tracker), __FILE__, __LINE__)

#ifdef __cplusplus
}
#endif
#endif
