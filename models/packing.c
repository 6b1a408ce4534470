#include "models/packing.h"

typedef enum { DECAYED, UNDECAYED, FROZEN } parameter_class;

static parameter_class class_of(const pt_parameter *parameter) {
    return parameter->frozen ? FROZEN : parameter->decays ? DECAYED : UNDECAYED;
}

static void place(pt_packing *packing, const pt_graph *graph, int first_node, int end_node,
                  parameter_class wanted) {
    for (int node = first_node; node < end_node; node++)
        for (int i = 0; i < graph->nodes[node].parameter_count; i++) {
            const pt_parameter *parameter = &graph->nodes[node].parameters[i];
            if (class_of(parameter) != wanted)
                continue;
            packing->offsets[node][i] = packing->count;
            packing->count += pt_round_up(pt_shape_count(parameter->shape), PT_ALIGNMENT / sizeof(float));
        }
}

static void add_bucket(pt_packing *packing, const pt_graph *graph, int first_node, int end_node) {
    pt_bucket *bucket = &packing->buckets[packing->bucket_count++];
    *bucket = (pt_bucket){.elements.first = packing->count, .first_node = first_node};
    place(packing, graph, first_node, end_node, DECAYED);
    bucket->decayed_count = packing->count - bucket->elements.first;
    place(packing, graph, first_node, end_node, UNDECAYED);
    bucket->elements.count = packing->count - bucket->elements.first;
}

pt_status pt_packing_plan(pt_packing *packing, const pt_graph *graph, pt_range nodes, int64_t bucket_bytes) {
    packing->nodes = nodes;
    PT_NEW(packing->offsets, graph->node_count);
    PT_NEW(packing->buckets, nodes.count);
    int first = (int)nodes.first, end = (int)(nodes.first + nodes.count);
    int64_t left = pt_graph_count_parameters(graph, nodes, true), gathered = 0;
    for (int node = end - 1, bucket_end = end; left > 0; node--) {
        gathered += pt_graph_count_parameters(graph, (pt_range){node, 1}, true);
        if (gathered < left && gathered < pt_divide_up(bucket_bytes, sizeof(float)))
            continue;
        add_bucket(packing, graph, node, bucket_end);
        bucket_end = node;
        left -= gathered;
        gathered = 0;
    }
    packing->trainable_count = packing->count;
    place(packing, graph, first, end, FROZEN);
    return PT_OK;
}

void pt_packing_destroy(pt_packing *packing) {
    free(packing->offsets);
    free(packing->buckets);
    *packing = (pt_packing){0};
}
