#include "models/stage.h"

#include "runtime/base/math/random.h"

#include <string.h>

static pt_status add_part(pt_parts *parts, const pt_parameter *parameter) {
    PT_GROW(parts->items, parts->count);
    parts->items[parts->count++] = (struct pt_part){parameter->name, parameter->shape};
    return PT_OK;
}

static pt_status list_parts(pt_stage *stage) {
    const pt_portion *portion = &stage->flat.portion;
    for (int index = 0; index < stage->graph->node_count; index++) {
        const pt_node *node = &stage->graph->nodes[index];
        if (!pt_portion_holds(portion, index))
            continue;
        bool borrows = node->tie >= 0 && pt_portion_find_tie(portion, stage->graph, node->tie) != index;
        for (int i = borrows; i < node->parameter_count; i++) {
            PT_TRY(add_part(pt_is_frozen_operand(stage->graph, &node->parameters[i]) ? &stage->frozen
                                                                                     : &stage->held,
                            &node->parameters[i]));
            if (!node->parameters[i].frozen)
                PT_TRY(add_part(&stage->trained, &node->parameters[i]));
        }
    }
    return PT_OK;
}

static pt_status open_gradients(pt_stage *stage) {
    const pt_flat_params *flat = &stage->flat;
    pt_label label = {PT_FOR_GRADIENTS, "this shard's", "gradient", PT_LASTING,
                      flat->portion.sharding == PT_SHARD_GRADIENTS ? NULL : &stage->trained};
    if (flat->gradient_count > 0)
        PT_TRY(
            pt_tensor_zeros(stage->device, PT_F32, PT_SHAPE(flat->gradient_count), label, &stage->gradients));
    PT_NEW(stage->is_written, stage->graph->node_count);
    PT_NEW(stage->bucket_gradients, flat->bucket_count);
    for (int index = 0; index < flat->bucket_count; index++) {
        const pt_bucket *bucket = &flat->buckets[index];
        if (!pt_flat_params_is_transient(flat, index))
            stage->bucket_gradients[index] = pt_tensor_rows(
                &stage->gradients, (pt_range){bucket->gradient_offset, bucket->elements.count});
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
    pt_shape all = PT_SHAPE(stage->flat.count);
    PT_TRY(list_parts(stage));
    PT_TRY_AT(pt_tensor_zeros(device, PT_F32, all,
                              (pt_label){PT_FOR_WEIGHTS, "", NULL, PT_LASTING, &stage->held},
                              &stage->weights),
              "weights");
    if (graph->type != PT_F32)
        PT_TRY_AT(pt_tensor_take(device, graph->type, all,
                                 (pt_label){PT_FOR_WEIGHTS, "", "copy", PT_LASTING, &stage->held},
                                 &stage->short_weights),
                  "16-bit weights");
    if (stage->flat.frozen_operand_count > 0)
        PT_TRY_AT(pt_tensor_zeros(device, graph->type, PT_SHAPE(stage->flat.frozen_operand_count),
                                  (pt_label){PT_FOR_WEIGHTS, "", NULL, PT_LASTING, &stage->frozen},
                                  &stage->frozen_operands),
                  "frozen weights");
    PT_TRY_AT(open_gradients(stage), "gradients");
    PT_NEW(stage->caches, graph->node_count);
    for (int node = 0; node < graph->node_count; node++)
        if (pt_portion_holds(portion, node))
            PT_TRY_AT(start_node(stage, node), "layer %s", graph->nodes[node].name);
    return PT_OK;
}

pt_status pt_stage_draw_parameter(const pt_stage *stage, int node, int parameter) {
    const pt_parameter *drawn = &stage->graph->nodes[node].parameters[parameter];
    pt_tensor values = pt_stage_parameter(stage, node, parameter);
    pt_fill fill = {drawn->distribution, drawn->scale,
                    pt_random_for(stage->seed, "initial weights", drawn->name, 0), values.type};
    return stage->device->kernels->fill(stage->device, &fill, pt_tensor_count(&values), values.data);
}

pt_status pt_stage_draw_weights(const pt_stage *stage) {
    for (int node = 0; node < stage->graph->node_count; node++)
        for (int i = 0;
             i < stage->graph->nodes[node].parameter_count && pt_portion_holds(&stage->flat.portion, node);
             i++)
            PT_TRY(pt_stage_draw_parameter(stage, node, i));
    return pt_stage_cast_weights(stage, (pt_range){0, stage->flat.count});
}

void pt_stage_close(pt_stage *stage) {
    for (int bucket = 0; stage->bucket_gradients && bucket < stage->flat.bucket_count; bucket++)
        pt_tensor_release(&stage->bucket_gradients[bucket]);
    free(stage->bucket_gradients);
    for (int node = 0; stage->caches && node < stage->graph->node_count; node++)
        pt_tensor_release(&stage->caches[node]);
    free(stage->caches);
    free(stage->is_written);
    free(stage->held.items);
    free(stage->trained.items);
    free(stage->frozen.items);
    pt_tensor_release(&stage->frozen_operands);
    pt_tensor_release(&stage->short_weights);
    pt_tensor_release(&stage->weights);
    pt_tensor_release(&stage->gradients);
    pt_flat_params_destroy(&stage->flat);
    *stage = (pt_stage){0};
}

static bool is_frozen_operand(const pt_stage *stage, int node, int parameter) {
    return pt_is_frozen_operand(stage->graph, &stage->graph->nodes[node].parameters[parameter]);
}

pt_tensor pt_stage_parameter(const pt_stage *stage, int node, int parameter) {
    return pt_tensor_rows(is_frozen_operand(stage, node, parameter) ? &stage->frozen_operands
                                                                    : &stage->weights,
                          (pt_range){stage->flat.places[node].offsets[parameter],
                                     pt_shape_count(stage->graph->nodes[node].parameters[parameter].shape)});
}

float *pt_stage_weight(const pt_stage *stage, int node, int parameter) {
    return is_frozen_operand(stage, node, parameter)
               ? NULL
               : (float *)stage->weights.data + stage->flat.places[node].offsets[parameter];
}

void *pt_stage_cache(const pt_stage *stage, int node) {
    return stage->caches[node].data;
}

const void *pt_stage_operand(const pt_stage *stage, int node, int parameter) {
    const pt_tensor *weights = is_frozen_operand(stage, node, parameter) ? &stage->frozen_operands
                               : stage->short_weights.data               ? &stage->short_weights
                                                                         : &stage->weights;
    return pt_element(weights->type, weights->data, stage->flat.places[node].offsets[parameter]);
}

pt_status pt_stage_cast_weights(const pt_stage *stage, pt_range elements) {
    if (!stage->short_weights.data)
        return PT_OK;
    return stage->device->kernels->convert(stage->device, elements.count, PT_F32,
                                           pt_tensor_rows(&stage->weights, elements).data, stage->graph->type,
                                           pt_tensor_rows(&stage->short_weights, elements).data);
}

/* `element` counts as in the weights. */
static float *gradient_at(const pt_stage *stage, int bucket, int64_t element) {
    return (float *)stage->bucket_gradients[bucket].data +
           (element - stage->flat.buckets[bucket].elements.first);
}

float *pt_stage_gradient(const pt_stage *stage, int node, int parameter) {
    const pt_node_place *place = &stage->flat.places[node];
    return gradient_at(stage, pt_node_place_bucket(place, parameter), place->offsets[parameter]);
}

void pt_stage_claim_gradients(const pt_stage *stage, int node,
                              pt_gradient gradients[PT_MAX_LAYER_PARAMETERS]) {
    const pt_node *claimant = &stage->graph->nodes[node];
    const pt_node_place *place = &stage->flat.places[node];
    for (int i = 0; i < PT_MAX_LAYER_PARAMETERS; i++) {
        gradients[i] = (pt_gradient){0};
        if (i >= claimant->parameter_count || claimant->parameters[i].frozen)
            continue;
        bool is_tied = i == PT_WEIGHT && place->tied_bucket >= 0;
        bool *is_written = &stage->is_written[is_tied ? claimant->tie : node][i];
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
    PT_TRY(pt_tensor_take(stage->device, PT_F32, PT_SHAPE(bucket->elements.count), label, whole));
    for (int node = bucket->first_node; node <= bucket->last_node; node++)
        for (int i = stage->graph->nodes[node].tie >= 0; i < stage->graph->nodes[node].parameter_count; i++) {
            const pt_parameter *parameter = &stage->graph->nodes[node].parameters[i];
            int64_t count = pt_graph_stored_count(stage->graph, node, i);
            stage->is_written[node][i] = false;
            if (!parameter->frozen)
                PT_TRY(zero_padding(stage->device,
                                    gradient_at(stage, index, stage->flat.places[node].offsets[i]), count,
                                    pt_round_up(count, PT_ALIGNMENT / sizeof(float))));
        }
    return zero_padding(stage->device, whole->data, bucket->filled_count, bucket->elements.count);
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
