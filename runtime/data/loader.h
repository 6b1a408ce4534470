/* Reads a worker's rows of a batch on background threads, while the step before it runs. Whoever then needs
 * them helps with the rest, so a thread that got no core costs nothing. */
#pragma once

#include "runtime/data/sampler.h"

#include <pthread.h>

/* It must stay where it is. */
typedef struct {
    pthread_t *threads;
    int thread_count;
    pthread_mutex_t lock; /* over all that follows */
    pthread_cond_t has_work, is_idle;
    bool is_closing;

    pt_batch batch; /* without a sampler, there is none */
    pt_range *parts;
    int part_count;
    char *inputs;
    int part;      /* the next to be taken, */
    int64_t taken; /* its rows that have been, */
    int64_t row;   /* and where they go in `inputs` */
    int busy_threads;
    pt_status status;
    char message[PT_MESSAGE_SIZE];
} pt_loader;

pt_status pt_loader_open(pt_loader *loader, int threads, int part_count);
void pt_loader_close(pt_loader *loader);

/* Drops what it was doing, and begins to read these parts of the batch into `inputs`, one after another. */
void pt_loader_begin(pt_loader *loader, const pt_batch *batch, const pt_range *parts, void *inputs);
bool pt_loader_has_begun(const pt_loader *loader, const pt_batch *batch, const pt_range *parts);
void pt_loader_help(void *context);            /* the loader; on any thread, until all rows are taken */
pt_status pt_loader_finish(pt_loader *loader); /* after which it has no batch, and leaves `inputs` alone */
