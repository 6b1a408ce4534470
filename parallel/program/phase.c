#include "parallel/program/phase.h"

const char *const pt_phase_names[PT_PHASE_KINDS] = {"start", "forward", "loss", "backward", "update"};

pt_phase pt_phase_after(pt_phase before, const pt_instruction *instruction) {
    switch (instruction->operation) {
    case PT_LOAD:
    case PT_KEEP_INPUTS:
    case PT_FORWARD:
        return (pt_phase){PT_PHASE_FORWARD, instruction->micro_batch};
    case PT_LOSS:
    case PT_LINEAR_LOSS:
    case PT_STORE:
        return (pt_phase){PT_PHASE_LOSS, instruction->micro_batch};
    case PT_RECOMPUTE:
    case PT_BACKWARD_INPUT:
    case PT_BACKWARD_WEIGHT:
        return (pt_phase){PT_PHASE_BACKWARD, instruction->micro_batch};
    case PT_MEASURE_NORM:
    case PT_BEGIN_UPDATE:
    case PT_UPDATE:
        return (pt_phase){PT_PHASE_UPDATE};
    default:
        return before;
    }
}

bool pt_phase_equal(pt_phase a, pt_phase b) {
    return a.kind == b.kind && a.micro_batch == b.micro_batch;
}
