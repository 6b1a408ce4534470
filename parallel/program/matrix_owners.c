#include "parallel/program/matrix_owners.h"

#include "models/optim/newton_schulz.h"

#define BYTES_A_ROUND (32 * PT_MIB) /* of an owner, unless one matrix is larger */

static const pt_parameter *matrix_of(const pt_layout *layout, int node) {
    return &layout->graph->nodes[node].parameters[PT_WEIGHT];
}

static int compare_costs(const void *first, const void *second) {
    const pt_owned_matrix *a = first, *b = second;
    return a->flops != b->flops ? (a->flops < b->flops) - (a->flops > b->flops) : a->node - b->node;
}

typedef struct {
    double flops;
    int64_t bytes; /* in its last round, */
    int round;     /* which is this */
} load;

/* The costliest first, each to the worker that has least to do. */
static void deal(pt_matrix_owners *owners, const pt_layout *layout, load *loads) {
    for (pt_owned_matrix *matrix = owners->items; matrix < owners->items + owners->count; matrix++) {
        for (int member = 1; member < pt_mesh_stage_size(layout->mesh); member++)
            matrix->owner = loads[member].flops < loads[matrix->owner].flops ? member : matrix->owner;
        load *own = &loads[matrix->owner];
        int64_t bytes = pt_parameter_whole_count(matrix_of(layout, matrix->node)) * (int64_t)sizeof(float);
        if (owners->rounds == 0 ||
            (own->round == owners->rounds - 1 && own->bytes > 0 && own->bytes + bytes > BYTES_A_ROUND))
            owners->rounds++;
        matrix->round = owners->rounds - 1;
        *own = (load){own->flops + matrix->flops, (own->round == matrix->round ? own->bytes : 0) + bytes,
                      matrix->round};
    }
}

pt_status pt_matrix_owners_choose(pt_matrix_owners *owners, const pt_layout *layout,
                                  const pt_flat_params *flat) {
    for (int node = 0; node < layout->graph->node_count; node++) {
        if (!matrix_of(layout, node)->is_orthogonalised ||
            !pt_portion_keeps(&flat->portion, layout->graph, node, PT_WEIGHT))
            continue;
        PT_GROW(owners->items, owners->count);
        owners->items[owners->count++] = (pt_owned_matrix){
            node, .flops = pt_newton_schulz_flops(pt_parameter_whole_shape(matrix_of(layout, node)))};
    }
    if (owners->count == 0)
        return PT_OK;
    qsort(owners->items, (size_t)owners->count, sizeof *owners->items, compare_costs);
    load *loads;
    PT_NEW(loads, pt_mesh_stage_size(layout->mesh));
    deal(owners, layout, loads);
    free(loads);
    return PT_OK;
}

double pt_matrix_owners_most_flops(const pt_matrix_owners *owners, int round) {
    const pt_owned_matrix *end = owners->items + owners->count;
    double most = 0;
    for (const pt_owned_matrix *matrix = owners->items; matrix < end; matrix++) {
        double flops = 0;
        for (const pt_owned_matrix *later = matrix;
             later < end && matrix->round == round && later->round == round; later++)
            flops += later->owner == matrix->owner ? later->flops : 0;
        most = fmax(most, flops);
    }
    return most;
}

pt_range pt_matrix_piece(const pt_layout *layout, const pt_flat_params *flat, int node, int slice,
                         int replica) {
    const pt_parameter *matrix = matrix_of(layout, node);
    const pt_node_place *place = &flat->places[node];
    pt_range shard =
        pt_range_piece(flat->buckets[place->buckets[PT_WEIGHT]].count, layout->mesh.replicas, replica);
    shard.first -= place->offsets[PT_WEIGHT];
    return pt_range_overlap(
        shard, (pt_range){0, pt_parameter_count_before(matrix, slice, pt_parameter_whole_count(matrix))});
}

void pt_matrix_owners_mark_peers(const pt_matrix_owners *owners, const pt_layout *layout,
                                 const pt_flat_params *flat, int rank, bool *peers) {
    pt_mesh mesh = layout->mesh;
    int stage = pt_mesh_stage(mesh, rank);
    for (const pt_owned_matrix *matrix = owners->items; matrix < owners->items + owners->count; matrix++)
        for (int slice = 0; slice < layout->slices; slice++)
            for (int replica = 0; replica < mesh.replicas; replica++) {
                int owner = pt_mesh_member(mesh, stage, matrix->owner),
                    holder = pt_mesh_rank(mesh, stage, replica, slice / pt_layout_own_slices(layout));
                if ((owner == rank) != (holder == rank) &&
                    pt_matrix_piece(layout, flat, matrix->node, slice, replica).count > 0)
                    peers[owner == rank ? holder : owner] = true;
            }
}
