#include "parallel/program/phase.h"

const char *const pt_phase_names[PT_PHASE_KINDS] = {"start", "forward", "loss", "backward", "update"};

#define PHASE(name, on, phase, ...) [PT_##name] = PT_PHASE_##phase,

pt_phase pt_phase_after(pt_phase before, const pt_instruction *instruction) {
    static const pt_phase_kind kinds[PT_OPERATIONS] = {PT_FOR_EACH_COMPUTE_INSTRUCTION(PHASE)};
    pt_phase_kind kind = kinds[instruction->operation];
    return kind == PT_PHASE_NONE ? before : (pt_phase){kind, instruction->micro_batch};
}

bool pt_phase_equal(pt_phase a, pt_phase b) {
    return a.kind == b.kind && a.micro_batch == b.micro_batch;
}
