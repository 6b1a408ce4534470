/* Workers stand in a grid of stages by replicas. Data parallelism is the grid with one stage, and a plain
 * pipeline the grid with one replica. A stage's replicas have consecutive ranks, and so tend to share a host.
 */
#pragma once

#include "runtime/basics.h"

typedef struct {
    int stages, replicas;
} pt_grid;

typedef enum {
    PT_TEAM_REPLICAS, /* a worker's row: those that hold the same stage */
    PT_TEAM_PIPELINE, /* its column: those that see the same samples */
    PT_TEAM_COUNT
} pt_team_kind;

/* Evenly spaced ranks, and one worker's place among them. */
typedef struct {
    int first, stride, size, own;
} pt_team;

PT_INLINE int pt_grid_stage(pt_grid grid, int rank) {
    return rank / grid.replicas;
}

PT_INLINE int pt_grid_replica(pt_grid grid, int rank) {
    return rank % grid.replicas;
}

PT_INLINE int pt_grid_rank(pt_grid grid, int stage, int replica) {
    return stage * grid.replicas + replica;
}

PT_INLINE pt_team pt_grid_team(pt_grid grid, int rank, pt_team_kind kind) {
    int stage = pt_grid_stage(grid, rank), replica = pt_grid_replica(grid, rank);
    if (kind == PT_TEAM_REPLICAS)
        return (pt_team){pt_grid_rank(grid, stage, 0), 1, grid.replicas, replica};
    return (pt_team){pt_grid_rank(grid, 0, replica), grid.replicas, grid.stages, stage};
}

PT_INLINE int pt_team_rank(pt_team team, int member) {
    return team.first + member * team.stride;
}
