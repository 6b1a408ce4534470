#include "models/fusion.h"

const pt_layer_type pt_absorbed_layer = {.name = "absorbed", .order = PT_AS_IT_COMES};

/* The node stays, as its layer has a name that a split may use, and only passes a value on, both ways. */
static void absorb(pt_node *node, int value) {
    node->type = &pt_absorbed_layer;
    node->inputs[0] = value;
    node->input_count = 1;
    node->saves = 0;
    node->cost = 0;
}

static void fuse_residual(pt_graph *graph, int index) {
    pt_node *add = &graph->nodes[index], *before = add - 1;
    int residual = add->inputs[add->inputs[0] == index];
    if (residual == index)
        return;
    before->inputs[before->input_count++] = residual;
    before->adds_residual = true;
    before->cost += add->cost;
    if (graph->values[residual].last_reader == index)
        graph->values[residual].last_reader = index - 1;
    absorb(add, index);
}

/* A node that takes sums reads its gradient once more than others, and can undo the ReLU on that pass. */
static void fuse_relu(pt_node *relu, pt_node *maker) {
    maker->applies_relu = relu->already_done = true;
    if (maker->sum_count == 0)
        return;
    maker->undoes_relu = true;
    maker->saves |= PT_SAVES_OUTPUT;
    absorb(relu, relu->inputs[0]);
}

static int count_readers(const pt_graph *graph, int value) {
    int count = 0;
    for (int node = value; node < graph->node_count && node <= graph->values[value].last_reader; node++)
        for (int i = 0; i < graph->nodes[node].input_count; i++)
            count += graph->nodes[node].inputs[i] == value;
    return count;
}

/* A gated feed-forward layer's SiLU needn't stand next to its product. */
static void fuse_gate(pt_graph *graph, pt_node *mul) {
    for (int i = 0; i < 2 && !mul->applies_silu; i++) {
        int value = mul->inputs[i];
        pt_node *maker = &graph->nodes[pt_max(value - 1, 0)];
        if (value == 0 || maker->type != &pt_silu_layer || count_readers(graph, value) > 1)
            continue;
        mul->inputs[i] = mul->inputs[0];
        mul->inputs[0] = value;
        mul->applies_silu = true;
        mul->cost += maker->cost;
        absorb(maker, maker->inputs[0]);
    }
}

/* Where a maximum is above 0, so is the input that it came from. So the pool's choices hold the ReLU's mask,
 * and the larger tensor needn't be kept, or read again. */
static void fuse_pool(pt_graph *graph, pt_node *pool) {
    int value = pool->inputs[0];
    pt_node *relu = &graph->nodes[pt_max(value - 1, 0)];
    if (value == 0 || relu->type != &pt_relu_layer || !relu->already_done || count_readers(graph, value) > 1)
        return;
    pool->masks_as_relu = true;
    absorb(relu, relu->inputs[0]);
}

void pt_graph_fuse(pt_graph *graph) {
    for (int index = 1; index < graph->node_count; index++) {
        pt_node *node = &graph->nodes[index], *before = node - 1;
        pt_node *maker = index > 1 && before[-1].adds_residual && before[-1].type->can_add_residual
                             ? before - 1
                             : before; /* of the value before it */
        bool is_only_reader = graph->values[index].last_reader == index;
        if (node->type == &pt_add_layer && is_only_reader && before->type->can_add_residual)
            fuse_residual(graph, index);
        else if (node->type == &pt_relu_layer && is_only_reader && maker->type->can_apply_relu &&
                 !(maker->adds_residual && maker->type->accumulates))
            fuse_relu(node, maker);
        else if (node->type == &pt_maxpool2d_layer)
            fuse_pool(graph, node);
        else if (node->type == &pt_mul_layer)
            fuse_gate(graph, node);
        else if (node->type->can_take_over_adds && node->inputs[0] == index && before->type == &pt_add_layer)
            before->may_leave_sum = true;
    }
}
