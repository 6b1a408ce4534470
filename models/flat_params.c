#include "models/flat_params.h"

enum { ALIGNED_COUNT = PT_ALIGNMENT / sizeof(float) };

bool pt_portion_holds(const pt_portion *portion, int node) {
    for (const pt_range *chunk = portion->chunks; chunk < portion->chunks + portion->chunk_count; chunk++)
        if (node >= chunk->first && node < chunk->first + chunk->count)
            return true;
    return false;
}

int pt_portion_find_tie(const pt_portion *portion, const pt_graph *graph, int tie) {
    for (int node = tie; node < graph->node_count; node++)
        if (graph->nodes[node].tie == tie && pt_portion_holds(portion, node))
            return node;
    return -1;
}

/* Whether the node's first parameter is tied, and this portion keeps it for this node. */
static bool keeps_tie(const pt_portion *portion, const pt_graph *graph, int node) {
    return graph->nodes[node].tie >= 0 && pt_portion_find_tie(portion, graph, graph->nodes[node].tie) == node;
}

int64_t pt_portion_count_parameters(const pt_portion *portion, const pt_graph *graph, bool trainable_only) {
    int64_t count = 0;
    for (int chunk = 0; chunk < portion->chunk_count; chunk++)
        count += pt_graph_count_parameters(graph, portion->chunks[chunk], trainable_only);
    for (int node = 0; node < graph->node_count; node++) {
        const pt_parameter *copy = &graph->nodes[node].parameters[PT_WEIGHT];
        if (pt_graph_borrows_weight(graph, node) && keeps_tie(portion, graph, node) &&
            !(trainable_only && copy->frozen))
            count += pt_shape_count(copy->shape);
    }
    return count;
}

bool pt_is_frozen_operand(const pt_graph *graph, const pt_parameter *parameter) {
    return parameter->is_operand && graph->drops_master_weights &&
           (graph->has_adapters ? parameter->is_of_base : parameter->frozen);
}

typedef enum { DECAYED, UNDECAYED, FROZEN } parameter_class;

static parameter_class class_of(const pt_parameter *parameter) {
    return parameter->frozen ? FROZEN : parameter->decays ? DECAYED : UNDECAYED;
}

/* Places the nodes' tied parameters of one class, or their others. */
static void place(pt_flat_params *flat, const pt_graph *graph, pt_range nodes, parameter_class wanted,
                  bool tied) {
    for (int64_t node = nodes.first; node < nodes.first + nodes.count; node++)
        for (int i = 0; i < graph->nodes[node].parameter_count; i++) {
            const pt_parameter *parameter = &graph->nodes[node].parameters[i];
            if (class_of(parameter) != wanted || tied != (i == PT_WEIGHT && graph->nodes[node].tie >= 0))
                continue;
            int64_t *end =
                pt_is_frozen_operand(graph, parameter) ? &flat->frozen_operand_count : &flat->count;
            flat->places[node].offsets[i] = *end;
            *end += pt_round_up(pt_graph_stored_count(graph, (int)node, i), ALIGNED_COUNT);
        }
}

static void add_bucket(pt_flat_params *flat, const pt_graph *graph, int first_node, int last_node, int tie) {
    int index = flat->bucket_count++, shards = flat->portion.shard_count;
    pt_bucket *bucket = &flat->buckets[index];
    pt_range nodes = {first_node, last_node + 1 - first_node};
    int64_t first = flat->count;
    *bucket = (pt_bucket){.first_node = first_node,
                          .last_node = last_node,
                          .tie = tie,
                          .gradient_offset = flat->gradient_count};
    place(flat, graph, nodes, DECAYED, tie >= 0);
    bucket->decayed_count = flat->count - first;
    place(flat, graph, nodes, UNDECAYED, tie >= 0);
    bucket->filled_count = flat->count - first;
    bucket->elements = (pt_range){first, pt_round_up(bucket->filled_count, (int64_t)ALIGNED_COUNT * shards)};
    flat->count = first + bucket->elements.count;
    flat->gradient_count += bucket->elements.count / (pt_flat_params_is_transient(flat, index) ? shards : 1);
}

static int64_t untied_trainable_count(const pt_node *node) {
    int64_t count = 0;
    for (int i = node->tie >= 0; i < node->parameter_count; i++)
        count += node->parameters[i].frozen ? 0 : pt_shape_count(node->parameters[i].shape);
    return count;
}

static void fill_buckets(pt_flat_params *flat, const pt_graph *graph, pt_range chunk) {
    int64_t gathered = 0;
    for (int node = (int)(chunk.first + chunk.count) - 1, first_node = 0, last_node = 0; node >= chunk.first;
         node--) {
        int64_t count = untied_trainable_count(&graph->nodes[node]);
        if (count > 0) {
            flat->places[node].bucket = flat->bucket_count;
            last_node = gathered == 0 ? node : last_node;
            first_node = node;
            gathered += count;
        }
        /* A chunked head finds its gradients at once, and a schedule may leave the others' until later. */
        bool is_head = graph->has_fused_loss && node == graph->node_count - 1;
        if (gathered > 0 && (is_head || node == chunk.first ||
                             gathered * (int64_t)sizeof(float) >= flat->portion.bucket_bytes)) {
            add_bucket(flat, graph, first_node, last_node, -1);
            gathered = 0;
        }
    }
}

/* Places the trainable tied weights, or the frozen ones, and points their other users at them. */
static void place_ties(pt_flat_params *flat, const pt_graph *graph, bool frozen) {
    for (int node = 0; node < graph->node_count; node++) {
        int tie = graph->nodes[node].tie;
        if (tie < 0 || graph->nodes[node].parameters[PT_WEIGHT].frozen != frozen ||
            !pt_portion_holds(&flat->portion, node))
            continue;
        int keeper = pt_portion_find_tie(&flat->portion, graph, tie);
        if (keeper == node && frozen) {
            place(flat, graph, (pt_range){node, 1}, FROZEN, true);
        } else if (keeper == node) {
            flat->places[node].tied_bucket = flat->bucket_count;
            add_bucket(flat, graph, node, node, tie);
        }
        flat->places[node].tied_bucket = flat->places[keeper].tied_bucket;
        flat->places[node].offsets[PT_WEIGHT] = flat->places[keeper].offsets[PT_WEIGHT];
    }
}

pt_status pt_flat_params_plan(pt_flat_params *flat, const pt_graph *graph, const pt_portion *portion) {
    flat->portion = *portion;
    PT_NEW(flat->places, graph->node_count);
    PT_NEW(flat->buckets, 2 * graph->node_count);
    for (int node = 0; node < graph->node_count; node++)
        flat->places[node] = (pt_node_place){-1, -1};
    for (int chunk = portion->chunk_count - 1; chunk >= 0; chunk--)
        fill_buckets(flat, graph, portion->chunks[chunk]);
    place_ties(flat, graph, false);
    flat->trainable_count = flat->count;
    for (int chunk = 0; chunk < portion->chunk_count; chunk++)
        place(flat, graph, portion->chunks[chunk], FROZEN, false);
    place_ties(flat, graph, true);
    return PT_OK;
}

bool pt_flat_params_is_transient(const pt_flat_params *flat, int bucket) {
    return flat->portion.sharding == PT_SHARD_GRADIENTS && flat->buckets[bucket].tie < 0;
}

void pt_flat_params_destroy(pt_flat_params *flat) {
    free(flat->places);
    free(flat->buckets);
    *flat = (pt_flat_params){0};
}

pt_range pt_flat_params_shard(const pt_flat_params *flat, int bucket) {
    pt_range elements = flat->buckets[bucket].elements;
    int64_t count = elements.count / flat->portion.shard_count;
    return (pt_range){elements.first + flat->portion.shard * count, count};
}

int64_t pt_flat_params_shard_offset(const pt_flat_params *flat, int bucket) {
    return flat->buckets[bucket].elements.first / flat->portion.shard_count;
}
