/* Loads a heavy or optional library only when needed, so that a run without it starts fast and small. */
#pragma once

#include "runtime/base/status.h"

typedef struct {
    const char *name;
    void *slot; /* of a function pointer */
} pt_symbol;

/* For each name of a list: the member of a table of functions, and the entry that fills it in `api`. */
#define PT_FUNCTION(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses): a declaration */
#define PT_SYMBOL(name) {#name, &api->name},

/* The library stays loaded: NVIDIA's keep threads and exit handlers. */
pt_status pt_shared_library_load(const char *soname, const pt_symbol *symbols, int count);
