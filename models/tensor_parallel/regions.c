#include "models/tensor_parallel/regions.h"

#include "models/layers/attention/attention.h"

typedef struct {
    const pt_graph *graph;
    int slices;
    int *leaders;         /* by value: an earlier one of its region, or itself */
    pt_slicing *slicings; /* at a region's first value */
} search;

bool pt_node_is_featurewise(const pt_node *node) {
    return (node->type->order == PT_AS_IT_COMES &&
            (node->type->elementwise || node->type == &pt_absorbed_layer)) ||
           node->type == &pt_rope_layer ||
           (node->type == &pt_rmsnorm_layer && node->options[PT_NORM_WIDTH] > 0);
}

pt_slicing pt_slicing_of_features(int64_t size, int slices, bool is_quantised) {
    bool is_large = size >= (int64_t)4 * PT_ROW_ALIGNMENT * slices;
    int64_t unit = is_quantised ? PT_NF4_BLOCK
                   : is_large   ? PT_ROW_ALIGNMENT
                                : 1,
            groups = pt_divide_up(size, unit);
    return (pt_slicing){groups >= slices ? PT_BY_HEADS : PT_UNSLICED, slices, size, groups, groups, unit};
}

bool pt_slicing_suits(const pt_slicing *slicing, const pt_node *linear, int dim) {
    const pt_parameter *weight = &linear->parameters[PT_WEIGHT];
    int64_t inputs = pt_shape_last(weight->shape);
    if (!weight->is_quantised)
        return slicing->kind != PT_UNSLICED;
    return slicing->kind != PT_UNSLICED && (dim == 0 || inputs % PT_NF4_BLOCK == 0) &&
           pt_slicing_is_aligned(slicing, dim == 0 ? inputs : 1, PT_NF4_BLOCK);
}

static int region_of(const search *search, int value) {
    while (search->leaders[value] != value)
        value = search->leaders[value] = search->leaders[search->leaders[value]];
    return value;
}

static void join(const search *search, int value, int other) {
    int a = region_of(search, value), b = region_of(search, other);
    search->leaders[pt_max(a, b)] = (int)pt_min(a, b);
}

static pt_slicing *slicing_of(const search *search, int value) {
    return &search->slicings[region_of(search, value)];
}

/* LoRA's B adds to its layer's output. */
static void find_regions(const search *search) {
    for (int value = 0; value <= search->graph->node_count; value++)
        search->leaders[value] = value;
    for (int index = 0; index < search->graph->node_count; index++) {
        const pt_node *node = &search->graph->nodes[index];
        for (int i = 0; i < node->input_count; i++)
            if (pt_node_is_featurewise(node) || (node->type == &pt_linear_layer && i > 0))
                join(search, node->inputs[i], index + 1);
    }
}

/* Whether the linear layers at a region's borders allow it to be sliced so, and nothing else stands there but
 * `core`. */
static bool can_slice(const search *search, int region, const pt_slicing *slicing, const pt_node *core) {
    const pt_graph *graph = search->graph;
    int end = region;
    for (int index = region - 1; index <= end && index < graph->node_count; index++) {
        const pt_node *node = &graph->nodes[index];
        bool makes = region_of(search, index + 1) == region, reads = false;
        for (int i = 0; i < (node->type == &pt_linear_layer ? 1 : node->input_count); i++)
            reads |= region_of(search, node->inputs[i]) == region;
        end = makes ? (int)pt_max(end, graph->values[index + 1].last_reader) : end;
        if (!(makes || reads) || pt_node_is_featurewise(node) || node == core)
            continue;
        bool is_lora_a = node->parameters[PT_WEIGHT].is_adapter && !node->adds_residual;
        if (node->type != &pt_linear_layer || node->tie >= 0 || (makes && (reads || is_lora_a)) ||
            slicing_of(search, makes ? node->inputs[0] : index + 1)->kind != PT_UNSLICED ||
            !(pt_slicing_overlaps(slicing) || pt_slicing_suits(slicing, node, reads)))
            return false;
    }
    return end < graph->node_count;
}

static void slice_attention(const search *search, int index) {
    const pt_node *core = &search->graph->nodes[index];
    pt_attention form;
    if (!pt_node_attends(core, &form))
        return;
    int values[PT_MAX_LAYER_INPUTS] = {index + 1};
    pt_slicing slicings[PT_MAX_LAYER_INPUTS];
    for (int i = 0; i <= core->input_count; i++) {
        values[i] = i > 0 ? core->inputs[i - 1] : index + 1;
        pt_slicing_kind kind = i > 1 ? PT_BY_KV_HEADS : i == core->input_count ? PT_BY_QKV : PT_BY_HEADS;
        slicings[i] =
            (pt_slicing){kind,       search->slices, pt_shape_last(search->graph->values[values[i]].shape),
                         form.heads, form.kv_heads,  form.head_size};
        if (!pt_slicing_is_possible(&slicings[i]) ||
            !can_slice(search, region_of(search, values[i]), &slicings[i], core))
            return;
    }
    for (int i = 0; i <= core->input_count; i++)
        *slicing_of(search, values[i]) = slicings[i];
}

/* A tied head goes with its embedding, if nothing else shares their weight. */
static void slice_head(const search *search) {
    const pt_graph *graph = search->graph;
    const pt_node *head = &graph->nodes[graph->node_count - 1];
    for (const pt_node *node = graph->nodes; node < head && head->tie >= 0; node++)
        if (node->tie == head->tie && node->type != &pt_embedding_layer)
            return;
    if (graph->can_fuse_loss)
        *slicing_of(search, graph->node_count) =
            pt_slicing_of_features(pt_shape_last(head->shape), search->slices, false);
}

pt_status pt_regions_choose(const pt_graph *graph, int slices, pt_slicing *slicings) {
    search search = {graph, slices, .slicings = slicings};
    PT_NEW(search.leaders, graph->node_count + 1);
    find_regions(&search);
    slice_head(&search);
    for (int node = 0; node < graph->node_count; node++)
        slice_attention(&search, node);
    for (int value = 1; value <= graph->node_count; value++) {
        for (int is_quantised = 0;
             is_quantised < 2 && region_of(&search, value) == value && slicings[value].kind == PT_UNSLICED;
             is_quantised++) {
            pt_slicing slicing =
                pt_slicing_of_features(pt_shape_last(graph->values[value].shape), slices, is_quantised);
            if (slicing.kind != PT_UNSLICED && can_slice(&search, value, &slicing, NULL))
                slicings[value] = slicing;
        }
        slicings[value] = *slicing_of(&search, value);
    }
    free(search.leaders);
    return PT_OK;
}
