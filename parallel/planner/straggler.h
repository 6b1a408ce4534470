/* Finds the worker that the others wait for, and why. Every worker's time is set against the median worker's,
 * and against the work that the layout gives it. It reads no clock, so the same records give the same
 * finding. */
#pragma once

#include "parallel/executor/step_record.h"
#include "parallel/layout/layout.h"
#include "parallel/planner/cost_model.h"

typedef enum {
    PT_NO_STRAGGLER,
    PT_SLOW_DEVICE,
    PT_LARGER_SHARE,
    PT_PAUSES,
    PT_SLOW_DATA,
    PT_THROTTLED,
    PT_CAUSES
} pt_straggler_cause;

extern const char *const pt_straggler_cause_names[PT_CAUSES];

typedef struct {
    pt_straggler_cause cause;
    int rank;
    double seconds;   /* by which the run would be shorter if it were as the median worker */
    pt_phrase reason; /* the evidence, and what would help */
} pt_straggler;

typedef struct {
    int worker_count;
    bool is_cpu;
    struct pt_suspect *workers;
    double *scratch; /* a figure for each */
    int64_t steps;
    double seconds;
} pt_straggler_search;

pt_status pt_straggler_search_open(pt_straggler_search *search, const pt_layout *layout, bool is_cpu);
void pt_straggler_search_close(pt_straggler_search *search);

/* One step's records, by rank. */
void pt_straggler_search_add(pt_straggler_search *search, pt_mesh mesh, const pt_step_record *records,
                             double seconds);
/* `measured` has each worker's speed on the same layers, or is NULL. */
pt_straggler pt_straggler_find(const pt_straggler_search *search, const pt_layout *layout,
                               const pt_worker_speed *measured);
