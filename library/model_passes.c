/* Forward, backward and the update, by hand. One pass goes through all of a model's devices: before each
 * node it turns to that node's stage, and what the node reads moves there. */
#include "library/model.h"

#include "runtime/data/text/tokens.h"

#include "models/optim/newton_schulz.h"
#include <math.h>

static void turn_to(ptrain_model *model, pt_pass *pass, int node) {
    pt_model_part *part = model->arrangement.part_of[node];
    pass->stage = &part->stage;
    model->snapshot.copier = &part->device->copier;
}

static pt_status bring(const ptrain_model *model, const pt_pass *pass, pt_tensor *tensor) {
    return tensor->data ? pt_tensor_relocate(&model->context->world, tensor, pass->stage->device) : PT_OK;
}

static ptrain_device *last_device(const ptrain_model *model) {
    return model->arrangement.part_of[model->graph.node_count - 1]->device;
}

static pt_status check_tokens(const ptrain_model *model, const ptrain_tensor *input) {
    pt_view view;
    pt_status status = pt_view_open(&view, &input->device->copier, input->device->open, input->elements,
                                    PT_I64, PT_VIEW_CONTENT);
    if (status == PT_OK)
        status = pt_tokens_check(&(pt_array){view.data, PT_I64, input->elements.shape},
                                 pt_graph_vocabulary(&model->graph), "the model's vocabulary");
    pt_view_close(&view);
    return status;
}

static pt_status check_input(const ptrain_model *model, const ptrain_tensor *input,
                             ptrain_forward_mode mode) {
    const pt_value *wanted = &model->graph.values[0];
    const pt_tensor *given = &input->elements;
    if ((unsigned)mode > PTRAIN_TRAIN_INPUT_TOO)
        return PT_REFUSE("%d is no ptrain_forward_mode", (int)mode);
    PT_TRY(pt_handle_check_device(input, ptrain_model_device(model, NULL),
                                  pt_phrase_of("layer %s", model->graph.nodes[0].name).text));
    if (given->type != wanted->type)
        return PT_REFUSE("the model takes %s, but '%s' is %s; ptrain_tensor_convert changes a type",
                         pt_handle_type_name(wanted->type), input->name, pt_handle_type_name(given->type));
    if (given->shape.rank == 0 || given->shape.size[0] == 0 ||
        !pt_shape_equal(pt_shape_of_sample(given->shape), wanted->shape))
        return PT_REFUSE("the model takes one or more rows of the shape %s, but '%s' has the shape %s",
                         pt_shape_text(wanted->shape).text, input->name, pt_shape_text(given->shape).text);
    if (wanted->type != PT_I64)
        return PT_OK;
    return mode == PTRAIN_TRAIN_INPUT_TOO ? PT_REFUSE("tokens have no gradient") : check_tokens(model, input);
}

static pt_status forward_node(ptrain_model *model, pt_pass *pass, int index) {
    const pt_node *node = &model->graph.nodes[index];
    turn_to(model, pass, index);
    for (int i = 0; i < node->input_count; i++)
        PT_TRY(bring(model, pass, &pt_pass_at(pass, node->inputs[i])->value));
    if (pass->training && node->sum_count > 0 &&
        pass->rows.count * pt_shape_count(node->shape) == node->shape.size[0])
        return PT_REFUSE("batch norm can't learn from one sample; give it more rows, or use PTRAIN_EVALUATE");
    if (pass->training && node->sum_count > 0)
        PT_TRY(pt_pass_take_sums(pass, index, false, &(pt_tensor){0}));
    return pt_pass_forward(pass, index, PT_MAKES_OUTPUT | (pass->training ? PT_SAVES : 0));
}

static pt_status run_forward(ptrain_model *model, pt_pass *pass, const ptrain_tensor *input, bool training,
                             pt_tensor *output) {
    const pt_graph *graph = &model->graph;
    PT_TRY(pt_pass_open(pass, &model->arrangement.parts->stage, (pt_range){0, graph->node_count}));
    pass->rows.count = pass->summed_rows = input->elements.shape.size[0];
    pass->training = training;
    pass->step = training ? model->step++ : 0;
    pt_pass_at(pass, 0)->value = pt_tensor_share(&input->elements);
    for (int node = 0; node < graph->node_count; node++)
        PT_TRY_AT(forward_node(model, pass, node), "layer %s", graph->nodes[node].name);
    pt_tensor *value = &pt_pass_at(pass, graph->node_count)->value;
    PT_TRY(pt_handle_convert(last_device(model), value, PT_F32, output));
    pt_tensor_release(value);
    return PT_OK;
}

ptrain_status ptrain_model_forward(ptrain_model *model, const ptrain_tensor *input, ptrain_forward_mode mode,
                                   ptrain_tensor **output) {
    PT_NEED_OUTPUT(output);
    PT_NEED(model, input);
    PT_TRY(check_input(model, input, mode));
    bool training = mode != PTRAIN_EVALUATE;
    if (training) {
        pt_pass_close(&model->kept);
        pt_graph_trace_gradients(&model->graph, mode == PTRAIN_TRAIN_INPUT_TOO);
    }
    pt_pass pass = {0};
    pt_tensor result = {0};
    pt_status status = run_forward(model, &pass, input, training, &result);
    if (status == PT_OK && training)
        model->kept = pass;
    else
        pt_pass_close(&pass);
    return pt_handle_wrap(status, last_device(model), &result, "output", output);
}

static pt_status check_gradient(const ptrain_model *model, const ptrain_tensor *gradient, bool wants_input) {
    const pt_graph *graph = &model->graph;
    if (!model->kept.slots)
        return PT_REFUSE(
            "no forward is kept: backward follows one with PTRAIN_TRAIN, before any weight changes, "
            "and runs again only after PTRAIN_KEEP");
    if (wants_input && !graph->values[0].needs_gradient)
        return PT_REFUSE("the input's gradient needs a forward with PTRAIN_TRAIN_INPUT_TOO");
    if (!graph->values[graph->node_count].needs_gradient)
        return PT_REFUSE("there is no gradient to find: the model has nothing trainable");
    PT_TRY(pt_handle_check_device(gradient, last_device(model), "the model's output"));
    pt_shape wanted = pt_shape_of_batch(model->kept.rows.count, pt_graph_output(graph));
    if (gradient->elements.type == PT_F32 && pt_shape_equal(gradient->elements.shape, wanted))
        return PT_OK;
    return PT_REFUSE("the output is fp32 %s, but its gradient '%s' is %s %s", pt_shape_text(wanted).text,
                     gradient->name, pt_handle_type_name(gradient->elements.type),
                     pt_shape_text(gradient->elements.shape).text);
}

static pt_status backward_node(ptrain_model *model, pt_pass *pass, int index) {
    const pt_node *node = &model->graph.nodes[index];
    turn_to(model, pass, index);
    PT_TRY(bring(model, pass, &pt_pass_at(pass, index + 1)->gradient));
    for (int i = 0; i < node->input_count; i++) /* a later reader may have left one to add to */
        PT_TRY(bring(model, pass, &pt_pass_at(pass, node->inputs[i])->gradient));
    if (node->sum_count > 0)
        PT_TRY(pt_pass_take_sums(pass, index, true, &(pt_tensor){0}));
    PT_TRY(pt_pass_backward_input(pass, index));
    return pt_node_is_trainable(node) ? pt_pass_backward_weight(pass, index) : PT_OK;
}

static pt_status run_backward(ptrain_model *model, pt_pass *pass, const ptrain_tensor *gradient, bool keeps) {
    const pt_graph *graph = &model->graph;
    PT_TRY(pt_pass_share(&model->kept, pass));
    if (!keeps)
        pt_pass_close(&model->kept);
    PT_TRY(pt_handle_convert(last_device(model), &gradient->elements, graph->type,
                             &pt_pass_at(pass, graph->node_count)->gradient));
    for (int node = graph->node_count - 1; node >= 0; node--)
        if (graph->values[node + 1].needs_gradient)
            PT_TRY_AT(backward_node(model, pass, node), "layer %s", graph->nodes[node].name);
    return PT_OK;
}

ptrain_status ptrain_model_backward(ptrain_model *model, const ptrain_tensor *output_gradient,
                                    ptrain_backward_mode mode, ptrain_tensor **input_gradient) {
    if (input_gradient)
        *input_gradient = NULL;
    PT_NEED(model, output_gradient);
    if ((unsigned)mode > PTRAIN_KEEP)
        return PT_REFUSE("%d is no ptrain_backward_mode", (int)mode);
    PT_TRY(check_gradient(model, output_gradient, input_gradient != NULL));
    pt_pass pass = {0};
    pt_status status = run_backward(model, &pass, output_gradient, mode == PTRAIN_KEEP);
    if (status == PT_OK && input_gradient)
        status = pt_handle_wrap(status, ptrain_model_device(model, NULL), &pt_pass_at(&pass, 0)->gradient,
                                "input gradient", input_gradient);
    pt_pass_close(&pass);
    return status;
}

ptrain_status ptrain_model_zero_gradients(ptrain_model *model) {
    PT_NEED(model);
    for (int i = 0; i < model->arrangement.part_count; i++) {
        const pt_stage *stage = &model->arrangement.parts[i].stage;
        if (stage->gradients.data)
            PT_TRY(stage->device->backend->zero(stage->device, stage->gradients.data,
                                                pt_tensor_bytes(&stage->gradients)));
    }
    return PT_OK;
}

static pt_tensor squared_norm_of(const pt_model_part *part) {
    return pt_elements_at(pt_optimizer_squared_norm(&part->optimizer).data, PT_F64, 1);
}

/* Clipping goes by the norm over all devices. */
static pt_status measure_gradients(const pt_arrangement *arrangement, double *squared_norm) {
    *squared_norm = 0;
    for (pt_model_part *part = arrangement->parts; part < arrangement->parts + arrangement->part_count;
         part++) {
        pt_tensor own = squared_norm_of(part);
        double value;
        PT_TRY(pt_optimizer_measure(&part->optimizer, false));
        PT_TRY(pt_copy_to_host(&part->device->copier, part->stage.device, &own, PT_F64, &value));
        *squared_norm += value;
    }
    return isfinite(*squared_norm) ? PT_OK
                                   : PT_FAIL("the gradients aren't finite, so the weights stay as they are");
}

static pt_status orthogonalise(pt_model_part *part) {
    const pt_stage *stage = &part->stage;
    PT_TRY(pt_optimizer_find_directions(&part->optimizer));
    for (int node = 0; node < stage->graph->node_count; node++) {
        const pt_parameter *matrix = &stage->graph->nodes[node].parameters[PT_WEIGHT];
        if (matrix->is_orthogonalised &&
            pt_portion_keeps(&stage->flat.portion, stage->graph, node, PT_WEIGHT))
            PT_TRY(pt_newton_schulz(stage->device, stage->graph->type, matrix->name, matrix->shape,
                                    pt_stage_gradient(stage, node, PT_WEIGHT)));
    }
    return PT_OK;
}

static pt_status update_part(pt_model_part *part, double squared_norm, double learning_rate) {
    pt_tensor norm = squared_norm_of(part);
    PT_TRY(pt_copy_to_device(&part->device->copier, part->stage.device, PT_F64, &squared_norm, &norm));
    PT_TRY(pt_optimizer_begin_step(&part->optimizer));
    if (part->stage.graph->orthogonalises)
        PT_TRY(orthogonalise(part));
    return pt_optimizer_update(&part->optimizer, (pt_range){0, part->stage.flat.trained_count},
                               learning_rate);
}

ptrain_status ptrain_model_update(ptrain_model *model, double learning_rate) {
    PT_NEED(model);
    PT_TRY(pt_handle_check_rate(learning_rate));
    double squared_norm;
    PT_TRY(pt_model_open_optimizers(model, &model->arrangement));
    PT_TRY(measure_gradients(&model->arrangement, &squared_norm));
    for (int i = 0; i < model->arrangement.part_count; i++)
        PT_TRY(update_part(&model->arrangement.parts[i], squared_norm, learning_rate));
    PT_TRY(pt_model_refresh(model));
    return ptrain_model_zero_gradients(model);
}
