#include "parallel/planner/time_estimate.h"

#include "parallel/program/simulate.h"

#include <math.h>

/* A stage's slowest replica, and its links. */
typedef struct pace {
    double rows, slowness, layer_seconds;
    pt_link along_row, to_next;
    pt_load load;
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
    double rows = layout->shares.weights
                      ? (double)layout->batch_size * layout->shares.weights[replica] / total_weight
                      : (double)pt_range_piece(layout->batch_size, layout->mesh.replicas, replica).count;
    return rows / layout->micro_batches;
}

static double stage_seconds(const predictor *predictor, int stage, double rows) {
    const pt_layout *layout = predictor->step->layout;
    double seconds = 0;
    for (int part = stage; part < pt_layout_part_count(layout); part += layout->mesh.stages)
        for (int node = layout->cuts[part]; node < layout->cuts[part + 1]; node++)
            seconds += pt_cost_model_node_seconds(predictor->costs, node, rows);
    return seconds;
}

/* With `loads`, it shares the slowest replica's out among the others instead. */
static void find_pace(const predictor *predictor, int stage, pt_load *loads) {
    const pt_cost_model *costs = predictor->costs;
    const pt_layout *layout = predictor->step->layout;
    pt_mesh mesh = layout->mesh;
    pace *pace = &predictor->paces[stage];
    double total_weight = pt_shares_total(layout->shares), rows = -1, seconds = 0;
    pace->along_row = pace->to_next = costs->within_host;
    for (int replica = 0; replica < mesh.replicas; replica++) {
        int rank = pt_mesh_rank(mesh, stage, replica);
        const pt_worker_speed *worker = &costs->workers[rank];
        double own_rows = pt_layout_mean_rows(layout, replica, total_weight);
        seconds = own_rows == rows ? seconds : stage_seconds(predictor, stage, own_rows);
        rows = own_rows;
        if (loads) {
            loads[rank] = pace->load;
            loads[rank].compute_seconds -=
                layout->micro_batches * (pace->layer_seconds - seconds * worker->slowness);
        } else if (replica == 0 || seconds * worker->slowness > pace->layer_seconds) {
            *pace = (struct pace){rows, worker->slowness, seconds * worker->slowness, pace->along_row,
                                  pace->to_next};
        }
        if (worker->host != costs->workers[pt_mesh_rank(mesh, stage, 0)].host)
            pace->along_row = costs->between_hosts;
        if (worker->host != costs->workers[pt_mesh_rank(mesh, (stage + 1) % mesh.stages, replica)].host)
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
            *bytes += bytes_of(&graph->values[value]);
    return *bytes;
}

static double shard_elements(const predictor *predictor, int stage, int bucket) {
    return (double)pt_flat_params_shard(&predictor->step->stages[stage].flat, bucket).count;
}

typedef struct {
    double latency, moving;
} passage;

static passage send_or_receive(const predictor *predictor, int stage, const pt_instruction *transfer) {
    const pt_layout *layout = predictor->step->layout;
    bool is_onward = (transfer->operation == PT_SEND) != transfer->gradients;
    pt_link link =
        predictor->paces[transfer->tied ? pt_max(stage, transfer->peer)
                         : is_onward    ? stage
                                        : transfer->peer]
            .to_next;
    double bytes =
        transfer->tied
            ? sizeof(float) * shard_elements(predictor, stage, transfer->bucket)
            : fmax(predictor->paces[stage].rows, predictor->paces[transfer->peer].rows) *
                  border_bytes(predictor, pt_instruction_cut(transfer, layout, stage), transfer->gradients);
    return (passage){link.latency, bytes / link.bandwidth};
}

static passage passage_of(const predictor *predictor, int stage, const pt_instruction *transfer) {
    const pt_layout *layout = predictor->step->layout;
    const pt_graph *graph = predictor->step->graph;
    const pace *pace = &predictor->paces[stage];
    pt_link link = pace->along_row;
    double replicas = layout->mesh.replicas, others = (replicas - 1) / replicas, hops = ceil(log2(replicas));
    switch (transfer->operation) {
    case PT_SEND:
    case PT_RECEIVE:
        return send_or_receive(predictor, stage, transfer);
    case PT_SCATTER:
    case PT_GATHER:
        return (passage){link.latency,
                         others * (double)layout->batch_size *
                             bytes_of(&graph->values[transfer->operation == PT_SCATTER && !transfer->gradients
                                                         ? 0
                                                         : graph->node_count]) /
                             link.bandwidth};
    case PT_REDUCE_GRADS:
    case PT_ALL_GATHER_PARAMS: {
        double ways = layout->sharding == PT_SHARD_NONE ? 2 : 1,
               bytes = sizeof(float) *
                       (double)predictor->step->stages[stage].flat.buckets[transfer->bucket].elements.count;
        return (passage){ways * hops * link.latency, ways * others * bytes / link.sum_bandwidth};
    }
    default:
        return (passage){transfer->dim == PT_MESH_PIPELINE
                             ? 2 * ceil(log2(layout->mesh.stages)) * pace->to_next.latency
                             : 2 * hops * link.latency};
    }
}

static double run_of_nodes(const predictor *predictor, const pt_instruction *instruction, pt_work work) {
    double seconds = 0;
    for (int node = instruction->first_node; node < instruction->end_node; node++)
        seconds += predictor->seconds[node][work];
    return seconds;
}

static double compute_of(const predictor *predictor, int stage, const pt_instruction *instruction) {
    const pt_cost_model *costs = predictor->costs;
    const pt_step_program *step = predictor->step;
    const pt_flat_params *flat = &step->stages[stage].flat;
    const pace *pace = &predictor->paces[stage];
    double byte_seconds = pace->slowness / costs->speeds.bandwidth,
           rows = pt_layout_has_primary(step->layout) ? (double)step->layout->batch_size : pace->rows;
    switch (instruction->operation) {
    case PT_LOAD:
        return costs->is_host && stage == 0 && instruction->chunk == 0
                   ? 2 * rows * bytes_of(step->graph->values) * byte_seconds
                   : 0;
    case PT_FORWARD:
    case PT_RECOMPUTE:
        return run_of_nodes(predictor, instruction, PT_WORK_FORWARD);
    case PT_BACKWARD_INPUT:
        return run_of_nodes(predictor, instruction, PT_WORK_BACKWARD_INPUT);
    case PT_BACKWARD_WEIGHT:
        return run_of_nodes(predictor, instruction, PT_WORK_BACKWARD_WEIGHT);
    case PT_LOSS:
        return pace->slowness * pt_cost_model_node_seconds(costs, step->graph->node_count, rows);
    case PT_LINEAR_LOSS:
        return pace->slowness * (pt_cost_model_node_seconds(costs, instruction->first_node, rows) +
                                 pt_cost_model_node_seconds(costs, instruction->end_node, rows));
    case PT_CLOSE_BUCKET:
    case PT_ADD_TIED:
        return 3 * sizeof(float) * shard_elements(predictor, stage, instruction->bucket) * byte_seconds;
    case PT_MEASURE_NORM:
        return pace->slowness * costs->norm_seconds * (double)flat->trainable_count /
               flat->portion.shard_count;
    case PT_UPDATE: {
        double elements = 0;
        for (int i = 0; i < instruction->bucket_count; i++)
            elements += shard_elements(predictor, stage, instruction->bucket + i);
        bool rounds = step->graph->type != PT_F32 && step->layout->sharding == PT_SHARD_NONE;
        return pace->slowness * (costs->speeds.launch_seconds + costs->update_seconds * elements) +
               rounds * (double)sizeof(uint16_t) * elements * byte_seconds;
    }
    case PT_CAST_PARAMS:
        return 1.5 * sizeof(float) * (double)flat->buckets[instruction->bucket].elements.count * byte_seconds;
    default:
        return 0;
    }
}

static double cost_of(void *context, int stage, const pt_instruction *instruction) {
    const predictor *predictor = context;
    pt_load *load = &predictor->paces[stage].load;
    if (!pt_instruction_is_transfer(instruction)) {
        double seconds = compute_of(predictor, stage, instruction);
        load->compute_seconds += seconds;
        return seconds;
    }
    passage passage = passage_of(predictor, stage, instruction);
    return passage.latency + (predictor->costs->is_host ? 0 : passage.moving);
}

/* On a CPU the receiver copies. */
static double overhead_of(void *context, int stage, const pt_instruction *transfer) {
    const predictor *predictor = context;
    double seconds = transfer->operation == PT_SEND ? 0 : passage_of(predictor, stage, transfer).moving;
    predictor->paces[stage].load.communication_seconds += seconds;
    return seconds;
}

static pt_status predict(predictor *predictor, pt_timeline *timeline, double *seconds, pt_load *loads) {
    const pt_cost_model *costs = predictor->costs;
    const pt_layout *layout = predictor->step->layout;
    PT_NEW(predictor->paces, layout->mesh.stages);
    PT_NEW(predictor->seconds, costs->graph->node_count);
    PT_NEW(predictor->border_bytes, 2 * (costs->graph->node_count + 1));
    for (int stage = 0; stage < layout->mesh.stages; stage++)
        find_pace(predictor, stage, NULL);
    for (int part = 0; part < pt_layout_part_count(layout); part++) {
        const pace *pace = &predictor->paces[part % layout->mesh.stages];
        for (int node = layout->cuts[part]; node < layout->cuts[part + 1]; node++)
            for (pt_work work = 0; work < PT_WORK_KINDS; work++)
                predictor->seconds[node][work] =
                    pace->slowness * pt_cost_model_seconds(costs, node, work, pace->rows);
    }
    PT_TRY(pt_simulate(
        timeline, predictor->step,
        (pt_simulated_costs){cost_of, predictor, .overhead = costs->is_host ? overhead_of : NULL}));
    double busy = 0, latency = fmax(costs->within_host.latency, costs->between_hosts.latency);
    for (int stage = 0; stage < layout->mesh.stages; stage++) {
        busy += layout->mesh.replicas * (predictor->paces[stage].load.compute_seconds +
                                         predictor->paces[stage].load.communication_seconds);
        if (loads)
            find_pace(predictor, stage, loads);
    }
    /* A CPU's step ends with the sum of its loss. */
    *seconds = fmax(timeline->length, busy / costs->concurrency) +
               (costs->is_host ? ceil(log2(pt_mesh_size(layout->mesh))) * latency : 0);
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
