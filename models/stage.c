#include "models/stage.h"

#include "runtime/random.h"

static bool shards_gradients(const pt_stage *stage) {
    return stage->packing.portion.sharding == PT_SHARD_GRADIENTS;
}

static pt_status open_gradients(pt_stage *stage) {
    const pt_packing *packing = &stage->packing;
    int64_t count = packing->trainable_count / (shards_gradients(stage) ? packing->portion.shard_count : 1);
    PT_TRY(pt_tensor_zeros(stage->device, PT_F32, PT_SHAPE(count), &stage->gradients));
    PT_NEW(stage->bucket_gradients, packing->bucket_count);
    for (int bucket = 0; bucket < packing->bucket_count && !shards_gradients(stage); bucket++)
        stage->bucket_gradients[bucket] =
            pt_tensor_rows(&stage->gradients, packing->buckets[bucket].elements);
    return PT_OK;
}

pt_status pt_stage_open(pt_stage *stage, pt_device *device, const pt_graph *graph, const pt_portion *portion,
                        uint64_t seed) {
    *stage = (pt_stage){.device = device, .graph = graph, .seed = seed};
    PT_TRY(pt_packing_plan(&stage->packing, graph, portion));
    PT_TRY_AT(pt_tensor_zeros(device, PT_F32, PT_SHAPE(stage->packing.count), &stage->weights), "weights");
    PT_TRY_AT(open_gradients(stage), "gradients");
    for (int node = 0; node < graph->node_count; node++)
        for (int i = 0; i < graph->nodes[node].parameter_count && pt_portion_holds(portion, node); i++) {
            const pt_parameter *parameter = &graph->nodes[node].parameters[i];
            PT_TRY(device->kernels->fill_uniform(
                device, pt_random_for(seed, "initial weights", parameter->name, 0), parameter->bound,
                pt_shape_count(parameter->shape), pt_stage_weight(stage, node, i)));
        }
    return PT_OK;
}

void pt_stage_close(pt_stage *stage) {
    for (int bucket = 0; stage->bucket_gradients && bucket < stage->packing.bucket_count; bucket++)
        pt_tensor_release(&stage->bucket_gradients[bucket]);
    free(stage->bucket_gradients);
    pt_tensor_release(&stage->weights);
    pt_tensor_release(&stage->gradients);
    pt_packing_destroy(&stage->packing);
    *stage = (pt_stage){0};
}

float *pt_stage_weight(const pt_stage *stage, int node, int parameter) {
    return (float *)stage->weights.data + stage->packing.places[node].offsets[parameter];
}

/* `element` counts as in the weights. */
static float *gradient_at(const pt_stage *stage, int bucket, int64_t element) {
    return (float *)stage->bucket_gradients[bucket].data +
           (element - stage->packing.buckets[bucket].elements.first);
}

float *pt_stage_gradient(const pt_stage *stage, int node, int parameter) {
    if (stage->graph->nodes[node].parameters[parameter].frozen)
        return NULL;
    const pt_node_place *place = &stage->packing.places[node];
    return gradient_at(stage, place->bucket, place->offsets[parameter]);
}

float *pt_stage_shard_gradients(const pt_stage *stage, int bucket) {
    return (float *)stage->gradients.data + (shards_gradients(stage)
                                                 ? pt_packing_shard_offset(&stage->packing, bucket)
                                                 : pt_packing_shard(&stage->packing, bucket).first);
}

static pt_status zero_padding(pt_device *device, float *values, int64_t count, int64_t padded_count) {
    if (count == padded_count)
        return PT_OK;
    return device->backend->zero(device, values + count, (padded_count - count) * (int64_t)sizeof(float));
}

/* Backward overwrites all but the padding. */
pt_status pt_stage_open_bucket(pt_stage *stage, int index) {
    const pt_bucket *bucket = &stage->packing.buckets[index];
    pt_tensor *whole = &stage->bucket_gradients[index];
    PT_TRY(pt_tensor_take(stage->device, PT_F32, PT_SHAPE(bucket->elements.count), PT_TRANSIENT, whole));
    for (int node = bucket->first_node; node <= bucket->last_node; node++)
        for (int i = 0; i < stage->graph->nodes[node].parameter_count; i++) {
            float *gradient = pt_stage_gradient(stage, node, i);
            int64_t count = pt_shape_count(stage->graph->nodes[node].parameters[i].shape);
            if (gradient)
                PT_TRY(zero_padding(stage->device, gradient, count,
                                    pt_round_up(count, PT_ALIGNMENT / sizeof(float))));
        }
    return zero_padding(stage->device, whole->data, bucket->filled_count, bucket->elements.count);
}

pt_status pt_stage_close_bucket(pt_stage *stage, int index, bool accumulate) {
    pt_device *device = stage->device;
    pt_range shard = pt_packing_shard(&stage->packing, index);
    float *kept = pt_stage_shard_gradients(stage, index), *found = gradient_at(stage, index, shard.first);
    PT_TRY(accumulate ? device->kernels->add(device, shard.count, kept, found, kept)
                      : device->backend->copy(device, PT_STREAM_COMPUTE, PT_WITHIN_DEVICE, kept, found,
                                              shard.count * (int64_t)sizeof(float)));
    pt_tensor_release(&stage->bucket_gradients[index]);
    return PT_OK;
}
