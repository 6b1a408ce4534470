/* Which instruction a worker's device has come to, in words. */
#include "parallel/executor/interpreter.h"

#include <stdio.h>

static pt_stall_location describe(const pt_executor *executor, const pt_step_buffers *buffers,
                                  pt_step_place place, bool is_stuck) {
    const pt_instruction *instruction = place.instruction;
    const pt_programs *programs = executor->spec.programs;
    const pt_program *program =
        &(buffers->training ? &programs->training : &programs->inference)->stages[executor->stage_index];
    pt_phrase text = pt_phrase_of("%s %s", buffers->training ? "step" : "test batch",
                                  pt_text_number(buffers->batch.step + 1).text);
    if (!instruction) {
        text = pt_phrase_of("the end of %s", text.text);
    } else {
        text = pt_phrase_of("instruction %d of %s (%s", (int)(instruction - program->instructions), text.text,
                            pt_phase_names[place.phase.kind]);
        if (executor->spec.layout->micro_batches > 1 && place.phase.kind != PT_PHASE_UPDATE)
            pt_phrase_append(&text, " of micro-batch %d", place.phase.micro_batch + 1);
        const pt_instruction *transfer = instruction->operation == PT_WAIT
                                             ? executor->pending_ops[instruction->group].instruction
                                             : instruction;
        pt_phrase_append(&text, ")");
        if (transfer && pt_instruction_is_transfer(transfer))
            pt_phrase_append(&text, ", for %s", pt_transfer_awaited_thing(transfer));
    }
    pt_stall_location found = {.is_between_steps = !instruction, .is_stuck = is_stuck};
    snprintf(found.place, sizeof found.place, "%.255s", text.text);
    return found;
}

/* A GPU is at the last entry of a step timer that it has reached, if the host has gone on to another. */
pt_stall_location pt_executor_locate(void *context) {
    const pt_executor *executor = context;
    pt_device *device = executor->device;
    const pt_step_buffers *buffers =
        executor->queued > 0 ? &executor->steps[(executor->queued - 1) % executor->depth] : NULL;
    for (int64_t step = executor->collected; step < executor->queued; step++) {
        buffers = &executor->steps[step % executor->depth];
        const pt_step_timer_entry *entries = buffers->timer.entries;
        for (int i = 1; i < buffers->timer.count; i++) {
            bool is_reached = false;
            if (device->backend->query_event(device, entries[i].event, &is_reached) != PT_OK || !is_reached)
                return describe(executor, buffers, entries[i - 1].place,
                                entries[i - 1].activity == PT_COMPUTING);
        }
    }
    return buffers ? describe(executor, buffers, buffers->timer.place, false) : (pt_stall_location){""};
}
