#include "launch/planning/attention_path.h"

#include "launch/selftest/selftest.h"
#include "models/layers/attention/attention.h"

const char *pt_attention_path_name(const pt_graph *graph) {
    for (int node = 0; node < graph->node_count; node++)
        if (pt_node_attends(&graph->nodes[node], &(pt_attention){0}))
            return graph->fuses_attention ? "fused" : "plain";
    return NULL;
}

/* Why attention can't be fused; empty if it can. */
typedef struct {
    pt_phrase text;
    bool is_expected; /* so that `auto` needn't say it */
} obstacle;

static obstacle find_cpu_obstacle(const pt_graph *graph, const pt_device *device,
                                  pt_attention_choice choice) {
    if (!device->can_fuse_attention)
        return (obstacle){{"on a CPU the fused kernel needs AVX2"}, true};
    if (choice == PT_ATTENTION_AUTO && graph->type == PT_BF16 &&
        device->multiplies_natively[PT_PRECISION_BF16])
        return (obstacle){{"the fused kernel multiplies floats, at half the speed"}, true};
    return (obstacle){0};
}

static obstacle find_obstacle(const pt_graph *graph, const pt_device *device, pt_attention_choice choice) {
    if (device && device->backend->is_cpu)
        return find_cpu_obstacle(graph, device, choice);
    if (graph->type == PT_F32)
        return (obstacle){{"on a GPU the fused kernels need a train.precision of bf16 or fp16"}, true};
    if (device && !device->can_fuse_attention)
        return (obstacle){pt_phrase_of("the fused kernels need a GPU of compute capability 8.0 or later, and "
                                       "a build for it; this is the %s",
                                       device->model)};
    pt_attention form;
    for (const pt_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (pt_node_attends(node, &form) && !pt_attention_can_fuse(graph->type, form.head_size))
            return (obstacle){pt_phrase_of(
                "layer %s has heads of size %s, and the fused kernels take multiples of %d up to %d",
                node->name, pt_text_number(form.head_size).text, PT_ROW_ALIGNMENT, PT_LARGEST_FUSED_HEAD)};
    return (obstacle){0};
}

static pt_status settle(pt_graph *graph, pt_attention_choice choice, obstacle found,
                        const pt_listener *listener) {
    graph->fuses_attention = !found.text.text[0];
    if (graph->fuses_attention)
        return PT_OK;
    if (choice == PT_ATTENTION_FUSED)
        return PT_REFUSE("device.attention is fused, but %s; set it to auto", found.text.text);
    if (!found.is_expected)
        pt_notify(listener, "attention takes its plain path, which is slower: %s", found.text.text);
    return PT_OK;
}

static bool has_a_choice(pt_graph *graph, pt_attention_choice choice, const pt_listener *listener) {
    graph->fuses_attention = false;
    if (!pt_attention_path_name(graph) && choice != PT_ATTENTION_AUTO)
        pt_notify(listener, "device.attention has no effect: the model has no attention layer");
    return pt_attention_path_name(graph) && choice != PT_ATTENTION_PLAIN;
}

pt_status pt_attention_path_foresee(pt_graph *graph, const pt_device *device, pt_attention_choice choice,
                                    const pt_listener *listener) {
    return has_a_choice(graph, choice, listener)
               ? settle(graph, choice, find_obstacle(graph, device, choice), listener)
               : PT_OK;
}

static bool has_same_kernels(const pt_node *node, const pt_attention *form) {
    pt_attention other;
    return pt_node_attends(node, &other) && other.head_size == form->head_size &&
           other.mask.causal == form->mask.causal;
}

static pt_status check_layers(const pt_graph *graph, pt_world *world, pt_device *device) {
    pt_attention form;
    for (const pt_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (!pt_node_attends(node, &form))
            continue;
        const pt_node *first = graph->nodes;
        while (!has_same_kernels(first, &form))
            first++;
        if (first == node)
            PT_TRY(pt_attention_self_check(world, device, graph->type, form.head_size, form.mask.causal));
    }
    return PT_OK;
}

/* On the same GPU opened again, so that the run's own memory is as the plan has it. */
static pt_status check_device(const pt_graph *graph, pt_world *world, pt_device *device, obstacle *found) {
    pt_device twin = {0};
    pt_status status = pt_device_open(&twin, device->backend, device->request);
    if (status == PT_OK)
        status = check_layers(graph, world, &twin);
    if (status != PT_OK)
        found->text = pt_phrase_of("the fused kernels failed their check on %s of %s (%s)", device->name,
                                   world->host, pt_error_message());
    pt_device_close(&twin);
    if (status == PT_OK || world->has_stalled)
        return status;
    /* A kernel's fault leaves the whole process without its GPU. */
    return pt_host_await_compute(world, device, "the device") == PT_OK
               ? PT_OK
               : PT_FAIL("%s; try device.attention = plain", found->text.text);
}

pt_status pt_attention_path_choose(pt_graph *graph, pt_world *world, pt_device *device,
                                   pt_attention_choice choice, const pt_listener *listener) {
    if (!has_a_choice(graph, choice, listener))
        return PT_OK;
    obstacle found = find_obstacle(graph, device, choice);
    if (!found.text.text[0] && !device->backend->is_cpu)
        PT_TRY(check_device(graph, world, device, &found));
    PT_TRY(pt_world_share_first(world, found.text.text[0], &found, sizeof found));
    return pt_world_agree(world, settle(graph, choice, found, listener));
}
