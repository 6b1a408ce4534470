#include "parallel/checkpoint/snapshot.h"

#include "parallel/comm/host_copy.h"
#include "runtime/base/linux.h"

#include <stdlib.h>
#include <string.h>

#define HUGE_PAGE (2 * PT_MIB)

/* Replicas that all hold a bucket still share the writing, as its shards would lie. */
static pt_status add_parts(pt_snapshot *snapshot, const pt_executor_spec *spec, int rank,
                           pt_snapshot_part part) {
    const pt_layout *layout = spec->layout;
    int stage = pt_layout_stage_of(layout, part.tensor.node), slices = pt_layout_own_slices(layout),
        first_slice = pt_mesh_slice(layout->mesh, rank) * slices;
    if (stage != pt_mesh_stage(layout->mesh, rank))
        return PT_OK;
    const pt_flat_params *flat = &spec->programs->inference.stages[stage].flat;
    const pt_node_place *place = &flat->places[part.tensor.node];
    int64_t offset = place->offsets[part.tensor.parameter];
    pt_range shard = pt_range_piece(flat->buckets[place->buckets[part.tensor.parameter]].count,
                                    layout->mesh.replicas, pt_mesh_replica(layout->mesh, rank));
    for (part.slice = first_slice; part.slice < first_slice + slices; part.slice++) {
        int64_t count =
            pt_parameter_count_before(part.parameter, part.slice, pt_parameter_whole_count(part.parameter));
        pt_range held = pt_range_overlap(shard, (pt_range){offset, count});
        if (held.count == 0 || (part.slice > 0 && part.parameter->slicing.kind == PT_UNSLICED))
            continue;
        part.own = (pt_range){held.first - offset, held.count};
        part.within = held.first;
        part.place = snapshot->count;
        snapshot->count += held.count;
        PT_GROW(snapshot->parts, snapshot->part_count);
        snapshot->parts[snapshot->part_count++] = part;
    }
    return PT_OK;
}

static pt_status list_parts(pt_snapshot *snapshot, const pt_executor_spec *spec, int rank) {
    for (int file = 0; file < PT_STATE_FILES; file++) {
        PT_TRY(pt_state_tensors_list(spec, file, &snapshot->tensors[file]));
        for (int i = 0; i < snapshot->tensors[file].names.count; i++) {
            pt_streamed_tensor tensor = snapshot->tensors[file].items[i];
            const pt_parameter *parameter = &spec->graph->nodes[tensor.node].parameters[tensor.parameter];
            PT_TRY(add_parts(snapshot, spec, rank,
                             (pt_snapshot_part){file, snapshot->file_counts[file], tensor, parameter}));
            snapshot->file_counts[file] += pt_parameter_whole_count(parameter);
        }
    }
    return PT_OK;
}

pt_status pt_snapshot_open(pt_snapshot *snapshot, pt_executor *executor) {
    *snapshot = (pt_snapshot){executor};
    return list_parts(snapshot, &executor->spec, executor->world->rank);
}

void pt_snapshot_close(pt_snapshot *snapshot) {
    for (int file = 0; file < PT_STATE_FILES; file++)
        pt_state_tensors_destroy(&snapshot->tensors[file]);
    free(snapshot->parts);
    free(snapshot->copy);
    free(snapshot->statistics);
    *snapshot = (pt_snapshot){0};
}

int64_t pt_snapshot_bytes(const pt_executor_spec *spec, int rank) {
    pt_snapshot snapshot = {0};
    int64_t count = list_parts(&snapshot, spec, rank) == PT_OK ? snapshot.count : 0;
    pt_snapshot_close(&snapshot);
    return count * (int64_t)sizeof(float);
}

const float *pt_snapshot_find_live(const pt_snapshot *snapshot, const pt_snapshot_part *part,
                                   bool *is_offloaded) {
    const pt_executor *holder = snapshot->executor;
    while (holder->slice != part->slice)
        holder = holder->next_slice;
    return pt_optimizer_find(&holder->optimizer, part->tensor.node, part->tensor.parameter, part->tensor.kind,
                             part->within, is_offloaded);
}

/* The copy isn't pinned, since a forked process wouldn't have it then. */
pt_status pt_snapshot_reserve(pt_snapshot *snapshot) {
    if (snapshot->copy)
        return PT_OK;
    int64_t bytes = pt_round_up(pt_max(snapshot->count, 1) * (int64_t)sizeof(float), HUGE_PAGE);
    snapshot->copy = aligned_alloc(HUGE_PAGE, (size_t)bytes);
    PT_TRY_ALLOCATION(snapshot->copy);
    pt_linux_advise_pages(snapshot->copy, bytes - HUGE_PAGE, true);
    for (int64_t i = 0; i < snapshot->count; i += PT_KIB)
        snapshot->copy[i] = 0;
    return PT_OK;
}

pt_status pt_snapshot_copy(pt_snapshot *snapshot) {
    PT_TRY(pt_snapshot_reserve(snapshot));
    pt_host_copier copier = {snapshot->executor->world};
    pt_status status = PT_OK;
    for (int i = 0; i < snapshot->part_count && status == PT_OK; i++) {
        const pt_snapshot_part *part = &snapshot->parts[i];
        bool is_offloaded;
        pt_tensor live =
            pt_elements_at(pt_snapshot_find_live(snapshot, part, &is_offloaded), PT_F32, part->own.count);
        status = pt_copy_to_host(&copier,
                                 is_offloaded ? snapshot->executor->offload.host : snapshot->executor->device,
                                 &live, PT_F32, snapshot->copy + part->place);
    }
    pt_host_copier_close(&copier);
    return status;
}

pt_status pt_snapshot_keep_statistics(pt_snapshot *snapshot) {
    int64_t count = 0;
    for (int i = 0; i < snapshot->part_count && !snapshot->statistics; i++)
        count += snapshot->parts[i].parameter->is_statistic ? snapshot->parts[i].own.count : 0;
    if (!snapshot->statistics)
        PT_NEW(snapshot->statistics, count);
    float *next = snapshot->statistics;
    for (int i = 0; i < snapshot->part_count; i++) {
        const pt_snapshot_part *part = &snapshot->parts[i];
        if (!part->parameter->is_statistic)
            continue;
        memcpy(next, pt_snapshot_find_live(snapshot, part, &(bool){false}),
               (size_t)part->own.count * sizeof(float));
        next += part->own.count;
    }
    return PT_OK;
}
