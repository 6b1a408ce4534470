#include "models/segments.h"

#include <math.h>

/* Sizes are in elements for one sample, and indexed by node. */
typedef struct {
    int first, end;
    double *saved;  /* for backward, on this node's account */
    double *border; /* what crosses a cut before this node */
} sizes;

static double saved_by(const pt_graph *graph, int index) {
    const pt_node *node = &graph->nodes[index];
    unsigned saves = pt_graph_saves(graph, index);

    double size = saves & PT_SAVES_OUTPUT ? pt_graph_value_count(graph, index + 1) : 0;
    for (int i = 0; i < node->input_count; i++) {
        int input = node->inputs[i];
        while (input > 0 && graph->nodes[input - 1].type == &pt_absorbed_layer)
            input--;
        bool is_counted = input > 0 && (pt_graph_saves(graph, input - 1) & PT_SAVES_OUTPUT);
        size += (pt_node_keeps_input(node, i) || (saves & PT_SAVES_INPUT(i))) && !is_counted
                    ? pt_graph_value_count(graph, input)
                    : 0;
    }
    return size;
}

static pt_status measure(sizes *sizes, const pt_graph *graph) {
    PT_NEW(sizes->saved, sizes->end);
    PT_NEW(sizes->border, sizes->end);
    for (int node = sizes->first; node < sizes->end; node++) {
        sizes->saved[node] = saved_by(graph, node);
        for (int value = 0; value <= node; value++)
            sizes->border[node] +=
                pt_graph_crosses(graph, value, node) ? pt_graph_value_count(graph, value) : 0;
    }
    return PT_OK;
}

/* Makes each segment as long as `limit` allows, less what it takes to end on the narrowest border of its
 * later half. Returns the memory that these segments need. */
static double cut_within(const sizes *sizes, double limit, int alive, pt_segments *segments) {
    double kept = 0, largest = 0;
    segments->count = 0;
    for (int start = sizes->first, cut = start; start < sizes->end; start = cut) {
        segments->cuts[segments->count++] = start;
        double saved = 0, saved_at_cut = 0;
        for (int node = start; node < sizes->end && (node == start || saved + sizes->saved[node] <= limit);
             node++) {
            saved += sizes->saved[node];
            if (cut == start || saved_at_cut <= limit / 2 || node + 1 == sizes->end ||
                sizes->border[node + 1] <= sizes->border[cut]) {
                cut = node + 1;
                saved_at_cut = saved;
            }
        }
        kept += sizes->border[start];
        largest = fmax(largest, saved_at_cut);
    }
    segments->cuts[segments->count] = sizes->end;
    return alive * kept + largest;
}

static pt_status choose_cuts(sizes *sizes, const pt_graph *graph, int alive, pt_segments *segments) {
    PT_TRY(measure(sizes, graph));
    PT_NEW(segments->cuts, sizes->end - sizes->first + 1);
    double total = 0, best_limit = 0, least = INFINITY;
    for (int node = sizes->first; node < sizes->end; node++)
        total += sizes->saved[node];
    for (int pieces = 1; pieces <= sizes->end - sizes->first; pieces++) {
        double needed = cut_within(sizes, total / pieces, alive, segments);
        if (needed < least) {
            least = needed;
            best_limit = total / pieces;
        }
    }
    cut_within(sizes, best_limit, alive, segments);
    return PT_OK;
}

pt_status pt_segments_plan(pt_segments *segments, const pt_graph *graph, pt_range nodes, int alive) {
    sizes sizes = {.first = (int)nodes.first, .end = (int)(nodes.first + nodes.count)};
    while (sizes.first < sizes.end && !graph->values[sizes.first + 1].needs_gradient)
        sizes.first++;
    pt_status status = choose_cuts(&sizes, graph, alive, segments);
    free(sizes.saved);
    free(sizes.border);
    return status;
}

void pt_segments_destroy(pt_segments *segments) {
    free(segments->cuts);
    *segments = (pt_segments){0};
}
