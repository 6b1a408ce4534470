/* What each block of a device's memory is for, and which blocks there were at the peak. */
#pragma once

#include "runtime/base/shape.h"

typedef enum {
    PT_FOR_WEIGHTS,
    PT_FOR_GRADIENTS,
    PT_FOR_OPTIMIZER,
    PT_FOR_ACTIVATIONS, /* and their gradients */
    PT_FOR_WORKSPACE,
    PT_FOR_COMMUNICATION,
    PT_FOR_BATCHES,
    PT_MEMORY_KINDS
} pt_memory_kind;

extern const char *const pt_memory_kind_names[PT_MEMORY_KINDS];

typedef enum {
    PT_TRANSIENT, /* taken and released within a step; its memory is kept for the next */
    PT_LASTING,   /* has a segment to itself, which goes back to the system with it */
} pt_lifetime;

/* The named tensors within a flat buffer. */
typedef struct {
    struct pt_part {
        const char *name;
        pt_shape shape;
    } * items;
    int count;
} pt_parts;

/* All that it points to stays as it is for as long as the device's memory may be reported. */
typedef struct {
    pt_memory_kind kind;
    const char *name, *role; /* "fc1", "output"; the role may be NULL */
    pt_lifetime lifetime;
    const pt_parts *parts; /* or NULL */
} pt_label;

typedef struct pt_holding {
    pt_label label;
    pt_type type;
    pt_shape shape;
    /* The ledger fills in the rest. */
    int64_t bytes;  /* of the block */
    int64_t serial; /* counts the blocks taken */
    struct pt_holding *previous, *next;
} pt_holding;

typedef struct {
    int64_t allocated, peak_allocated; /* in live blocks */
    int64_t reserved, peak_reserved;   /* in segments */
    int64_t reservations;              /* how often the back end was asked for memory */
    int64_t offloaded;                 /* bytes that the host holds on its behalf */
    int64_t by_kind[PT_MEMORY_KINDS], peak_by_kind[PT_MEMORY_KINDS]; /* the latter at `peak_allocated` */
} pt_memory_counters;

/* The peak's blocks are the live ones up to its serial, and those of them that have gone since. */
typedef struct {
    pt_holding *live, *gone_since_peak; /* the newest first */
    int64_t serial, peak_serial;
} pt_ledger;

/* Takes over `holding`, which is on the heap. */
void pt_ledger_enter(pt_ledger *ledger, pt_memory_counters *counters, pt_holding *holding);
void pt_ledger_strike(pt_ledger *ledger, pt_memory_counters *counters, pt_holding *holding);
void pt_ledger_set_peak(pt_ledger *ledger, pt_memory_counters *counters);
void pt_ledger_destroy(pt_ledger *ledger);
