#include "models/stage.h"

#include "runtime/random.h"

pt_status pt_stage_open(pt_stage *stage, pt_device *device, const pt_graph *graph, pt_range nodes,
                        int64_t bucket_bytes, uint64_t seed) {
    *stage = (pt_stage){.device = device, .graph = graph, .seed = seed};
    PT_TRY(pt_packing_plan(&stage->packing, graph, nodes, bucket_bytes));
    PT_TRY_AT(pt_tensor_zeros(device, PT_F32, PT_SHAPE(stage->packing.count), &stage->weights), "weights");
    PT_TRY_AT(pt_tensor_zeros(device, PT_F32, PT_SHAPE(stage->packing.trainable_count), &stage->gradients),
              "gradients");
    for (int node = (int)nodes.first; pt_stage_holds(stage, node); node++)
        for (int i = 0; i < graph->nodes[node].parameter_count; i++) {
            const pt_parameter *parameter = &graph->nodes[node].parameters[i];
            PT_TRY(device->kernels->fill_uniform(
                device, pt_random_for(seed, "initial weights", parameter->name, 0), parameter->bound,
                pt_shape_count(parameter->shape), pt_stage_weight(stage, node, i)));
        }
    return PT_OK;
}

void pt_stage_close(pt_stage *stage) {
    pt_tensor_release(&stage->weights);
    pt_tensor_release(&stage->gradients);
    pt_packing_destroy(&stage->packing);
}

bool pt_stage_holds(const pt_stage *stage, int node) {
    return node >= stage->packing.nodes.first &&
           node < stage->packing.nodes.first + stage->packing.nodes.count;
}

float *pt_stage_weight(const pt_stage *stage, int node, int parameter) {
    return (float *)stage->weights.data + stage->packing.offsets[node][parameter];
}

float *pt_stage_gradient(const pt_stage *stage, int node, int parameter) {
    if (stage->graph->nodes[node].parameters[parameter].frozen)
        return NULL;
    return (float *)stage->gradients.data + stage->packing.offsets[node][parameter];
}
