/* A pass over a finished program, for weights that are sharded or quantised: it gathers each such bucket
 * while the one before is in use, dequantises it, and frees it after its last use in a row. */
#pragma once

#include "parallel/program/program.h"

pt_status pt_program_add_unpacking(pt_program *program, const pt_graph *graph);
