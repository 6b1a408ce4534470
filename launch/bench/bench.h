/* Runs one config under several layouts, warmed up and in turns. */
#pragma once

#include "launch/bench/network.h"
#include "launch/bench/variants.h"

typedef struct {
    pt_session session;
    pt_bench_options options;
    pt_variants variants;
    pt_variants main;   /* the first of those: `single`, and the ones of all workers at the config's batch */
    pt_network network; /* if it scales */
    int rounds;
    pt_phrase sharing;         /* how workers share cores or GPUs, or nothing */
    pt_phrase busy;            /* that the machine was, or nothing */
    pt_worker_report *workers; /* as they met, before any layout */
    double cpu_flops;          /* of the cores that worker 0 may use, where the workers are GPUs */
    int cpu_threads;
    char *folder; /* on worker 0: as output.dir says, or NULL */
} pt_bench;

/* Every worker calls it; worker 0 gets the figures, and its listener the progress. A layout that can't start
 * is skipped. Only one is in memory at a time. */
pt_status pt_bench_run(pt_bench *bench, pt_world *world, const pt_config *config, pt_bench_options options,
                       const pt_listener *listener);
void pt_bench_close(pt_bench *bench);
