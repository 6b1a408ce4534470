/* What a model's work costs on some workers: measured, or worked out from their devices' speeds. */
#pragma once

#include "models/graph.h"

typedef struct {
    double flops;          /* a second, of a large matrix product */
    double bandwidth;      /* bytes a second that a kernel reads and writes */
    double launch_seconds; /* of a kernel with nothing to do */
} pt_speeds;

/* A sum over n workers is taken to move 2 (n - 1) / n of its bytes, as a ring does. */
typedef struct {
    double latency, bandwidth, sum_bandwidth; /* seconds; bytes a second. All 0 if unknown */
} pt_link;

typedef enum { PT_WORK_FORWARD, PT_WORK_BACKWARD_INPUT, PT_WORK_BACKWARD_WEIGHT, PT_WORK_KINDS } pt_work;

#define PT_ATTENTION_RATE 0.371 /* that fused attention is taken to reach, of a large product's */
#define PT_CPU_ATTENTION_RATE 0.7
#define PT_EQUAL_SPEEDS 1.1 /* closer ones may differ by noise alone */

enum { PT_MAX_POINTS = 14 };

typedef struct {
    uint64_t host; /* equal for those on one */
    pt_speeds speeds;
    double slowness; /* its time for this model's work, over the table's */
} pt_worker_speed;

/* Times are listed for a ladder of row counts, from the batch's down by halves. */
typedef struct {
    const pt_graph *graph;
    pt_worker_speed *workers;
    int worker_count;
    bool is_cpu;        /* so transfers and loading take a worker's own time */
    double concurrency; /* how many workers can run at once */
    pt_link within_host, between_hosts;
    pt_speeds speeds;                   /* of the table's device */
    int64_t batch_sizes[PT_MAX_POINTS]; /* rising */
    int point_count;
    double (*seconds)[PT_WORK_KINDS]
                     [PT_MAX_POINTS];    /* by node; the one after the last is the loss, as forward work */
    double update_seconds, norm_seconds; /* for each element */
} pt_cost_model;

/* The caller then describes the workers and links. */
pt_status pt_cost_model_open(pt_cost_model *costs, const pt_graph *graph, int workers, int64_t batch_size);
void pt_cost_model_close(pt_cost_model *costs);

/* Fills in all times and each worker's slowness from the workers' speeds alone. */
void pt_cost_model_estimate(pt_cost_model *costs, int moments);
double pt_work_estimate(const pt_graph *graph, bool is_cpu, pt_speeds speeds, int index, pt_work work,
                        double rows);
bool pt_work_is_needed(const pt_graph *graph, int node, pt_work work);

/* On the table's device, of a node of its graph or of a slice of that. `rows` may be a mean, and so a
 * fraction. */
double pt_cost_model_seconds(const pt_cost_model *costs, const pt_graph *graph, int node, pt_work work,
                             double rows);
double pt_cost_model_node_seconds(const pt_cost_model *costs, const pt_graph *graph, int node,
                                  double rows); /* of all its work */
