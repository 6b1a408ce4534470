/* The parts of a step as people name them, each a run of instructions. */
#pragma once

#include "parallel/program/program.h"

typedef enum {
    PT_PHASE_NONE,
    PT_PHASE_FORWARD,
    PT_PHASE_LOSS,
    PT_PHASE_BACKWARD,
    PT_PHASE_UPDATE,
    PT_PHASE_KINDS
} pt_phase_kind;

typedef struct {
    pt_phase_kind kind;
    int micro_batch;
} pt_phase;

extern const char *const pt_phase_names[PT_PHASE_KINDS];

/* The phase once this instruction has begun. Transfers and waits continue the one before. */
pt_phase pt_phase_after(pt_phase before, const pt_instruction *instruction);
bool pt_phase_equal(pt_phase a, pt_phase b);
