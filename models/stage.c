#include "models/stage.h"

#include <string.h>

static pt_status add_part(pt_parts *parts, const pt_parameter *parameter) {
    PT_GROW(parts->items, parts->count);
    parts->items[parts->count++] = (struct pt_part){parameter->name, parameter->shape};
    return PT_OK;
}

static pt_status list_parts(pt_stage *stage) {
    const pt_flat_params *flat = &stage->flat;
    for (int node = 0; node < stage->graph->node_count; node++)
        for (int i = 0; i < stage->graph->nodes[node].parameter_count; i++) {
            const pt_parameter *parameter = &stage->graph->nodes[node].parameters[i];
            if (!pt_portion_keeps(&flat->portion, stage->graph, node, i))
                continue;
            for (pt_weight_array array = 0; array < PT_WEIGHT_ARRAYS; array++)
                if (flat->buckets[flat->places[node].buckets[i]].arrays[array].count > 0)
                    PT_TRY(add_part(&stage->parts[array], parameter));
            if (!parameter->frozen)
                PT_TRY(add_part(&stage->trained, parameter));
        }
    return PT_OK;
}

static pt_status open_array(pt_stage *stage, pt_weight_array array) {
    const pt_flat_params *flat = &stage->flat;
    bool is_copy = array == PT_SHORTS && !stage->graph->drops_master_weights;
    pt_label label = {PT_FOR_WEIGHTS, "", is_copy ? "copy" : NULL, PT_LASTING, &stage->parts[array]};
    for (int bucket = 0; bucket < flat->bucket_count; bucket++)
        if (flat->buckets[bucket].arrays[array].count > 0 && !pt_flat_params_has_whole(flat, bucket, array))
            label = (pt_label){PT_FOR_WEIGHTS, "this shard's",
                               array == PT_SHORTS ? "16-bit weights" : "weights", PT_LASTING};
    if (array == PT_NF4_BLOCKS)
        label = (pt_label){PT_FOR_WEIGHTS, "frozen matrices", "in NF4", PT_LASTING};
    pt_tensor all = pt_flat_params_tensor(flat, array, flat->counts[array]);
    return flat->counts[array] > 0
               ? pt_tensor_zeros(array == PT_HOST_FLOATS ? flat->portion.host : stage->device, all.type,
                                 all.shape, label, &stage->weights[array])
               : PT_OK;
}

static pt_status open_gradients(pt_stage *stage) {
    const pt_flat_params *flat = &stage->flat;
    pt_label label = {PT_FOR_GRADIENTS, "this shard's", "gradient", PT_LASTING,
                      flat->portion.sharding >= PT_SHARD_GRADIENTS ? NULL : &stage->trained};
    if (flat->gradient_count > 0)
        PT_TRY(
            pt_tensor_zeros(stage->device, PT_F32, PT_SHAPE(flat->gradient_count), label, &stage->gradients));
    PT_NEW(stage->is_written, stage->graph->node_count);
    PT_NEW(stage->bucket_gradients, flat->trained_count);
    for (int index = 0; index < flat->trained_count; index++) {
        const pt_bucket *bucket = &flat->buckets[index];
        if (!pt_flat_params_is_transient(flat, index))
            stage->bucket_gradients[index] =
                pt_tensor_rows(&stage->gradients, (pt_range){bucket->gradient_offset, bucket->count});
    }
    return PT_OK;
}

static pt_status start_node(const pt_stage *stage, int index) {
    const pt_graph *graph = stage->graph;
    const pt_node *node = &graph->nodes[index];
    if (node->type->prepare)
        PT_TRY(node->type->prepare(stage->device));
    if (graph->cached_positions == 0 || node->cache_width == 0)
        return PT_OK;
    return pt_tensor_zeros(stage->device, graph->type, PT_SHAPE(graph->cached_positions, node->cache_width),
                           (pt_label){PT_FOR_ACTIVATIONS, node->name, "keys and values", PT_LASTING},
                           &stage->caches[index]);
}

pt_status pt_stage_open(pt_stage *stage, pt_device *device, const pt_graph *graph, const pt_portion *portion,
                        uint64_t seed) {
    *stage = (pt_stage){.device = device, .graph = graph, .seed = seed};
    PT_TRY(pt_flat_params_plan(&stage->flat, graph, portion));
    PT_TRY(list_parts(stage));
    for (pt_weight_array array = 0; array < PT_WEIGHT_ARRAYS; array++)
        PT_TRY_AT(open_array(stage, array), "weights");
    PT_NEW(stage->unpacked, stage->flat.bucket_count);
    PT_TRY_AT(open_gradients(stage), "gradients");
    PT_NEW(stage->caches, graph->node_count);
    for (int node = 0; node < graph->node_count; node++)
        if (pt_portion_holds(portion, node))
            PT_TRY_AT(start_node(stage, node), "layer %s", graph->nodes[node].name);
    return PT_OK;
}

void pt_stage_close(pt_stage *stage) {
    for (int bucket = 0; stage->bucket_gradients && bucket < stage->flat.trained_count; bucket++)
        pt_tensor_release(&stage->bucket_gradients[bucket]);
    free(stage->bucket_gradients);
    for (int bucket = 0; stage->unpacked && bucket < stage->flat.bucket_count; bucket++)
        pt_stage_free_operands(stage, bucket);
    free(stage->unpacked);
    for (int node = 0; stage->caches && node < stage->graph->node_count; node++)
        pt_tensor_release(&stage->caches[node]);
    free(stage->caches);
    free(stage->is_written);
    free(stage->trained.items);
    for (pt_weight_array array = 0; array < PT_WEIGHT_ARRAYS; array++) {
        free(stage->parts[array].items);
        pt_tensor_release(&stage->weights[array]);
    }
    pt_tensor_release(&stage->gradients);
    pt_flat_params_destroy(&stage->flat);
    *stage = (pt_stage){0};
}

void *pt_stage_cache(const pt_stage *stage, int node) {
    return stage->caches[node].data;
}

static float *gradient_at(const pt_stage *stage, int bucket, int64_t element) {
    return (float *)stage->bucket_gradients[bucket].data + element;
}

float *pt_stage_gradient(const pt_stage *stage, int node, int parameter) {
    const pt_node_place *place = &stage->flat.places[node];
    return gradient_at(stage, place->buckets[parameter], place->offsets[parameter]);
}

void pt_stage_claim_gradients(const pt_stage *stage, int node,
                              pt_gradient gradients[PT_MAX_LAYER_PARAMETERS]) {
    const pt_node *claimant = &stage->graph->nodes[node];
    for (int i = 0; i < PT_MAX_LAYER_PARAMETERS; i++) {
        gradients[i] = (pt_gradient){0};
        if (i >= claimant->parameter_count || claimant->parameters[i].frozen ||
            pt_shape_count(claimant->parameters[i].shape) == 0)
            continue;
        bool *is_written = &stage->is_written[i == PT_WEIGHT && claimant->tie >= 0 ? claimant->tie : node][i];
        gradients[i] = (pt_gradient){pt_stage_gradient(stage, node, i), *is_written};
        *is_written = true;
    }
}

static pt_status zero_padding(pt_device *device, float *values, int64_t count, int64_t padded_count) {
    if (count == padded_count)
        return PT_OK;
    return device->backend->zero(device, values + count, (padded_count - count) * (int64_t)sizeof(float));
}

/* Only the head overwrites the padding of its weight's gradient. Another stage's copy is added to, and would
 * keep what an overflow had left there. */
pt_status pt_stage_begin_step(const pt_stage *stage) {
    const pt_graph *graph = stage->graph;
    memset(stage->is_written, 0, (size_t)graph->node_count * sizeof *stage->is_written);
    int head = graph->node_count - 1, tie = graph->nodes[head].tie;
    int user = tie < 0 ? -1 : pt_portion_find_tie(&stage->flat.portion, graph, tie);
    if (user < 0 || graph->nodes[user].parameters[PT_WEIGHT].frozen ||
        pt_portion_holds(&stage->flat.portion, head))
        return PT_OK;
    return zero_padding(stage->device, pt_stage_gradient(stage, user, PT_WEIGHT),
                        pt_shape_count(graph->nodes[user].parameters[PT_WEIGHT].shape),
                        pt_graph_stored_count(graph, user, PT_WEIGHT));
}

float *pt_stage_shard_gradients(const pt_stage *stage, int bucket) {
    if (pt_flat_params_is_transient(&stage->flat, bucket))
        return (float *)stage->gradients.data + stage->flat.buckets[bucket].gradient_offset;
    return gradient_at(stage, bucket, pt_flat_params_shard(&stage->flat, bucket).first);
}

/* Backward overwrites all but the padding. */
pt_status pt_stage_open_bucket(pt_stage *stage, int index) {
    const pt_bucket *bucket = &stage->flat.buckets[index];
    pt_tensor *whole = &stage->bucket_gradients[index];
    pt_label label = {PT_FOR_GRADIENTS, stage->graph->nodes[bucket->first_node].name, "bucket"};
    PT_TRY(pt_tensor_take(stage->device, PT_F32, PT_SHAPE(bucket->count), label, whole));
    for (int node = bucket->first_node; node <= bucket->last_node; node++)
        for (int i = 0; i < stage->graph->nodes[node].parameter_count; i++) {
            if (stage->flat.places[node].buckets[i] != index)
                continue;
            stage->is_written[node][i] = false;
            PT_TRY(zero_padding(
                stage->device, pt_stage_gradient(stage, node, i),
                pt_shape_count(stage->graph->nodes[node].parameters[i].shape),
                pt_round_up(pt_graph_stored_count(stage->graph, node, i), PT_ALIGNMENT / sizeof(float))));
        }
    return zero_padding(stage->device, whole->data, bucket->ends[PT_BUCKET_SEGMENTS - 1], bucket->count);
}

pt_status pt_stage_close_bucket(pt_stage *stage, int index, bool accumulate) {
    pt_device *device = stage->device;
    pt_range shard = pt_flat_params_shard(&stage->flat, index);
    float *kept = pt_stage_shard_gradients(stage, index), *found = gradient_at(stage, index, shard.first);
    PT_TRY(accumulate ? device->kernels->add(device, PT_F32, shard.count, kept, found, kept)
                      : device->backend->copy(device, PT_STREAM_COMPUTE, PT_WITHIN_DEVICE, kept, found,
                                              shard.count * (int64_t)sizeof(float)));
    pt_tensor_release(&stage->bucket_gradients[index]);
    return PT_OK;
}
