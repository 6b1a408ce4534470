#include "models/fused_linear_loss.h"

#include "models/layers/linear.h"

bool pt_linear_loss_is_worthwhile(const pt_graph *graph, const pt_loss_options *loss) {
    int64_t classes = pt_shape_last(pt_graph_output(graph));
    const pt_node *last = &graph->nodes[graph->node_count - 1];
    return last->type == &pt_linear_layer && !last->adds_residual && loss->kind == PT_CROSS_ENTROPY &&
           !loss->own.run &&
           (classes >= PT_MANY_CLASSES || (graph->type != PT_F32 && classes % PT_ROW_ALIGNMENT != 0));
}

/* Each chunk reads the weights twice and adds to their gradient, so it needs rows enough to pay for that. */
static int64_t rows_in_a_chunk(const pt_loss *loss, int64_t stride) {
    enum { ROW_UNIT = 64, GPU_ROWS = 4096 };
    if (loss->options->chunk_rows > 0)
        return loss->options->chunk_rows;
    int64_t rows = loss->device->backend->is_cpu
                       ? 8 * PT_MIB / stride
                       : pt_max(64 * PT_MIB / stride, pt_min(256 * PT_MIB / stride, GPU_ROWS));
    return pt_max(rows / ROW_UNIT, 1) * ROW_UNIT;
}

static pt_status run_chunks(pt_pass *pass, const pt_loss *loss, const pt_loss_input *whole, pt_tensor *logits,
                            pt_tensor *input_gradient) {
    const pt_graph *graph = pass->stage->graph;
    int node = graph->node_count - 1, source = graph->nodes[node].inputs[0];
    pt_layer_call call = pt_pass_call(pass, node);
    const pt_tensor *input = &pt_pass_at(pass, source)->value;
    int64_t width = pt_shape_last(input->shape), rows = pt_tensor_count(input) / width,
            classes = pt_shape_last(call.node->shape);
    int64_t stride = pt_graph_padded_outputs(graph), most = rows_in_a_chunk(loss, stride);
    PT_TRY(pt_tensor_take(call.device, call.type, PT_SHAPE(pt_min(rows, most), stride),
                          (pt_label){PT_FOR_ACTIVATIONS, call.node->name, "logits"}, logits));
    if (pass->training && graph->values[source].needs_gradient)
        PT_TRY(pt_pass_take(pass, source, true, input_gradient));

    /* Even no rows must write the weights' gradient. */
    for (int64_t first = 0; first == 0 || first < rows; first += most) {
        pt_linear_rows chunk = {pt_min(most, rows - first), stride,
                                pt_element(call.type, input->data, first * width), logits->data};
        pt_loss_input part = *whole;
        part.labels = pt_element(PT_I64, whole->labels, first);
        PT_TRY(pt_linear_forward(&call, chunk));
        PT_TRY(pt_loss_run_in_place(loss, call.type, chunk.count, classes, stride, logits->data,
                                    pass->training, &part));
        if (!pass->training)
            continue;
        pt_gradient gradients[PT_MAX_LAYER_PARAMETERS];
        pt_stage_claim_gradients(pass->stage, node, gradients);
        PT_TRY(pt_linear_backward_weight(&call, chunk, gradients));
        if (input_gradient->data) {
            chunk.inputs = pt_element(call.type, input_gradient->data, first * width);
            PT_TRY(pt_linear_backward_input(&call, chunk));
        }
    }
    pt_tensor_release(&pt_pass_at(pass, source)->value);
    pt_pass_at(pass, source)->gradient = pt_tensor_move(input_gradient); /* the first, by its last reader */
    return PT_OK;
}

pt_status pt_linear_loss_run(pt_pass *pass, const pt_loss *loss, const pt_loss_input *input) {
    pt_tensor logits = {0}, input_gradient = {0};
    pt_status status = run_chunks(pass, loss, input, &logits, &input_gradient);
    pt_tensor_release(&logits);
    pt_tensor_release(&input_gradient);
    return status;
}
