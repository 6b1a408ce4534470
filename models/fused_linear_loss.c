#include "models/fused_linear_loss.h"

#include "models/layers/linear.h"

bool pt_linear_loss_is_possible(const pt_graph *graph, const pt_loss_options *loss) {
    const pt_node *last = &graph->nodes[graph->node_count - 1];
    return last->type == &pt_linear_layer && !last->adds_residual && loss->kind == PT_CROSS_ENTROPY &&
           !loss->own.run;
}

bool pt_linear_loss_is_worthwhile(const pt_graph *graph, const pt_loss_options *loss) {
    int64_t classes = pt_shape_last(pt_graph_output(graph));
    return pt_linear_loss_is_possible(graph, loss) &&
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

/* The pass keeps these from the first chunk to the last, in the head's slots. */
typedef struct {
    pt_pass *pass;
    const pt_loss *loss;
    const pt_loss_input *loss_input;
    pt_layer_call call;
    int node, source;
    int64_t rows, stride;
    pt_tensor *input, *input_gradient, *logits, *summaries;
} head;

static head head_of(pt_pass *pass, const pt_loss *loss, const pt_loss_input *input) {
    const pt_graph *graph = pass->stage->graph;
    int node = graph->node_count - 1, source = graph->nodes[node].inputs[0];
    pt_pass_slot *before =
        pt_pass_at(pass, source); /* whose gradient has no other part yet, as the head is its last reader */
    return (head){pass,
                  loss,
                  input,
                  pt_pass_call(pass, node),
                  node,
                  source,
                  pt_tensor_count(&before->value) / pt_shape_last(before->value.shape),
                  pt_graph_padded_outputs(graph),
                  &before->value,
                  &before->gradient,
                  &pt_pass_at(pass, node + 1)->value,
                  &pt_pass_at(pass, node)->aux};
}

static pt_status begin(const head *head, int64_t most_rows) {
    PT_TRY(pt_tensor_take(head->call.device, head->call.type,
                          PT_SHAPE(pt_min(head->rows, most_rows), head->stride),
                          (pt_label){PT_FOR_ACTIVATIONS, head->call.node->name, "logits"}, head->logits));
    return head->pass->training && head->pass->stage->graph->values[head->source].needs_gradient
               ? pt_pass_take(head->pass, head->source, true, head->input_gradient)
               : PT_OK;
}

static void end(const head *head) {
    pt_tensor_release(head->input);
    pt_tensor_release(head->logits);
}

static pt_linear_rows rows_of(const head *head, const pt_tensor *inputs, pt_range rows) {
    return (pt_linear_rows){rows.count, head->stride,
                            pt_element(inputs->type, inputs->data, rows.first * pt_shape_last(inputs->shape)),
                            head->logits->data};
}

/* The gradient is written over the logits. */
static pt_status take_loss(const head *head, pt_range rows, bool summarises) {
    const pt_layer_call *call = &head->call;
    pt_loss_input part = *head->loss_input;
    part.labels = pt_element(PT_I64, part.labels, rows.first);
    pt_cross_entropy matrices = {call->type,
                                 rows.count,
                                 pt_shape_last(call->node->shape),
                                 head->stride,
                                 head->logits->data,
                                 .gradient = head->pass->training && !summarises ? head->logits->data : NULL};
    if (head->summaries->data)
        matrices.slice = (pt_class_slice){head->summaries->data,
                                          summarises,
                                          call->slice,
                                          call->slices,
                                          pt_slicing_slice(&call->node->slicing, call->slice).parts[0].first,
                                          call->node->slicing.size};
    return pt_loss_run_cross_entropy(head->loss, matrices, &part);
}

static pt_status learn(const head *head, pt_range rows) {
    PT_TRY(take_loss(head, rows, false));
    if (!head->pass->training)
        return PT_OK;
    pt_gradient gradients[PT_MAX_LAYER_PARAMETERS];
    pt_pass_claim_gradients(head->pass, head->node, gradients);
    PT_TRY(pt_linear_backward_weight(&head->call, rows_of(head, head->input, rows), gradients));
    return head->input_gradient->data
               ? pt_linear_backward_input(&head->call, rows_of(head, head->input_gradient, rows))
               : PT_OK;
}

pt_status pt_linear_loss_run(pt_pass *pass, const pt_loss *loss, const pt_loss_input *input) {
    head head = head_of(pass, loss, input);
    int64_t most = rows_in_a_chunk(loss, head.stride);
    PT_TRY(begin(&head, most));
    for (int64_t first = 0; first == 0 || first < head.rows;
         first += most) { /* even no rows must write the weights' gradient */
        pt_range rows = {first, pt_min(most, head.rows - first)};
        PT_TRY(pt_linear_forward(&head.call, rows_of(&head, head.input, rows)));
        PT_TRY(learn(&head, rows));
    }
    end(&head);
    return PT_OK;
}

pt_status pt_linear_loss_summarise(pt_pass *pass, const pt_loss *loss, const pt_loss_input *input, int chunk,
                                   int chunks) {
    head head = head_of(pass, loss, input);
    pt_range rows = pt_range_piece(head.rows, chunks, chunk);
    if (chunk == 0)
        PT_TRY(begin(&head, rows.count));
    PT_TRY(pt_tensor_take(head.call.device, PT_F32,
                          PT_SHAPE(head.call.slices, rows.count, sizeof(pt_logit_summary) / sizeof(float)),
                          (pt_label){PT_FOR_ACTIVATIONS, head.call.node->name, "summaries of logits"},
                          head.summaries));

    PT_TRY(pt_linear_forward(&head.call, rows_of(&head, head.input, rows)));
    return take_loss(&head, rows, true);
}

pt_tensor pt_linear_loss_summaries(const pt_pass *pass) {
    const pt_graph *graph = pass->stage->graph;
    return pt_tensor_rows(&pt_pass_at(pass, graph->node_count - 1)->aux, (pt_range){0, graph->slices});
}

pt_status pt_linear_loss_finish(pt_pass *pass, const pt_loss *loss, const pt_loss_input *input, int chunk,
                                int chunks) {
    head head = head_of(pass, loss, input);
    PT_TRY(learn(&head, pt_range_piece(head.rows, chunks, chunk)));
    pt_tensor_release(head.summaries);
    if (chunk + 1 == chunks)
        end(&head);
    return PT_OK;
}
