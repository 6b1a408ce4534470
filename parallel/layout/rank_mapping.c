/* Which worker takes which coordinate of the mesh. Workers are lined up by host, whatever order the
 * launcher gave their ranks, and the line then fills the mesh by rows or by columns, a tensor-parallel group
 * at a time. */
#include "parallel/layout/layout.h"

/* Elements a step, on the link from a stage's replica to the next in a ring. */
static double replica_traffic(const pt_layout *layout, const pt_graph *graph, int stage) {
    pt_portion portion = pt_layout_portion(layout, stage, 0);
    int replicas = layout->mesh.replicas;
    int passes = 1 + (layout->sharding == PT_SHARD_WEIGHTS     ? 3 * layout->micro_batches - 1
                      : layout->sharding == PT_SHARD_GRADIENTS ? layout->micro_batches
                                                               : 1);
    return passes * (double)pt_portion_count_parameters(&portion, graph, true) * (replicas - 1) / replicas;
}

/* Elements a sample, both ways. */
static double border_traffic(const pt_graph *graph, int cut) {
    double elements = 0;
    for (int value = 0; value <= cut; value++)
        if (pt_graph_crosses(graph, value, cut))
            elements += pt_graph_value_count(graph, value) * (1 + graph->values[value].needs_gradient);
    return elements;
}

static double traffic_between_hosts(const pt_layout *layout, const uint64_t *hosts) {
    const pt_graph *graph = layout->graph;
    pt_mesh mesh = layout->mesh;
    double elements = 0;
    for (int part = 0; part < pt_layout_part_count(layout); part++) {
        int stage = pt_layout_stage_of_part(layout, part),
            before = part > 0 ? pt_layout_stage_of_part(layout, part - 1) : stage;
        double along_row = part < mesh.stages ? replica_traffic(layout, graph, stage) : 0;
        double along_column = border_traffic(graph, layout->cuts[part]);
        for (int replica = 0; replica < mesh.replicas; replica++) {
            uint64_t host = hosts[pt_mesh_rank(mesh, stage, replica, 0)];
            if (host != hosts[pt_mesh_rank(mesh, stage, (replica + 1) % mesh.replicas, 0)])
                elements += along_row;
            if (host != hosts[pt_mesh_rank(mesh, before, replica, 0)])
                elements +=
                    along_column * (double)pt_layout_replica_rows(layout, layout->batch_size, replica);
        }
    }
    return elements;
}

/* Hosts follow each other in the order of their first ranks. Workers that make no whole tensor-parallel group
 * on their host come last. */
static void line_up(pt_mesh mesh, const uint64_t *hosts, int *places) {
    int size = pt_mesh_size(mesh), place = 0;
    for (int rank = 0; rank < size; rank++)
        places[rank] = -1;
    for (int round = 0; round < 2; round++)
        for (int first = 0; first < size; first++) {
            int waiting = 0;
            for (int rank = first; rank < size && places[first] < 0; rank++)
                waiting += hosts[rank] == hosts[first];
            waiting -= round == 0 ? waiting % mesh.slices : 0;
            for (int rank = first; waiting > 0; rank++)
                if (hosts[rank] == hosts[first]) {
                    places[rank] = place++;
                    waiting--;
                }
        }
}

static void fill_mesh(pt_layout *layout, const uint64_t *hosts, bool by_columns) {
    pt_mesh *mesh = &layout->mesh;
    int size = pt_mesh_size(*mesh), *ranks = layout->rank_tables, *coordinates = ranks + size;
    line_up(*mesh, hosts, coordinates);
    for (int rank = 0; rank < size; rank++) {
        int group = coordinates[rank] / mesh->slices, slice = coordinates[rank] % mesh->slices;
        if (by_columns)
            coordinates[rank] =
                (group % mesh->stages * mesh->replicas + group / mesh->stages) * mesh->slices + slice;
        ranks[coordinates[rank]] = rank;
    }
    mesh->ranks = ranks;
    mesh->coordinates = coordinates;
}

pt_status pt_layout_map_ranks(pt_layout *layout, const uint64_t *hosts) {
    if (layout->mesh.stages == 1 &&
        layout->mesh.slices == 1) /* every worker talks to every other, and its share goes by its rank */
        return PT_OK;
    PT_NEW(layout->rank_tables, 2 * pt_mesh_size(layout->mesh));
    fill_mesh(layout, hosts, false);
    double by_rows = traffic_between_hosts(layout, hosts);
    fill_mesh(layout, hosts, true);
    if (traffic_between_hosts(layout, hosts) >= by_rows)
        fill_mesh(layout, hosts, false);
    return PT_OK;
}
