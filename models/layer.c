#include "models/layer.h"

#include <stdio.h>

void pt_node_add_parameter(pt_node *node, const char *suffix, pt_shape shape, float bound) {
    pt_parameter parameter = {.shape = shape, .bound = bound, .decays = true};
    snprintf(parameter.name, sizeof parameter.name, "%s.%s", node->name, suffix);
    node->parameters[node->parameter_count++] = parameter;
}

bool pt_node_is_trainable(const pt_node *node) {
    for (int i = 0; i < node->parameter_count; i++)
        if (!node->parameters[i].frozen)
            return true;
    return false;
}
