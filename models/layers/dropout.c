/* The mask follows from the layer's name, the step and each element's place in the whole batch. It is the
 * same under every layout, and backward draws it again rather than keeping it. */
#include "models/layer.h"

#include "runtime/base/math/random.h"

enum { PROBABILITY };

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    node->shape = inputs[0];
    node->cost = 4.0 * PT_ELEMENT_COST * (double)pt_shape_count(node->shape);
    return PT_OK;
}

static pt_status forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    pt_phrase name = pt_phrase_of("%s%s", call->node->name, call->node->part);
    pt_dropout dropout = {.random = pt_random_for(call->seed, "dropout", name.text, call->step),
                          .section = pt_layer_call_section(call),
                          .probability = (float)call->node->options[PROBABILITY]};
    return call->device->kernels->dropout(call->device, &dropout, call->type, pt_tensor_count(output),
                                          inputs[0].data, output->data);
}

static pt_status backward_input(const pt_layer_call *call, const pt_saved *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradient) {
    return forward(call, output_gradient, input_gradient);
}

const pt_layer_type pt_dropout_layer = {
    .name = "dropout",
    .options = {[PROBABILITY] = {"p", PT_OPTION_REAL, .bounds = {0, 1}}},
    .order = PT_AS_IT_COMES,
    .elementwise = true,
    .training_only = true,
    .describe = describe,
    .forward = forward,
    .backward_input = backward_input,
};
