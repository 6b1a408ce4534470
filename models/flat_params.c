#include "models/flat_params.h"

enum { ALIGNED_COUNT = PT_ALIGNMENT / sizeof(float) };
_Static_assert(ALIGNED_COUNT % PT_NF4_BLOCK == 0, "parameters and shards begin on a block");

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

bool pt_portion_keeps(const pt_portion *portion, const pt_graph *graph, int node, int parameter) {
    int tie = parameter == PT_WEIGHT ? graph->nodes[node].tie : -1;
    return tie < 0 ? pt_portion_holds(portion, node) : pt_portion_find_tie(portion, graph, tie) == node;
}

int64_t pt_portion_count_parameters(const pt_portion *portion, const pt_graph *graph, bool trainable_only) {
    int64_t count = 0;
    for (int chunk = 0; chunk < portion->chunk_count; chunk++)
        count += pt_graph_count_parameters(graph, portion->chunks[chunk], trainable_only);
    for (int node = 0; node < graph->node_count; node++) {
        const pt_parameter *copy = &graph->nodes[node].parameters[PT_WEIGHT];
        if (pt_graph_borrows_weight(graph, node) && pt_portion_keeps(portion, graph, node, PT_WEIGHT) &&
            !(trainable_only && copy->frozen))
            count += pt_shape_count(copy->shape);
    }
    return count;
}

bool pt_is_frozen_operand(const pt_graph *graph, const pt_parameter *parameter) {
    return parameter->is_operand && graph->drops_master_weights &&
           (graph->has_adapters ? parameter->is_of_base : parameter->frozen);
}

static bool has_whole_masters(const pt_flat_params *flat) {
    pt_sharding sharding = flat->portion.sharding;
    return !flat->portion.offloads &&
           (sharding == PT_SHARD_NONE || (flat->type == PT_F32 && sharding != PT_SHARD_WEIGHTS));
}

static pt_bucket_kind kind_of(const pt_flat_params *flat, const pt_graph *graph,
                              const pt_parameter *parameter) {
    if (!parameter->frozen)
        return parameter->is_operand || has_whole_masters(flat) ? PT_TRAINED : PT_TRAINED_OTHERS;
    if (!parameter->is_operand)
        return PT_FROZEN_OTHERS;
    return parameter->is_quantised                  ? PT_QUANTISED
           : pt_is_frozen_operand(graph, parameter) ? PT_BARE
                                                    : PT_FROZEN;
}

static int segment_of(const pt_parameter *parameter) {
    if (parameter->slicing.kind == PT_UNSLICED)
        return parameter->decays ? PT_REPLICATED_DECAYED : PT_REPLICATED_UNDECAYED;
    return parameter->decays ? PT_SLICED_DECAYED : PT_SLICED_UNDECAYED;
}

static bool belongs(const pt_flat_params *flat, const pt_graph *graph, const pt_bucket *bucket, int node,
                    int parameter) {
    return kind_of(flat, graph, &graph->nodes[node].parameters[parameter]) == bucket->kind &&
           (bucket->tie >= 0) == (parameter == PT_WEIGHT && graph->nodes[node].tie >= 0);
}

static void choose_arrays(pt_flat_params *flat, pt_bucket *bucket) {
    const pt_portion *portion = &flat->portion;
    pt_bucket_kind kind = bucket->kind;
    int64_t shard = bucket->count / portion->shard_count;
    if (kind == PT_TRAINED_OTHERS || kind == PT_FROZEN_OTHERS ||
        (kind == PT_TRAINED && has_whole_masters(flat))) {
        bucket->source = PT_FLOATS;
        bucket->arrays[PT_FLOATS].count = bucket->count;
        bucket->arrays[PT_SHORTS].count = flat->type != PT_F32 ? bucket->count : 0;
    } else {
        bucket->source = kind == PT_QUANTISED ? PT_NF4_BLOCKS : flat->type != PT_F32 ? PT_SHORTS : PT_FLOATS;
        bucket->arrays[bucket->source].count = portion->sharding == PT_SHARD_WEIGHTS ? shard : bucket->count;
        if (bucket->source == PT_SHORTS && kind != PT_BARE)
            bucket->arrays[portion->offloads ? PT_HOST_FLOATS : PT_FLOATS].count = shard;
    }
    if (kind <= PT_TRAINED_OTHERS && portion->offloads)
        bucket->arrays[PT_HOST_FLOATS].count = shard;
    for (pt_weight_array array = 0; array < PT_WEIGHT_ARRAYS; array++) {
        bucket->arrays[array].first = flat->counts[array];
        flat->counts[array] += bucket->arrays[array].count;
    }
}

/* `bucket` has its kind, its nodes and its tie. */
static pt_status add_bucket(pt_flat_params *flat, const pt_graph *graph, pt_bucket bucket) {
    int index = flat->bucket_count, shards = flat->portion.shard_count;
    bool is_trained = bucket.kind <= PT_TRAINED_OTHERS;
    for (int segment = 0; segment < PT_BUCKET_SEGMENTS; bucket.ends[segment++] = bucket.count)
        for (int node = bucket.first_node; node <= bucket.last_node; node++)
            for (int i = 0; i < graph->nodes[node].parameter_count; i++) {
                if (!belongs(flat, graph, &bucket, node, i) ||
                    segment_of(&graph->nodes[node].parameters[i]) != segment)
                    continue;
                pt_node_place *place = &flat->places[node];
                place->bucket = is_trained && bucket.tie < 0 ? index : place->bucket;
                place->buckets[i] = index;
                place->offsets[i] = bucket.count;
                bucket.count += pt_round_up(pt_graph_stored_count(graph, node, i), ALIGNED_COUNT);
            }
    bucket.count = pt_round_up(bucket.count, (int64_t)ALIGNED_COUNT * shards);
    bucket.gradient_offset = flat->gradient_count;

    choose_arrays(flat, &bucket);
    PT_GROW(flat->buckets, flat->bucket_count);
    flat->buckets[flat->bucket_count++] = bucket;
    if (is_trained) {
        flat->trained_count++;
        flat->gradient_count += bucket.count / (pt_flat_params_is_transient(flat, index) ? shards : 1);
        flat->moment_count += bucket.count / shards;
    }
    return PT_OK;
}

static pt_status fill_buckets(pt_flat_params *flat, const pt_graph *graph, pt_range chunk,
                              pt_bucket_kind kind) {
    pt_bucket bucket = {kind, .tie = -1};
    int64_t gathered = 0;
    for (int node = (int)(chunk.first + chunk.count) - 1; node >= chunk.first; node--) {
        for (int i = 0; i < graph->nodes[node].parameter_count; i++)
            if (belongs(flat, graph, &bucket, node, i)) {
                bucket.last_node = gathered == 0 ? node : bucket.last_node;
                bucket.first_node = node;
                gathered += pt_graph_stored_count(graph, node, i);
            }
        /* A chunked head finds its gradients at once, and a schedule may leave the others' until later. */
        bool is_head = graph->has_fused_loss && node == graph->node_count - 1;
        if (gathered > 0 && (is_head || node == chunk.first ||
                             gathered * (int64_t)sizeof(float) >= flat->portion.bucket_bytes)) {
            PT_TRY(add_bucket(flat, graph, bucket));
            gathered = 0;
        }
    }
    return PT_OK;
}

/* Places the tied weights of one kind, and points their other users at them. */
static pt_status place_ties(pt_flat_params *flat, const pt_graph *graph, pt_bucket_kind kind) {
    for (int node = 0; node < graph->node_count; node++) {
        int tie = graph->nodes[node].tie;
        if (tie < 0 || kind_of(flat, graph, graph->nodes[node].parameters) != kind ||
            !pt_portion_holds(&flat->portion, node))
            continue;
        int keeper = pt_portion_find_tie(&flat->portion, graph, tie);
        if (keeper == node)
            PT_TRY(add_bucket(flat, graph,
                              (pt_bucket){kind, .first_node = node, .last_node = node, .tie = tie}));
        flat->places[node].buckets[PT_WEIGHT] = flat->places[keeper].buckets[PT_WEIGHT];
    }
    return PT_OK;
}

pt_status pt_flat_params_plan(pt_flat_params *flat, const pt_graph *graph, const pt_portion *portion) {
    *flat = (pt_flat_params){*portion, graph->type};
    PT_NEW(flat->places, graph->node_count);
    for (int node = 0; node < graph->node_count; node++)
        flat->places[node] = (pt_node_place){-1, {-1, -1, -1, -1}};
    for (pt_bucket_kind kind = 0; kind < PT_BUCKET_KINDS; kind++) {
        for (int chunk = portion->chunk_count - 1; chunk >= 0; chunk--)
            PT_TRY(fill_buckets(flat, graph, portion->chunks[chunk], kind));
        PT_TRY(place_ties(flat, graph, kind));
    }
    return PT_OK;
}

void pt_flat_params_destroy(pt_flat_params *flat) {
    free(flat->places);
    free(flat->buckets);
    *flat = (pt_flat_params){0};
}

bool pt_flat_params_is_transient(const pt_flat_params *flat, int bucket) {
    return flat->portion.sharding >= PT_SHARD_GRADIENTS && flat->buckets[bucket].kind == PT_TRAINED &&
           flat->buckets[bucket].tie < 0;
}

bool pt_flat_params_is_packed(const pt_flat_params *flat, int bucket) {
    pt_weight_array source = flat->buckets[bucket].source;
    return source == PT_NF4_BLOCKS || !pt_flat_params_has_whole(flat, bucket, source);
}

int pt_flat_params_tied_bucket(const pt_flat_params *flat, int node) {
    int bucket = flat->places[node].buckets[PT_WEIGHT];
    return bucket >= 0 && bucket < flat->trained_count && flat->buckets[bucket].tie >= 0 ? bucket : -1;
}

bool pt_flat_params_is_copy(const pt_flat_params *flat, int bucket) {
    return flat->buckets[bucket].tie >= 0 && flat->buckets[bucket].tie != flat->buckets[bucket].first_node;
}

bool pt_flat_params_has_whole(const pt_flat_params *flat, int bucket, pt_weight_array array) {
    return flat->buckets[bucket].arrays[array].count == flat->buckets[bucket].count;
}

pt_range pt_flat_params_shard(const pt_flat_params *flat, int bucket) {
    return pt_range_piece(flat->buckets[bucket].count, flat->portion.shard_count, flat->portion.shard);
}

pt_range pt_flat_params_replicated(const pt_flat_params *flat, int bucket) {
    const int64_t *ends = flat->buckets[bucket].ends;
    return pt_range_overlap(
        pt_flat_params_shard(flat, bucket),
        (pt_range){ends[PT_SLICED_DECAYED], ends[PT_REPLICATED_UNDECAYED] - ends[PT_SLICED_DECAYED]});
}

pt_range pt_flat_params_held(const pt_flat_params *flat, int bucket, pt_weight_array array) {
    return (pt_range){
        pt_flat_params_has_whole(flat, bucket, array) ? 0 : pt_flat_params_shard(flat, bucket).first,
        flat->buckets[bucket].arrays[array].count};
}

pt_tensor pt_flat_params_tensor(const pt_flat_params *flat, pt_weight_array array, int64_t count) {
    if (array == PT_NF4_BLOCKS)
        return (pt_tensor){.shape = PT_SHAPE(pt_nf4_bytes(count)), .type = PT_U8};
    return (pt_tensor){.shape = PT_SHAPE(count), .type = array == PT_SHORTS ? flat->type : PT_F32};
}
