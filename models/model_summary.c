#include "models/model_summary.h"

#include "models/flat_params.h"

pt_layer_figures pt_layer_figures_at(const pt_graph *graph, int first_node) {
    if (first_node == graph->node_count)
        return (pt_layer_figures){0};
    int end = pt_graph_layer_end(graph, first_node);
    pt_range nodes = {first_node, end - first_node};
    const pt_value *output = &graph->values[end];
    pt_layer_figures layer = {.name = graph->nodes[first_node].name,
                              .kind = graph->nodes[first_node].kind,
                              .nodes = nodes,
                              .output = graph->nodes[end - 1].type == &pt_pixels_layer
                                            ? graph->nodes[end - 1].input_shape
                                            : output->shape,
                              .parameters = pt_graph_count_parameters(graph, nodes, false),
                              .trainable = pt_graph_count_parameters(graph, nodes, true),
                              .output_bytes = pt_shape_count(output->shape) * pt_type_size(output->type)};
    for (int index = first_node; index < end; index++) {
        const pt_node *node = &graph->nodes[index];
        layer.flops += node->flops;
        for (int i = pt_graph_borrows_weight(graph, index); i < node->parameter_count; i++)
            layer.weight_bytes +=
                node->parameters[i].is_quantised
                    ? pt_nf4_bytes(pt_shape_count(node->parameters[i].shape))
                    : pt_shape_count(node->parameters[i].shape) *
                          pt_type_size(pt_is_frozen_operand(graph, &node->parameters[i]) ? graph->type
                                                                                         : PT_F32);
    }
    return layer;
}
