/* Under Muon each matrix has one owner among its stage's workers, which gathers it whole, orthogonalises it
 * and scatters it back. They go in rounds, so that an owner holds only a few at a time. */
#pragma once

#include "parallel/layout/layout.h"

typedef struct {
    int node;
    int owner; /* a member of the stage */
    int round;
    double flops;
} pt_owned_matrix;

typedef struct {
    pt_owned_matrix *items; /* round by round */
    int count, rounds;
} pt_matrix_owners;

pt_status pt_matrix_owners_choose(pt_matrix_owners *owners, const pt_layout *layout,
                                  const pt_flat_params *flat);
double pt_matrix_owners_most_flops(const pt_matrix_owners *owners, int round); /* of any one in it */

/* What one replica has of one slice of a matrix: elements of that slice. */
pt_range pt_matrix_piece(const pt_layout *layout, const pt_flat_params *flat, int node, int slice,
                         int replica);

/* Marks, by rank, those that a worker exchanges any piece with. */
void pt_matrix_owners_mark_peers(const pt_matrix_owners *owners, const pt_layout *layout,
                                 const pt_flat_params *flat, int rank, bool *peers);
