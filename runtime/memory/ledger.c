#include "runtime/memory/ledger.h"

#include <string.h>

const char *const pt_memory_kind_names[PT_MEMORY_KINDS] = {
    "weights", "gradients", "optimizer", "activations", "workspace", "communication", "batches"};

static void free_list(pt_holding **list) {
    while (*list) {
        pt_holding *first = *list;
        *list = first->next;
        free(first);
    }
}

void pt_ledger_set_peak(pt_ledger *ledger, pt_memory_counters *counters) {
    counters->peak_allocated = counters->allocated;
    memcpy(counters->peak_by_kind, counters->by_kind, sizeof counters->by_kind);
    ledger->peak_serial = ledger->serial;
    free_list(&ledger->gone_since_peak);
}

void pt_ledger_enter(pt_ledger *ledger, pt_memory_counters *counters, pt_holding *holding) {
    holding->serial = ++ledger->serial;
    holding->previous = NULL;
    holding->next = ledger->live;
    if (ledger->live)
        ledger->live->previous = holding;
    ledger->live = holding;
    counters->allocated += holding->bytes;
    counters->by_kind[holding->label.kind] += holding->bytes;
    if (counters->allocated > counters->peak_allocated)
        pt_ledger_set_peak(ledger, counters);
}

void pt_ledger_strike(pt_ledger *ledger, pt_memory_counters *counters, pt_holding *holding) {
    counters->allocated -= holding->bytes;
    counters->by_kind[holding->label.kind] -= holding->bytes;
    *(holding->previous ? &holding->previous->next : &ledger->live) = holding->next;
    if (holding->next)
        holding->next->previous = holding->previous;
    if (holding->serial > ledger->peak_serial) {
        free(holding);
        return;
    }
    holding->next = ledger->gone_since_peak;
    ledger->gone_since_peak = holding;
}

void pt_ledger_destroy(pt_ledger *ledger) {
    free_list(&ledger->live);
    free_list(&ledger->gone_since_peak);
}
