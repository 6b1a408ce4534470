/* The first error of work that must go on regardless. Other workers wait for this one's part of a step, so
 * where a program's own code fails, the step runs to its end, and all of them learn of the fault there. */
#pragma once

#include "runtime/base/status.h"

#include <stdatomic.h>

/* Zero it. */
typedef struct {
    atomic_int claims;
    _Atomic pt_status status;
    char message[PT_MESSAGE_SIZE];
} pt_fault;

/* Keeps a status and this thread's message, if they are of the first error. Any thread may call it. */
void pt_fault_note(pt_fault *fault, pt_status status);
/* Fails as that error did, if there was one. `fault` may be NULL. */
pt_status pt_fault_raise(const pt_fault *fault);
