/* Workers sit in a mesh of stages by replicas. Data parallelism is the mesh with one stage, and a plain
 * pipeline the mesh with one replica. Coordinates are numbered row by row, a stage's replicas together. */
#pragma once

#include "runtime/base/basics.h"

typedef struct {
    int stages, replicas;
    const int *ranks,
        *coordinates; /* each by the other; NULL where they are equal. Rank 0 has coordinate 0. */
} pt_mesh;

typedef enum {
    PT_MESH_DATA,     /* a worker's row: those that hold the same stage */
    PT_MESH_PIPELINE, /* its column: those that see the same samples */
    PT_MESH_DIMS
} pt_mesh_dim;

/* Evenly spaced mesh coordinates, and one worker's place among them. */
typedef struct {
    int first_coordinate, stride, size, own;
    const int *ranks;
} pt_process_group;

PT_INLINE int pt_mesh_size(pt_mesh mesh) {
    return mesh.stages * mesh.replicas;
}

PT_INLINE int pt_mesh_stage(pt_mesh mesh, int rank) {
    return (mesh.coordinates ? mesh.coordinates[rank] : rank) / mesh.replicas;
}

PT_INLINE int pt_mesh_replica(pt_mesh mesh, int rank) {
    return (mesh.coordinates ? mesh.coordinates[rank] : rank) % mesh.replicas;
}

PT_INLINE int pt_mesh_rank(pt_mesh mesh, int stage, int replica) {
    int coordinate = stage * mesh.replicas + replica;
    return mesh.ranks ? mesh.ranks[coordinate] : coordinate;
}

PT_INLINE pt_process_group pt_mesh_group(pt_mesh mesh, int rank, pt_mesh_dim kind) {
    int stage = pt_mesh_stage(mesh, rank), replica = pt_mesh_replica(mesh, rank);
    if (kind == PT_MESH_DATA)
        return (pt_process_group){stage * mesh.replicas, 1, mesh.replicas, replica, mesh.ranks};
    return (pt_process_group){replica, mesh.replicas, mesh.stages, stage, mesh.ranks};
}

PT_INLINE int pt_process_group_rank(pt_process_group members, int member) {
    int coordinate = members.first_coordinate + member * members.stride;
    return members.ranks ? members.ranks[coordinate] : coordinate;
}
