#include "parallel/planner/time_estimate.h"

#include "parallel/layout/pieces.h"
#include "parallel/program/simulate.h"

#include <math.h>

/* A stage's slowest worker, and its links. */
typedef struct pace {
    double rows, slowness, layer_seconds;
    pt_link along_row, to_next, among_slices;
    pt_load load;
    double worst_slowness; /* all replicas update alike, whatever their shares */
} pace;

typedef struct {
    const pt_cost_model *costs;
    const pt_step_program *step;
    pace *paces;
    double (*seconds)[PT_WORK_KINDS]; /* by node, at its stage's pace */
    double *border_bytes;             /* for one row, by cut; then the gradients' */
} predictor;

double pt_shares_total(pt_shares shares) {
    double total = 0;
    for (int replica = 0; replica < shares.replicas && shares.weights; replica++)
        total += shares.weights[replica];
    return total;
}

double pt_layout_mean_rows(const pt_layout *layout, int replica, double total_weight) {
    double rows = layout->pieces > 0 ? (double)layout->batch_size *
                                           (double)pt_layout_replica_pieces(layout, replica) / layout->pieces
                  : layout->shares.weights
                      ? (double)layout->batch_size * layout->shares.weights[replica] / total_weight
                      : (double)pt_range_piece(layout->batch_size, layout->mesh.replicas, replica).count;
    return rows / layout->micro_batches;
}

static double stage_seconds(const predictor *predictor, int stage, double rows) {
    const pt_layout *layout = predictor->step->layout;
    double seconds = 0;
    for (int chunk = 0; chunk < layout->chunks; chunk++)
        for (int part = pt_layout_part(layout, stage, chunk), node = layout->cuts[part];
             node < layout->cuts[part + 1]; node++)
            seconds += pt_cost_model_node_seconds(predictor->costs, layout->graph, node, rows);
    return seconds;
}

/* With `loads`, it shares the slowest replica's out among the others instead. */
static void find_pace(const predictor *predictor, int stage, pt_load *loads) {
    const pt_cost_model *costs = predictor->costs;
    const pt_layout *layout = predictor->step->layout;
    pt_mesh mesh = layout->mesh;
    pace *pace = &predictor->paces[stage];
    double total_weight = pt_shares_total(layout->shares), rows = -1, seconds = 0;
    pace->along_row = pace->to_next = pace->among_slices = costs->within_host;
    for (int member = 0; member < pt_mesh_stage_size(mesh); member++) {
        int rank = pt_mesh_member(mesh, stage, member), replica = pt_mesh_replica(mesh, rank),
            slice = pt_mesh_slice(mesh, rank);
        const pt_worker_speed *worker = &costs->workers[rank];
        double slowness = worker->slowness * pt_layout_own_slices(layout);
        double own_rows = pt_layout_mean_rows(layout, replica, total_weight);
        seconds = own_rows == rows ? seconds : stage_seconds(predictor, stage, own_rows);
        rows = own_rows;
        if (loads) {
            loads[rank] = pace->load;
            loads[rank].compute_seconds -= layout->micro_batches * (pace->layer_seconds - seconds * slowness);
        } else if (member == 0 || seconds * slowness > pace->layer_seconds) {
            pace->rows = rows;
            pace->slowness = slowness;
            pace->layer_seconds = seconds * slowness;
        }
        pace->worst_slowness = fmax(pace->worst_slowness, slowness);
        if (worker->host != costs->workers[pt_mesh_rank(mesh, stage, 0, slice)].host)
            pace->along_row = costs->between_hosts;
        if (worker->host != costs->workers[pt_mesh_rank(mesh, stage, replica, 0)].host)
            pace->among_slices = costs->between_hosts;
        if (worker->host != costs->workers[pt_mesh_member(mesh, (stage + 1) % mesh.stages, member)].host)
            pace->to_next = costs->between_hosts;
    }
}

static double bytes_of(const pt_value *value) {
    return (double)(pt_shape_count(value->shape) * pt_type_size(value->type));
}

static double border_bytes(const predictor *predictor, int cut, bool gradients) {
    const pt_graph *graph = predictor->step->graph;
    double *bytes = &predictor->border_bytes[2 * cut + gradients];
    for (int value = *bytes > 0 ? -1 : cut; value >= 0; value--)
        if (pt_graph_crosses(graph, value, cut) && (!gradients || graph->values[value].needs_gradient))
            *bytes += pt_graph_value_count(graph, value) * (double)pt_type_size(graph->values[value].type);
    return *bytes;
}

/* An instruction whose time is wanted. */
typedef struct {
    const predictor *predictor;
    const pt_instruction *instruction;
    int stage;
    const pt_cost_model *costs;
    const pt_graph *graph;
    const pt_layout *layout;
    const pt_flat_params *flat;
    pace *pace;
} item;

static item item_of(const predictor *predictor, int stage, const pt_instruction *instruction) {
    const pt_step_program *step = predictor->step;
    return (item){predictor,
                  instruction,
                  stage,
                  predictor->costs,
                  step->graph,
                  step->layout,
                  &step->stages[stage].flat,
                  &predictor->paces[stage]};
}

static double shard_bytes(const item *item) {
    return sizeof(float) * (double)pt_flat_params_shard(item->flat, item->instruction->bucket).count;
}

static double bucket_count(const item *item) {
    return (double)item->flat->buckets[item->instruction->bucket].count;
}

typedef struct {
    double latency, moving;
} passage;

static passage time_to_stage(const item *item) {
    const pt_instruction *transfer = item->instruction;
    const pace *paces = item->predictor->paces;
    int low = (int)pt_min(item->stage, transfer->peer), high = (int)pt_max(item->stage, transfer->peer);
    pt_link link = paces[transfer->tied || high > low + 1 ? high : low].to_next;
    double bytes =
        transfer->tied
            ? sizeof(float) * (double)pt_instruction_tied_elements(transfer, item->flat).count
            : fmax(paces[low].rows, paces[high].rows) *
                  border_bytes(item->predictor, pt_instruction_cut(transfer, item->layout, item->stage),
                               transfer->gradients);
    return (passage){link.latency, bytes / link.bandwidth};
}

static passage time_with_primary(const item *item) {
    bool has_inputs = item->instruction->operation == PT_SCATTER && !item->instruction->gradients;
    double replicas = item->layout->mesh.replicas,
           rows = (replicas - 1) / replicas * (double)item->layout->batch_size;
    pt_link link = item->pace->along_row;
    return (passage){link.latency,
                     rows * bytes_of(&item->graph->values[has_inputs ? 0 : item->graph->node_count]) /
                         link.bandwidth};
}

/* A reduce-scatter or an all-gather of so many bytes in all, along the instruction's dimension. An all-reduce
 * goes both ways. */
static passage in_a_ring(const item *item, double ways, double bytes) {
    pt_mesh_dim dim = item->instruction->dim;
    double members = pt_mesh_group(item->layout->mesh, 0, dim).size;
    pt_link link = dim == PT_MESH_DATA     ? item->pace->along_row
                   : dim == PT_MESH_TENSOR ? item->pace->among_slices
                                           : item->pace->to_next;
    return (passage){ways * ceil(log2(members)) * link.latency,
                     ways * (members - 1) / members * bytes / link.sum_bandwidth};
}

static passage time_round(const item *item) {
    const pt_layout *layout = item->layout;
    pt_round round = pt_layout_round(layout, item->instruction->round);
    int subtrees = 0;
    for (int member = 0; member < round.size; member++)
        subtrees += pt_layout_count_subtrees(
            layout, pt_layout_pieces(layout, item->instruction->micro_batch,
                                     (pt_range){member * round.stride, round.stride}));
    double arriving = round.size > 1 ? subtrees * (1 - 1.0 / round.size) : subtrees;
    pt_link link = item->pace->along_row;
    return (passage){link.latency, arriving * sizeof(float) * bucket_count(item) /
                                       (round.stride * round.size) / link.bandwidth};
}

static passage time_bucket(const item *item) {
    if (item->layout->pieces > 0)
        return time_round(item);
    return in_a_ring(item, item->layout->sharding == PT_SHARD_NONE ? 2 : 1,
                     bucket_count(item) *
                         (double)pt_type_size(item->layout->reduce == PT_REDUCE_BF16 ? PT_BF16 : PT_F32));
}

static passage time_weights(const item *item) {
    const pt_bucket *bucket = &item->flat->buckets[item->instruction->bucket];
    pt_tensor whole = pt_flat_params_tensor(item->flat, bucket->source, bucket->count);
    return in_a_ring(item, 1, (double)pt_tensor_bytes(&whole));
}

static passage time_latency(const item *item) {
    return in_a_ring(item, 2, 0);
}

static passage time_tokens(const item *item) {
    return in_a_ring(item, 1,
                     item->layout->mesh.replicas * item->pace->rows * bytes_of(&item->graph->values[1]));
}

static passage time_exchange(const item *item) {
    return in_a_ring(item, 1,
                     item->pace->rows * bytes_of(&item->graph->values[item->instruction->first_node + 1]));
}

static passage time_outputs(const item *item) {
    const pt_graph *whole = item->graph->whole;
    return in_a_ring(item, 2, item->pace->rows * bytes_of(&whole->values[whole->node_count]));
}

static passage time_replicated(const item *item) {
    double elements = 0;
    for (int bucket = 0; bucket < item->flat->trained_count; bucket++)
        elements += (double)pt_flat_params_replicated(item->flat, bucket).count;
    return in_a_ring(item, 2, sizeof(float) * elements);
}

static const pt_matrix_owners *owners_of(const item *item) {
    return &item->predictor->step->stages[item->stage].owners;
}

static passage time_matrices(const item *item) {
    double members = pt_mesh_stage_size(item->layout->mesh), elements = 0;
    const pt_matrix_owners *owners = owners_of(item);
    for (const pt_owned_matrix *matrix = owners->items; matrix < owners->items + owners->count; matrix++)
        if (matrix->round == item->instruction->round)
            elements += (double)pt_parameter_whole_count(item->graph->nodes[matrix->node].parameters);
    pt_link link = item->layout->mesh.replicas > 1 ? item->pace->along_row : item->pace->among_slices;
    return members == 1 ? (passage){0}
                        : (passage){link.latency, sizeof(float) * elements * (members - 1) / members /
                                                      members / link.bandwidth};
}

static double on_nodes(const item *item, pt_work work) {
    double seconds = 0;
    for (int node = item->instruction->first_node; node < item->instruction->end_node; node++)
        seconds += item->predictor->seconds[node][work];
    return seconds;
}

static double on_bytes(const item *item, double bytes) {
    return bytes * item->pace->slowness / item->costs->speeds.bandwidth;
}

static double loaded_rows(const item *item) {
    return pt_layout_has_primary(item->layout) ? (double)item->layout->batch_size : item->pace->rows;
}

static double time_nothing(const item *item) {
    return 0;
}

static double time_load(const item *item) {
    bool copies = item->costs->is_cpu && item->stage == 0 && item->instruction->chunk == 0;
    const double passes = 6; /* shuffled rows are copied at about a third of the memory's bandwidth */
    return copies ? on_bytes(item, passes * loaded_rows(item) * bytes_of(item->graph->values)) : 0;
}

static double time_forward(const item *item) {
    return on_nodes(item, PT_WORK_FORWARD);
}

static double time_input_grad(const item *item) {
    return on_nodes(item, PT_WORK_BACKWARD_INPUT);
}

static double time_weight_grad(const item *item) {
    const pt_layout *layout = item->layout;
    double further_pieces = fmax(item->pace->rows * layout->pieces / (double)layout->batch_size - 1, 0);
    pt_range node = {item->instruction->first_node, further_pieces > 0};
    return on_nodes(item, PT_WORK_BACKWARD_WEIGHT) +
           on_bytes(item, 4 * sizeof(float) * further_pieces *
                              (double)pt_graph_count_parameters(item->graph, node, true));
}

static double time_loss(const item *item) {
    return item->pace->slowness *
           pt_cost_model_node_seconds(item->costs, item->graph, item->graph->node_count, loaded_rows(item));
}

static double time_logits(const item *item) {
    return time_forward(item) / item->layout->loss_chunks;
}

static double time_linear_loss(const item *item) {
    double logits = pt_graph_slices_classes(item->graph) ? 0 : time_forward(item);
    return (logits + time_loss(item) + time_input_grad(item) + time_weight_grad(item)) /
           item->layout->loss_chunks;
}

static double time_addition(const item *item) {
    return on_bytes(item, 3 * shard_bytes(item));
}

static double time_norm(const item *item) {
    return item->pace->worst_slowness * item->costs->norm_seconds * (double)item->flat->moment_count;
}

static double time_momentum(const item *item) {
    return item->pace->worst_slowness * item->costs->update_seconds * (double)item->flat->moment_count;
}

static double time_orthogonalise(const item *item) {
    return item->pace->worst_slowness / pt_layout_own_slices(item->layout) *
           pt_matrix_owners_most_flops(owners_of(item), item->instruction->round) / item->costs->speeds.flops;
}

static double time_update(const item *item) {
    double elements = 0;
    for (int i = 0; i < item->instruction->bucket_count; i++)
        elements += (double)pt_flat_params_shard(item->flat, item->instruction->bucket + i).count;
    bool casts = item->graph->type != PT_F32;
    return item->pace->worst_slowness *
               (item->costs->speeds.launch_seconds + item->costs->update_seconds * elements) +
           on_bytes(item, casts * (double)sizeof(uint16_t) * elements);
}

static double time_host_update(const item *item) {
    const double host_bandwidth = 2e10; /* that one worker is taken to get of its host's memory */
    return item->costs->is_cpu ? time_update(item) + on_bytes(item, 6 * shard_bytes(item))
                               : time_update(item) * item->costs->speeds.bandwidth / host_bandwidth;
}

static double time_dequantise(const item *item) {
    return item->costs->speeds.launch_seconds +
           on_bytes(item, bucket_count(item) * (0.5 + (double)pt_type_size(item->graph->type)));
}

static double time_cast_params(const item *item) {
    return on_bytes(item, 6 * bucket_count(item));
}

#define COMPUTE(name, on, phase, runs, check, run, time) [PT_##name] = time_##time,
#define TRANSFER(name, on, check, post, time, awaited) [PT_##name] = time_##time,

static double (*const computes[])(const item *) = {PT_FOR_EACH_COMPUTE_INSTRUCTION(COMPUTE)};
static passage (*const passages[])(const item *) = {PT_FOR_EACH_TRANSFER_INSTRUCTION(TRANSFER)};

static double cost_of(void *predictor, int stage, const pt_instruction *instruction) {
    item item = item_of(predictor, stage, instruction);
    if (pt_instruction_is_transfer(instruction)) {
        passage passage = passages[instruction->operation](&item);
        return passage.latency + (item.costs->is_cpu ? 0 : passage.moving);
    }
    double seconds = computes[instruction->operation](&item);
    item.pace->load.compute_seconds += seconds;
    return seconds;
}

/* On a CPU the receiver copies. */
static double overhead_of(void *predictor, int stage, const pt_instruction *transfer) {
    item item = item_of(predictor, stage, transfer);
    double seconds = transfer->operation == PT_SEND ? 0 : passages[transfer->operation](&item).moving;
    item.pace->load.communication_seconds += seconds;
    return seconds;
}

/* A layer that is timed alone finds its weights in a CPU's cache, and adds to no earlier gradient. */
#define CACHED_PARAMETERS (4 * PT_MIB)

static double fetch_seconds(const predictor *predictor, int node, pt_work work) {
    const pt_graph *graph = predictor->step->graph;
    if (!pt_work_is_needed(graph, node, work) || graph->nodes[node].flops == 0)
        return 0;
    int passes = work == PT_WORK_BACKWARD_WEIGHT && predictor->step->layout->micro_batches > 1 ? 2 : 1;
    return (double)(passes * pt_type_size(graph->type) *
                    pt_graph_count_parameters(graph, (pt_range){node, 1}, false)) /
           predictor->costs->speeds.bandwidth;
}

static pt_status predict(predictor *predictor, pt_timeline *timeline, double *seconds, pt_load *loads) {
    const pt_cost_model *costs = predictor->costs;
    const pt_layout *layout = predictor->step->layout;
    PT_NEW(predictor->paces, layout->mesh.stages);
    PT_NEW(predictor->seconds, layout->graph->node_count);
    PT_NEW(predictor->border_bytes, 2 * (layout->graph->node_count + 1));
    for (int stage = 0; stage < layout->mesh.stages; stage++)
        find_pace(predictor, stage, NULL);
    for (int part = 0; part < pt_layout_part_count(layout); part++) {
        const pace *pace = &predictor->paces[pt_layout_stage_of_part(layout, part)];
        pt_portion portion = pt_layout_portion(layout, pt_layout_stage_of_part(layout, part), 0);
        bool is_cold =
            costs->is_cpu && pt_portion_count_parameters(&portion, layout->graph, false) > CACHED_PARAMETERS;
        for (int node = layout->cuts[part]; node < layout->cuts[part + 1]; node++)
            for (pt_work work = 0; work < PT_WORK_KINDS; work++)
                predictor->seconds[node][work] =
                    pace->slowness * (pt_cost_model_seconds(costs, layout->graph, node, work, pace->rows) +
                                      (is_cold ? fetch_seconds(predictor, node, work) : 0));
    }
    PT_TRY(pt_simulate(
        timeline, predictor->step,
        (pt_simulated_costs){cost_of, predictor, .overhead = costs->is_cpu ? overhead_of : NULL}));
    double busy = 0, latency = fmax(costs->within_host.latency, costs->between_hosts.latency);
    for (int stage = 0; stage < layout->mesh.stages; stage++) {
        busy += pt_mesh_stage_size(layout->mesh) * (predictor->paces[stage].load.compute_seconds +
                                                    predictor->paces[stage].load.communication_seconds);
        if (loads)
            find_pace(predictor, stage, loads);
    }
    /* A CPU's step ends with the sum of its loss. */
    *seconds = fmax(timeline->length, busy / costs->concurrency) +
               (costs->is_cpu ? ceil(log2(pt_mesh_size(layout->mesh))) * latency : 0);
    return PT_OK;
}

pt_status pt_estimate_step_time(const pt_cost_model *costs, const pt_step_program *step, double *seconds,
                                pt_load *loads) {
    predictor predictor = {costs, step};
    pt_timeline timeline = {0};
    pt_status status = predict(&predictor, &timeline, seconds, loads);
    pt_timeline_destroy(&timeline);
    free(predictor.paces);
    free(predictor.seconds);
    free(predictor.border_bytes);
    return status;
}
