/* A stage's weights: their initial values, and their way from the flat buffers to a layer. */
#include "models/stage.h"

#include "runtime/base/math/random.h"

pt_tensor pt_stage_elements(const pt_stage *stage, int bucket, pt_weight_array array, pt_range elements) {
    const pt_flat_params *flat = &stage->flat;
    pt_tensor found = pt_flat_params_tensor(flat, array, elements.count),
              before = pt_flat_params_tensor(flat, array,
                                             flat->buckets[bucket].arrays[array].first + elements.first -
                                                 pt_flat_params_held(flat, bucket, array).first);
    found.data = (char *)stage->weights[array].data + pt_tensor_bytes(&before);
    return found;
}

/* A slice of a matrix's inputs has a run in each row, and all whole ones take one kernel. */
static pt_status draw_into(const pt_stage *stage, int node, int parameter, pt_weight_array array) {
    const pt_parameter *drawn = &stage->graph->nodes[node].parameters[parameter];
    int bucket = stage->flat.places[node].buckets[parameter];
    int64_t offset = stage->flat.places[node].offsets[parameter];
    pt_device *device = array == PT_HOST_FLOATS ? stage->flat.portion.host : stage->device;
    pt_range left = pt_range_overlap((pt_range){offset, pt_shape_count(drawn->shape)},
                                     pt_flat_params_held(&stage->flat, bucket, array));
    while (left.count > 0) {
        pt_range run = pt_parameter_run(drawn, stage->graph->slice, left.first - offset);
        bool repeats = drawn->sliced_dim == 1 && run.count == pt_shape_last(drawn->shape),
             quantises = array == PT_NF4_BLOCKS;
        int64_t count = repeats ? left.count : pt_min(run.count, left.count);
        pt_tensor values = pt_stage_elements(stage, bucket, array, (pt_range){left.first, count});
        pt_fill fill = {drawn->distribution,
                        drawn->scale,
                        pt_random_for(stage->seed, "initial weights", drawn->name, 0),
                        quantises ? PT_F32 : values.type,
                        {run.first, repeats ? run.count : 0, drawn->slicing.size},
                        quantises};
        PT_TRY(device->kernels->fill(device, &fill, count, values.data));
        left = (pt_range){left.first + count, left.count - count};
    }
    return PT_OK;
}

pt_status pt_stage_draw_parameter(const pt_stage *stage, int node, int parameter) {
    for (pt_weight_array array = 0; array < PT_WEIGHT_ARRAYS; array++)
        PT_TRY(draw_into(stage, node, parameter, array));
    return PT_OK;
}

pt_status pt_stage_draw_weights(const pt_stage *stage) {
    for (int node = 0; node < stage->graph->node_count; node++)
        for (int i = 0; i < stage->graph->nodes[node].parameter_count; i++)
            if (pt_portion_keeps(&stage->flat.portion, stage->graph, node, i))
                PT_TRY(pt_stage_draw_parameter(stage, node, i));
    return PT_OK;
}

static void *whole_in(const pt_stage *stage, int node, int parameter, pt_weight_array array) {
    const pt_node_place *place = &stage->flat.places[node];
    return pt_flat_params_has_whole(&stage->flat, place->buckets[parameter], array)
               ? pt_stage_elements(stage, place->buckets[parameter], array,
                                   (pt_range){place->offsets[parameter], 0})
                     .data
               : NULL;
}

float *pt_stage_weight(const pt_stage *stage, int node, int parameter) {
    return whole_in(stage, node, parameter, PT_FLOATS);
}

const void *pt_stage_operand(const pt_stage *stage, int node, int parameter) {
    const pt_node_place *place = &stage->flat.places[node];
    const pt_tensor *unpacked = &stage->unpacked[place->buckets[parameter]];
    if (pt_shape_count(stage->graph->nodes[node].parameters[parameter].shape) == 0)
        return NULL;
    return unpacked->data
               ? pt_element(unpacked->type, unpacked->data, place->offsets[parameter])
               : whole_in(stage, node, parameter, stage->flat.type == PT_F32 ? PT_FLOATS : PT_SHORTS);
}

pt_status pt_stage_cast_weights(const pt_stage *stage, int bucket) {
    pt_range all = {0, stage->flat.buckets[bucket].count};
    if (!pt_flat_params_has_whole(&stage->flat, bucket, PT_FLOATS) ||
        !pt_flat_params_has_whole(&stage->flat, bucket, PT_SHORTS))
        return PT_OK;
    return stage->device->kernels->convert(
        stage->device, all.count, PT_F32, pt_stage_elements(stage, bucket, PT_FLOATS, all).data,
        stage->flat.type, pt_stage_elements(stage, bucket, PT_SHORTS, all).data);
}

static pt_label label_of(const pt_stage *stage, int bucket, const char *role) {
    return (pt_label){PT_FOR_WEIGHTS, stage->graph->nodes[stage->flat.buckets[bucket].first_node].name, role};
}

pt_status pt_stage_unshard(pt_stage *stage, int index) {
    const pt_bucket *bucket = &stage->flat.buckets[index];
    pt_tensor whole = pt_flat_params_tensor(&stage->flat, bucket->source, bucket->count),
              own =
                  pt_stage_elements(stage, index, bucket->source, pt_flat_params_shard(&stage->flat, index));
    PT_TRY(pt_tensor_take(stage->device, whole.type, whole.shape, label_of(stage, index, "gathered bucket"),
                          &stage->unpacked[index]));
    return stage->device->backend->copy(stage->device, PT_STREAM_COMPUTE, PT_WITHIN_DEVICE,
                                        (char *)stage->unpacked[index].data +
                                            stage->flat.portion.shard * pt_tensor_bytes(&own),
                                        own.data, pt_tensor_bytes(&own));
}

pt_status pt_stage_dequantise(pt_stage *stage, int bucket) {
    pt_range all = {0, stage->flat.buckets[bucket].count};
    pt_tensor *unpacked = &stage->unpacked[bucket], values;
    const void *blocks =
        unpacked->data ? unpacked->data : pt_stage_elements(stage, bucket, PT_NF4_BLOCKS, all).data;
    PT_TRY(pt_tensor_take(stage->device, stage->flat.type, PT_SHAPE(all.count),
                          label_of(stage, bucket, "dequantised bucket"), &values));
    pt_status status =
        stage->device->kernels->dequantise(stage->device, all.count, blocks, values.type, values.data);
    pt_tensor_release(unpacked);
    *unpacked = values;
    return status;
}

void pt_stage_free_operands(pt_stage *stage, int bucket) {
    pt_tensor_release(&stage->unpacked[bucket]);
}
