#include "parallel/layout/splitter.h"

#include <float.h>
#include <math.h>

double pt_split_node_cost(const pt_graph *graph, int index) {
    const pt_node *node = &graph->nodes[index];
    return node->cost *
           (!node->already_done + pt_graph_passes_gradient(graph, index) + pt_node_is_trainable(node));
}

typedef struct {
    double score;
    int start; /* of the last stage */
} choice;

typedef struct {
    const pt_graph *graph;
    int stages;
    const double *costs, *slowness; /* or NULL */
    double *cost_before;            /* each node, as a share of the model's cost */
    bool *has_weights;              /* the layer that starts at each node */
    choice *best;                   /* [stages so far][nodes so far] */
} search;

static choice *best_of(const search *search, int stages, int nodes) {
    return &search->best[stages * (search->graph->node_count + 1) + nodes];
}

/* With no `limit`, a split's score is its largest stage. Under one, it is the sum of the stages' squares,
 * after a preference for keeping activations and dropout with the layer that feeds them. */
static double solve(const search *search, double limit) {
    int nodes = search->graph->node_count;
    for (int stages = 0; stages <= search->stages; stages++)
        for (int end = 0; end <= nodes; end++) {
            choice best = {stages == 0 && end == 0 ? 0 : INFINITY, 0};
            bool can_end = stages > 0 && (end == nodes ||
                                          (stages < search->stages && !search->graph->nodes[end].continues));
            for (int start = stages == 1 && end > 0 ? 0 : end - 1; start >= stages - 1 && can_end; start--) {
                if (search->graph->nodes[start].continues)
                    continue;
                double before = best_of(search, stages - 1, start)->score;
                double cost = (search->cost_before[end] - search->cost_before[start]) *
                              (search->slowness ? search->slowness[stages - 1] : 1);
                if (cost > (isinf(limit) ? best.score : limit))
                    break; /* an earlier start only costs more */
                bool parts_a_layer = start > 0 && !search->has_weights[start];
                double score = isinf(limit) ? fmax(before, cost) : before + cost * cost + parts_a_layer;
                if (score <= best.score)
                    best = (choice){score, start};
            }
            *best_of(search, stages, end) = best;
        }
    return best_of(search, search->stages, nodes)->score;
}

static pt_status find_cuts(search *search, int *cuts) {
    const double slack = 1.02; /* counted costs are no more exact than this */
    int nodes = search->graph->node_count;
    PT_NEW(search->cost_before, nodes + 1);
    PT_NEW(search->has_weights, nodes);
    for (int node = nodes - 1; node >= 0; node--)
        search->has_weights[node] =
            search->graph->nodes[node].parameter_count > 0 ||
            (node + 1 < nodes && search->graph->nodes[node + 1].continues && search->has_weights[node + 1]);
    PT_NEW(search->best, (search->stages + 1) * (nodes + 1));
    for (int node = 0; node < nodes; node++)
        search->cost_before[node + 1] =
            search->cost_before[node] +
            (search->costs ? search->costs[node] : pt_split_node_cost(search->graph, node));
    for (int node = 1; node <= nodes; node++)
        search->cost_before[node] /= fmax(search->cost_before[nodes], DBL_MIN);
    solve(search, slack * solve(search, INFINITY));
    cuts[search->stages] = nodes;
    for (int stage = search->stages; stage > 0; stage--)
        cuts[stage - 1] = best_of(search, stage, cuts[stage])->start;
    return PT_OK;
}

static pt_status check_stage_count(const pt_graph *graph, int stages) {
    if (stages <= graph->layer_count)
        return PT_OK;
    return PT_REFUSE(
        "%d stages are more than the model's %s: start fewer workers, or set parallel.mode = data", stages,
        pt_text_counted(graph->layer_count, "layer").text);
}

pt_status pt_split_by_time(const pt_graph *graph, int stages, const double *seconds, const double *slowness,
                           int *cuts) {
    PT_TRY(check_stage_count(graph, stages));
    search search = {graph, stages, seconds, slowness};
    pt_status status = find_cuts(&search, cuts);
    free(search.cost_before);
    free(search.has_weights);
    free(search.best);
    return status;
}

pt_status pt_split_by_names(const pt_graph *graph, int stages, const pt_words *names, int *cuts) {
    PT_TRY(check_stage_count(graph, stages));
    if (names->count != stages - 1)
        return PT_REFUSE(
            "parallel.split lists %s, but %d stages need %d: the first layer of each stage after the first",
            pt_text_counted(names->count, "layer").text, stages, stages - 1);
    cuts[0] = 0;
    cuts[stages] = graph->node_count;
    for (int stage = 1; stage < stages; stage++) {
        const char *name = names->items[stage - 1];
        cuts[stage] = pt_graph_find(graph, name);
        if (cuts[stage] < 0)
            return PT_REFUSE("parallel.split: no layer is named '%s'%s", name,
                             pt_graph_suggest(graph, name).text);
        if (cuts[stage] <= cuts[stage - 1])
            return PT_REFUSE(
                "parallel.split: cutting the model at '%s' would leave the part before it empty; "
                "list layers after '%s', in the model's order",
                name, graph->nodes[cuts[stage - 1]].name);
    }
    return PT_OK;
}
