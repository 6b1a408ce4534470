/* Runs one config under several layouts, warmed up and in turns, and judges them. */
#pragma once

#include "launch/bench/variants.h"

typedef struct {
    pt_session session;
    pt_variants variants;
    int rounds;
    pt_phrase sharing;         /* how workers share cores or GPUs, or nothing */
    pt_worker_report *workers; /* as they met, before any layout */
    double cpu_flops;          /* of the cores that worker 0 may use, where the workers are GPUs */
    int cpu_threads;
    char *folder; /* once it is saved */
} pt_bench;

/* Every worker calls it; worker 0 gets the figures, and its listener the progress. A layout that can't start,
 * as for want of memory, is skipped. Only one is in memory at a time. */
pt_status pt_bench_run(pt_bench *bench, pt_world *world, const pt_config *config,
                       const pt_listener *listener);
void pt_bench_close(pt_bench *bench);

/* Trains on whole batches, at most 2,000 of them, and finds their median time. It changes no weight. */
pt_status pt_bench_time_steps(pt_session *session, int64_t count, pt_outcome *outcome);

/* The fastest, but never the primary's loss, which is there for comparison. */
const pt_variant *pt_bench_winner(const pt_bench *bench);
/* Adds a sentence for each finding. */
pt_status pt_bench_judge(const pt_bench *bench, pt_words *verdict);
/* And one for each device and link. */
pt_status pt_bench_describe_machine(const pt_bench *bench, pt_words *findings);
json_t *pt_bench_document(const pt_bench *bench, const pt_words *verdict);

/* These are for worker 0. The folder is output.dir, or bench/ in it if that holds other things, or else a new
 * one once there is something to save: report.html, and the machine's profile. */
pt_status pt_bench_find_folder(pt_bench *bench);
pt_status pt_bench_save(pt_bench *bench, const pt_words *verdict, const pt_words *findings);
