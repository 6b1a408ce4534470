/* Workers sit in a mesh of stages by replicas by slices of each layer. Data parallelism is the mesh with one
 * stage and one slice, and a plain pipeline that with one replica and one slice. Coordinates count the slices
 * first, then the replicas. */
#pragma once

#include "runtime/base/basics.h"

typedef struct {
    int stages, replicas, slices;
    const int *ranks,
        *coordinates; /* each by the other; NULL where they are equal. Rank 0 has coordinate 0. */
} pt_mesh;

/* Those that differ from a worker only in */
typedef enum {
    PT_MESH_DATA,     /* their samples, */
    PT_MESH_PIPELINE, /* their stage, */
    PT_MESH_TENSOR,   /* or their slice. */
    PT_MESH_DIMS
} pt_mesh_dim;

/* Evenly spaced mesh coordinates, and one worker's place among them. */
typedef struct {
    int first_coordinate, stride, size, own;
    const int *ranks;
} pt_process_group;

PT_INLINE pt_mesh pt_mesh_of_replicas(int replicas) {
    return (pt_mesh){1, replicas, 1};
}

PT_INLINE int pt_mesh_stage_size(pt_mesh mesh) {
    return mesh.replicas * mesh.slices;
}

PT_INLINE int pt_mesh_size(pt_mesh mesh) {
    return mesh.stages * pt_mesh_stage_size(mesh);
}

PT_INLINE int pt_mesh_coordinate(pt_mesh mesh, int rank) {
    return mesh.coordinates ? mesh.coordinates[rank] : rank;
}

PT_INLINE int pt_mesh_stage(pt_mesh mesh, int rank) {
    return pt_mesh_coordinate(mesh, rank) / pt_mesh_stage_size(mesh);
}

PT_INLINE int pt_mesh_replica(pt_mesh mesh, int rank) {
    return pt_mesh_coordinate(mesh, rank) / mesh.slices % mesh.replicas;
}

PT_INLINE int pt_mesh_slice(pt_mesh mesh, int rank) {
    return pt_mesh_coordinate(mesh, rank) % mesh.slices;
}

/* The rank of one of a stage's workers. */
PT_INLINE int pt_mesh_member(pt_mesh mesh, int stage, int member) {
    int coordinate = stage * pt_mesh_stage_size(mesh) + member;
    return mesh.ranks ? mesh.ranks[coordinate] : coordinate;
}

PT_INLINE int pt_mesh_rank(pt_mesh mesh, int stage, int replica, int slice) {
    return pt_mesh_member(mesh, stage, replica * mesh.slices + slice);
}

PT_INLINE pt_process_group pt_mesh_group(pt_mesh mesh, int rank, pt_mesh_dim dim) {
    const int strides[PT_MESH_DIMS] = {mesh.slices, pt_mesh_stage_size(mesh), 1},
              sizes[PT_MESH_DIMS] = {mesh.replicas, mesh.stages, mesh.slices};
    int coordinate = pt_mesh_coordinate(mesh, rank), own = coordinate / strides[dim] % sizes[dim];
    return (pt_process_group){coordinate - own * strides[dim], strides[dim], sizes[dim], own, mesh.ranks};
}

PT_INLINE int pt_process_group_rank(pt_process_group members, int member) {
    int coordinate = members.first_coordinate + member * members.stride;
    return members.ranks ? members.ranks[coordinate] : coordinate;
}
