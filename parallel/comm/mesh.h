/* Workers sit in a grid of stages by replicas. Data parallelism is the grid with one stage, and a plain
 * pipeline the grid with one replica. Seats are numbered row by row, a stage's replicas together. */
#pragma once

#include "runtime/base/basics.h"

typedef struct {
    int stages, replicas;
    const int *ranks, *seats; /* each by the other; NULL where they are equal. Rank 0 has seat 0. */
} pt_grid;

typedef enum {
    PT_TEAM_REPLICAS, /* a worker's row: those that hold the same stage */
    PT_TEAM_PIPELINE, /* its column: those that see the same samples */
    PT_TEAM_COUNT
} pt_team_kind;

/* Evenly spaced seats, and one worker's place among them. */
typedef struct {
    int first_seat, stride, size, own;
    const int *ranks;
} pt_team;

PT_INLINE int pt_grid_size(pt_grid grid) {
    return grid.stages * grid.replicas;
}

PT_INLINE int pt_grid_stage(pt_grid grid, int rank) {
    return (grid.seats ? grid.seats[rank] : rank) / grid.replicas;
}

PT_INLINE int pt_grid_replica(pt_grid grid, int rank) {
    return (grid.seats ? grid.seats[rank] : rank) % grid.replicas;
}

PT_INLINE int pt_grid_rank(pt_grid grid, int stage, int replica) {
    int seat = stage * grid.replicas + replica;
    return grid.ranks ? grid.ranks[seat] : seat;
}

PT_INLINE pt_team pt_grid_team(pt_grid grid, int rank, pt_team_kind kind) {
    int stage = pt_grid_stage(grid, rank), replica = pt_grid_replica(grid, rank);
    if (kind == PT_TEAM_REPLICAS)
        return (pt_team){stage * grid.replicas, 1, grid.replicas, replica, grid.ranks};
    return (pt_team){replica, grid.replicas, grid.stages, stage, grid.ranks};
}

PT_INLINE int pt_team_rank(pt_team team, int member) {
    int seat = team.first_seat + member * team.stride;
    return team.ranks ? team.ranks[seat] : seat;
}
