#include "parallel/executor/anomaly.h"

#include "parallel/comm/host_copy.h"

#include <limits.h>
#include <math.h>

#define LARGEST_GRADIENT 1e19 /* the square of a larger one overflows */

/* Faults are ranked as one worker would meet them: forward from node 0, then the loss, then backward. */
typedef struct {
    pt_executor *executor;
    pt_host_copier copier;
    int first;
} search;

static int rank_of_backward(const pt_graph *graph, int node) {
    return 2 * graph->node_count - node;
}

static pt_status look_at(search *search, const pt_tensor *tensor, double largest, int rank) {
    pt_view view = {0};
    pt_status status =
        tensor->data && rank < search->first
            ? pt_view_open(&view, &search->copier, search->executor->device, *tensor, PT_F32, PT_VIEW_CONTENT)
            : PT_OK;
    for (int64_t i = 0; status == PT_OK && view.data && i < pt_tensor_count(tensor); i++)
        if (!(fabsf(((const float *)view.data)[i]) < largest))
            search->first = rank;
    pt_view_close(&view);
    return status;
}

static pt_status look(void *context, const pt_pass *pass, pt_operation operation, int index) {
    const pt_graph *graph = pass->stage->graph;
    const pt_node *node = &graph->nodes[index];
    int backward = rank_of_backward(graph, index);
    if (pt_node_exchanges(node) && !pt_node_exchanges_first(node, operation != PT_FORWARD))
        return PT_OK; /* the other slices' rows are still to come */
    if (operation == PT_FORWARD)
        return look_at(context, &pt_pass_at(pass, index + 1)->value, INFINITY, index);
    for (int i = 0; i < node->input_count && (operation == PT_BACKWARD_INPUT || operation == PT_LINEAR_LOSS);
         i++)
        PT_TRY(look_at(context, &pt_pass_at(pass, node->inputs[i])->gradient, INFINITY, backward));
    for (int i = 0;
         i < node->parameter_count && (operation == PT_BACKWARD_WEIGHT || operation == PT_LINEAR_LOSS); i++)
        if (!node->parameters[i].frozen)
            PT_TRY(look_at(context,
                           &(pt_tensor){pass->gradients ? pass->gradients[i].data
                                                        : pt_stage_gradient(pass->stage, index, i),
                                        node->parameters[i].shape, PT_F32},
                           LARGEST_GRADIENT, backward));
    return PT_OK;
}

static pt_status replay(search *search, const pt_batch *batch) {
    pt_executor *executor = search->executor;
    pt_step_result result;
    PT_TRY(pt_executor_queue_training(executor, batch, 0));
    PT_TRY(pt_executor_collect(executor, &result));
    if (!isfinite(result.totals.loss))
        search->first = (int)pt_min(search->first, executor->spec.graph->node_count);
    int *all;
    PT_NEW(all, executor->world->size);
    pt_status status = pt_world_all_gather(executor->world, &search->first, sizeof(int), all);
    for (int rank = 0; rank < executor->world->size; rank++)
        search->first = (int)pt_min(search->first, all[rank]);
    free(all);
    return status;
}

pt_status pt_anomaly_find(pt_executor *executor, const pt_batch *batch, pt_phrase *fault) {
    const pt_graph *graph = executor->spec.graph;
    search search = {executor, {executor->world}, INT_MAX};
    executor->inspector = (pt_inspector){look, &search};
    pt_status status = replay(&search, batch);
    executor->inspector = (pt_inspector){0};
    pt_host_copier_close(&search.copier);
    int nodes = graph->node_count;
    *fault = search.first < nodes ? pt_phrase_of("the output of layer %s", graph->nodes[search.first].name)
             : search.first == nodes
                 ? pt_phrase_of("the loss on the outputs of layer %s", graph->nodes[nodes - 1].name)
             : search.first < INT_MAX ? pt_phrase_of("the backward pass of layer %s",
                                                     graph->nodes[rank_of_backward(graph, search.first)].name)
                                      : (pt_phrase){"the sum of all layers' gradients"};
    return status;
}
