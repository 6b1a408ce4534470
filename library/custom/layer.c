/* A program's own layer, as a type like any other. Unless it runs on the device, each call brings its tensors
 * to the host as fp32, if they aren't there already. None takes anything from the device's allocator, so
 * plans stay exact. */
#include "library/config_snapshot.h"

#include <float.h>
#include <string.h>

struct ptrain_layer_form {
    pt_node *node;
    pt_fault fault; /* so that a refusal counts even where the callback ignores it */
};

static const pt_custom_layer *layer_of(const pt_node *node) {
    return (const pt_custom_layer *)node->type;
}

static ptrain_layer_call call_about(const pt_node *node) {
    return (ptrain_layer_call){.user = layer_of(node)->callbacks.user,
                               .name = node->name,
                               .options = node->options,
                               .input_rank = node->input_shape.rank,
                               .input_sizes = node->input_shape.size,
                               .input_count = pt_shape_count(node->input_shape)};
}

static pt_status noted(ptrain_layer_form *form, pt_status status) {
    pt_fault_note(&form->fault, status);
    return status;
}

ptrain_status ptrain_layer_set_output(ptrain_layer_form *form, int rank, const int64_t *sizes) {
    PT_NEED(form);
    return noted(form, pt_handle_sample_shape(rank, sizes, &form->node->shape));
}

static pt_status add_parameter(pt_node *node, const char *name, pt_shape shape,
                               ptrain_distribution distribution, double scale) {
    enum { LONGEST_NAME = 30 };
    static const pt_distribution distributions[] = {
        [PTRAIN_CONSTANT] = PT_CONSTANT, [PTRAIN_UNIFORM] = PT_UNIFORM, [PTRAIN_NORMAL] = PT_NORMAL};
    if (!name || !*name || strlen(name) > LONGEST_NAME)
        return PT_REFUSE("a parameter's name has from 1 to %d bytes", LONGEST_NAME);
    for (int i = 0; i < node->parameter_count; i++)
        if (strcmp(node->parameters[i].name + strlen(node->name) + 1, name) == 0)
            return PT_REFUSE("it has two parameters named '%s'", name);
    if (node->parameter_count == PT_MAX_LAYER_PARAMETERS)
        return PT_REFUSE("a layer has at most %d parameters", PT_MAX_LAYER_PARAMETERS);
    if (shape.rank > 3) /* files would reorder it, as a convolution's */
        return PT_REFUSE("a parameter's shape has at most 3 sizes, unlike %s", pt_shape_text(shape).text);
    if ((unsigned)distribution >= (unsigned)PT_LENGTH(distributions) ||
        !(scale >= -FLT_MAX && scale <= FLT_MAX))
        return PT_REFUSE("%s needs a ptrain_distribution and a finite scale", name);
    pt_node_add_parameter(node, name, shape, distributions[distribution], scale);
    return PT_OK;
}

ptrain_status ptrain_layer_add_parameter(ptrain_layer_form *form, const char *name, int rank,
                                         const int64_t *sizes, ptrain_distribution distribution,
                                         double scale) {
    PT_NEED(form);
    pt_shape shape;
    PT_TRY(noted(form, pt_handle_sample_shape(rank, sizes, &shape)));
    return noted(form, add_parameter(form->node, name, shape, distribution, scale));
}

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    const ptrain_layer *callbacks = &layer_of(node)->callbacks;
    ptrain_layer_call call = call_about(node);
    ptrain_layer_input others[PT_MAX_LAYER_INPUTS - 1] = {0};
    for (int i = 1; i < node->input_count; i++)
        others[i - 1] = (ptrain_layer_input){inputs[i].rank, inputs[i].size, pt_shape_count(inputs[i])};
    call.other_inputs = others;
    ptrain_layer_form form = {node};
    node->shape = inputs[0];
    if (callbacks->describe)
        PT_TRY(PT_CALL_BACK(callbacks->describe(&call, &form)));
    PT_TRY(pt_fault_raise(&form.fault));
    if (node->parameter_count > 0 && !callbacks->backward_parameters)
        return PT_REFUSE("%s has parameters, so it needs backward_parameters", node->type->name);
    node->saves = PT_SAVES_INPUT(node->input_count) - 1;
    /* A guess: each element is touched once. `split = auto` measures it. */
    double elements = (double)(call.input_count + pt_shape_count(node->shape));
    for (int i = 0; i < node->parameter_count; i++)
        elements += (double)pt_shape_count(node->parameters[i].shape);
    node->cost = PT_ELEMENT_COST * elements;
    return PT_OK;
}

/* One call of the program's, with all that it reads and writes. */
typedef struct {
    const pt_layer_call *call;
    const pt_custom_layer *layer;
    ptrain_layer_call told;
    const float *parameters[PT_MAX_LAYER_PARAMETERS];
    ptrain_layer_input others[PT_MAX_LAYER_INPUTS - 1];
    pt_view views[1 + 2 * PT_MAX_LAYER_INPUTS + 2 * PT_MAX_LAYER_PARAMETERS];
    int view_count, first_result;
} visit;

static pt_status add_view(visit *visit, pt_tensor tensor, pt_view_start start, float **values) {
    pt_device *device = visit->call->device;
    if (visit->layer->callbacks.runs_on_device) {
        *values = tensor.data;
        return start == PT_VIEW_ZEROS && tensor.data
                   ? device->backend->zero(device, tensor.data, pt_tensor_bytes(&tensor))
                   : PT_OK;
    }
    pt_view *view = &visit->views[visit->view_count++];
    PT_TRY(pt_view_open(view, visit->layer->snapshot->copier, device, tensor, PT_F32, start));
    *values = view->data;
    return PT_OK;
}

static pt_tensor shaped_as_parameter(const visit *visit, int index, const float *data) {
    return pt_elements_at(data, PT_F32, pt_shape_count(visit->call->node->parameters[index].shape));
}

static pt_status bring_operands(visit *visit, const pt_tensor *input, const pt_tensor *output_gradient,
                                float *operands[2]) {
    for (int i = 0; i < visit->call->node->parameter_count; i++) {
        float *values;
        PT_TRY(add_view(visit, shaped_as_parameter(visit, i, visit->call->parameters[i]), PT_VIEW_CONTENT,
                        &values));
        visit->parameters[i] = values;
    }
    for (int i = 1; i < visit->call->node->input_count; i++) {
        float *values;
        const pt_shape *shape = &input[i].shape;
        PT_TRY(add_view(visit, input[i], PT_VIEW_CONTENT, &values));
        visit->others[i - 1] = (ptrain_layer_input){shape->rank - 1, shape->size + 1,
                                                    pt_shape_count(pt_shape_of_sample(*shape)), values};
    }
    PT_TRY(add_view(visit, *input, PT_VIEW_CONTENT, &operands[0]));
    return output_gradient ? add_view(visit, *output_gradient, PT_VIEW_CONTENT, &operands[1]) : PT_OK;
}

/* What is asked of the layer. */
typedef struct {
    pt_kernel_task task;
    const pt_tensor *input, *output_gradient, *result;
    const pt_gradient *gradients;
} request;

/* The gradient of what needs none has no place on the device, so its view is only room to write in. */
static pt_status open_results(visit *visit, const request *request, float **results) {
    const pt_node *node = visit->call->node;
    visit->first_result = visit->view_count;
    if (request->task == PT_PASS_FORWARD)
        return add_view(visit, *request->result, PT_VIEW_ZEROS, results);
    for (int i = 0; i < node->input_count && request->result; i++)
        PT_TRY(add_view(visit,
                        pt_elements_at(request->result[i].data, request->input[i].type,
                                       pt_tensor_count(&request->input[i])),
                        PT_VIEW_ZEROS, i == 0 ? results : &visit->others[i - 1].gradient));
    for (int i = 0; i < node->parameter_count && request->gradients; i++)
        PT_TRY(add_view(visit, shaped_as_parameter(visit, i, request->gradients[i].data),
                        request->gradients[i].accumulate ? PT_VIEW_CONTENT : PT_VIEW_ZEROS, &results[i]));
    return PT_OK;
}

static pt_status call_program(const visit *visit, pt_kernel_task task, float **operands, float **results) {
    const ptrain_layer *callbacks = &visit->layer->callbacks;
    const ptrain_layer_call *call = &visit->told;
    switch (task) {
    case PT_PASS_FORWARD:
        return PT_CALL_BACK(callbacks->forward(call, operands[0], results[0]));
    case PT_PASS_BACKWARD_DATA:
        return PT_CALL_BACK(callbacks->backward_input(call, operands[0], operands[1], results[0]));
    default:
        return PT_CALL_BACK(callbacks->backward_parameters(call, operands[0], operands[1], results));
    }
}

static pt_status serve(visit *visit, const request *request) {
    const pt_config_snapshot *snapshot = visit->layer->snapshot;
    float *operands[2] = {0}, *results[PT_MAX_LAYER_PARAMETERS] = {0};
    PT_TRY(bring_operands(visit, request->input, request->output_gradient, operands));
    PT_TRY(open_results(visit, request, results));
    if (visit->told.rows > 0 && !pt_config_snapshot_has_fault(snapshot))
        PT_TRY(pt_config_snapshot_defer(snapshot, call_program(visit, request->task, operands, results),
                                        "layer", visit->told.name));
    for (int i = visit->first_result; i < visit->view_count; i++)
        PT_TRY(pt_view_write_back(&visit->views[i], snapshot->copier, visit->call->device));
    return PT_OK;
}

static pt_status run(const pt_layer_call *call, request request) {
    if (call->device->backend->is_meta)
        return PT_OK;
    visit visit = {call, layer_of(call->node), call_about(call->node)};
    visit.told.output_count = pt_shape_count(call->node->shape);
    visit.told.parameters = visit.parameters;
    visit.told.rows = call->rows.count;
    visit.told.first_row = call->rows.first;
    visit.told.step = (int64_t)call->step;
    visit.told.is_training = call->is_training;
    visit.told.other_inputs = visit.others;
    visit.told.gpu = -1;
    const pt_backend *backend = call->device->backend;
    if (visit.layer->callbacks.runs_on_device)
        visit.told.type = pt_handle_public_type(call->type);
    if (visit.layer->callbacks.runs_on_device && backend->lend_stream) {
        visit.told.gpu = call->device->request.index;
        PT_TRY(backend->lend_stream(call->device, PT_STREAM_COMPUTE, &visit.told.stream));
    }
    pt_status status = serve(&visit, &request);
    for (int i = 0; i < visit.view_count; i++)
        pt_view_close(&visit.views[i]);
    return status;
}

static pt_status forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    return run(call, (request){PT_PASS_FORWARD, inputs, .result = output});
}

static pt_status backward_input(const pt_layer_call *call, const pt_saved *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradient) {
    return run(call, (request){PT_PASS_BACKWARD_DATA, saved->inputs, output_gradient, input_gradient});
}

static pt_status backward_weight(const pt_layer_call *call, const pt_tensor *input,
                                 const pt_tensor *output_gradient, const pt_gradient *gradients) {
    return run(call, (request){PT_PASS_BACKWARD_WEIGHTS, input, output_gradient, .gradients = gradients});
}

/* Cuts each word at its '=', into a name and a default. */
static pt_status read_options(pt_layer_type *type, char **words, int count) {
    const pt_bounds any = {-DBL_MAX, DBL_MAX};
    if (count > PT_MAX_LAYER_OPTIONS)
        return PT_REFUSE("a layer has at most %d options", PT_MAX_LAYER_OPTIONS);
    for (int i = 0; i < count; i++) {
        char *fallback = strchr(words[i], '=');
        if (fallback) {
            *fallback++ = '\0';
            PT_TRY_AT(pt_parse_real(fallback, any, &(double){0}), "the default of '%s'", words[i]);
        }
        if (!*words[i] || strcmp(words[i], "from") == 0)
            return PT_REFUSE("'%s' can't be an option's name", words[i]);
        type->options[i] = (pt_layer_option){words[i], PT_OPTION_REAL, fallback, any};
    }
    return PT_OK;
}

static pt_status read_inputs(pt_layer_type *type, int first, char **words, int count) {
    if (count >= PT_MAX_LAYER_INPUTS || first + count > PT_MAX_LAYER_OPTIONS)
        return PT_REFUSE("a layer has at most %d inputs, which count among its %d options",
                         PT_MAX_LAYER_INPUTS, PT_MAX_LAYER_OPTIONS);
    for (int i = 0; i < count; i++) {
        if (strchr(words[i], '=') || pt_word_is_among(words[i], "from std"))
            return PT_REFUSE("'%s' can't be an input's name", words[i]);
        type->options[first + i] = (pt_layer_option){words[i], PT_OPTION_LAYER};
    }
    return PT_OK;
}

pt_status pt_custom_layer_define(pt_custom_layer *layer, const ptrain_layer *callbacks) {
    *layer = (pt_custom_layer){.type = {.describe = describe,
                                        .forward = forward,
                                        .backward_input = backward_input,
                                        .backward_weight = backward_weight},
                               .callbacks = *callbacks};
    const char *name = callbacks->type, *options = callbacks->options ? callbacks->options : "";
    if (!name || !*name || name[strcspn(name, " \t=")] != '\0')
        return PT_REFUSE("a ptrain_layer's type is one word");
    if (!callbacks->forward || !callbacks->backward_input)
        return PT_REFUSE("the layer type %s needs forward and backward_input", name);
    pt_words *texts = &layer->texts;
    PT_TRY(pt_words_append(texts, name));
    PT_TRY(pt_words_append(texts, options));
    PT_TRY(pt_words_append(texts, callbacks->other_inputs ? callbacks->other_inputs : ""));
    int first_option = texts->count;
    PT_TRY(pt_words_split(texts, options, " \t"));
    int first_input = texts->count;
    layer->type.name = layer->callbacks.type = texts->items[0];
    layer->callbacks.options = texts->items[1];
    layer->callbacks.other_inputs = texts->items[2];
    PT_TRY(pt_words_split(texts, layer->callbacks.other_inputs, " \t"));
    PT_TRY_AT(read_options(&layer->type, texts->items + first_option, first_input - first_option),
              "the layer type %s", name);
    return PT_AT(read_inputs(&layer->type, first_input - first_option, texts->items + first_input,
                             texts->count - first_input),
                 "the layer type %s", name);
}

void pt_custom_layer_destroy(pt_custom_layer *layer) {
    pt_words_destroy(&layer->texts);
}
