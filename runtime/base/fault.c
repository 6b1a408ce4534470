#include "runtime/base/fault.h"

#include <stdio.h>

void pt_fault_note(pt_fault *fault, pt_status status) {
    if (status == PT_OK || atomic_exchange(&fault->claims, 1) != 0)
        return;
    snprintf(fault->message, sizeof fault->message, "%s", pt_error_message());
    fault->status = status; /* last, so that whoever sees it sees the message */
}

pt_status pt_fault_raise(const pt_fault *fault) {
    pt_status status = fault ? fault->status : PT_OK;
    if (status != PT_OK)
        pt_error_set("%s", fault->message);
    return status;
}
