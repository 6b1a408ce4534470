#include "models/packing.h"

enum { ALIGNED_COUNT = PT_ALIGNMENT / sizeof(float) };

bool pt_portion_holds(const pt_portion *portion, int node) {
    for (const pt_range *chunk = portion->chunks; chunk < portion->chunks + portion->chunk_count; chunk++)
        if (node >= chunk->first && node < chunk->first + chunk->count)
            return true;
    return false;
}

int64_t pt_portion_count_parameters(const pt_portion *portion, const pt_graph *graph, bool trainable_only) {
    int64_t count = 0;
    for (int chunk = 0; chunk < portion->chunk_count; chunk++)
        count += pt_graph_count_parameters(graph, portion->chunks[chunk], trainable_only);
    return count;
}

typedef enum { DECAYED, UNDECAYED, FROZEN } parameter_class;

static parameter_class class_of(const pt_parameter *parameter) {
    return parameter->frozen ? FROZEN : parameter->decays ? DECAYED : UNDECAYED;
}

static void place(pt_packing *packing, const pt_graph *graph, pt_range nodes, parameter_class wanted) {
    for (int64_t node = nodes.first; node < nodes.first + nodes.count; node++)
        for (int i = 0; i < graph->nodes[node].parameter_count; i++) {
            const pt_parameter *parameter = &graph->nodes[node].parameters[i];
            if (class_of(parameter) != wanted)
                continue;
            packing->places[node].offsets[i] = packing->count;
            packing->count += pt_round_up(pt_shape_count(parameter->shape), ALIGNED_COUNT);
        }
}

static void add_bucket(pt_packing *packing, const pt_graph *graph, int first_node, int last_node) {
    pt_bucket *bucket = &packing->buckets[packing->bucket_count++];
    pt_range nodes = {first_node, last_node + 1 - first_node};
    int64_t first = packing->count;
    *bucket = (pt_bucket){.first_node = first_node, .last_node = last_node};
    place(packing, graph, nodes, DECAYED);
    bucket->decayed_count = packing->count - first;
    place(packing, graph, nodes, UNDECAYED);
    bucket->filled_count = packing->count - first;
    bucket->elements = (pt_range){
        first, pt_round_up(bucket->filled_count, (int64_t)ALIGNED_COUNT * packing->portion.shard_count)};
    packing->count = first + bucket->elements.count;
}

static void fill_buckets(pt_packing *packing, const pt_graph *graph, pt_range chunk) {
    int64_t left = pt_graph_count_parameters(graph, chunk, true), gathered = 0;
    for (int node = (int)(chunk.first + chunk.count) - 1, last_node = 0; left > 0; node--) {
        if (!pt_node_is_trainable(&graph->nodes[node]))
            continue;
        packing->places[node].bucket = packing->bucket_count;
        last_node = gathered == 0 ? node : last_node;
        gathered += pt_graph_count_parameters(graph, (pt_range){node, 1}, true);
        if (gathered < left && gathered < pt_divide_up(packing->portion.bucket_bytes, sizeof(float)))
            continue;
        add_bucket(packing, graph, node, last_node);
        left -= gathered;
        gathered = 0;
    }
}

pt_status pt_packing_plan(pt_packing *packing, const pt_graph *graph, const pt_portion *portion) {
    packing->portion = *portion;
    PT_NEW(packing->places, graph->node_count);
    PT_NEW(packing->buckets, graph->node_count);
    for (int node = 0; node < graph->node_count; node++)
        packing->places[node].bucket = -1;
    for (int chunk = portion->chunk_count - 1; chunk >= 0; chunk--)
        fill_buckets(packing, graph, portion->chunks[chunk]);
    packing->trainable_count = packing->count;
    for (int chunk = 0; chunk < portion->chunk_count; chunk++)
        place(packing, graph, portion->chunks[chunk], FROZEN);
    return PT_OK;
}

void pt_packing_destroy(pt_packing *packing) {
    free(packing->places);
    free(packing->buckets);
    *packing = (pt_packing){0};
}

pt_range pt_packing_shard(const pt_packing *packing, int bucket) {
    pt_range elements = packing->buckets[bucket].elements;
    int64_t count = elements.count / packing->portion.shard_count;
    return (pt_range){elements.first + packing->portion.shard * count, count};
}

int64_t pt_packing_shard_offset(const pt_packing *packing, int bucket) {
    return packing->buckets[bucket].elements.first / packing->portion.shard_count;
}
