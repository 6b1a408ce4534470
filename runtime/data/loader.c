#include "runtime/data/loader.h"

#include "runtime/base/thread.h"

#include <string.h>

enum { ELEMENTS_A_TURN = 32 << 10 };

static bool has_rows_left(pt_loader *loader) {
    for (; loader->part < loader->part_count && loader->taken == loader->parts[loader->part].count;
         loader->part++)
        loader->taken = 0;
    return loader->batch.sampler && loader->part < loader->part_count && loader->status == PT_OK;
}

/* Lets go of the lock while it reads. */
static void take_a_turn(pt_loader *loader) {
    const pt_dataset *dataset = loader->batch.sampler->dataset;
    int64_t size = pt_shape_count(dataset->shape);
    int64_t most =
        loader->batch.sampler->samples->set->kind == PT_PHOTO_ROWS ? 1 : pt_divide_up(ELEMENTS_A_TURN, size);
    pt_range part = loader->parts[loader->part],
             rows = {part.first + loader->taken, pt_min(most, part.count - loader->taken)};
    void *inputs = pt_element(dataset->has_tokens ? PT_I64 : PT_F32, loader->inputs, loader->row * size);
    loader->taken += rows.count;
    loader->row += rows.count;
    loader->busy_threads++;
    pthread_mutex_unlock(&loader->lock);
    pt_status status = pt_batch_read_inputs(&loader->batch, rows, inputs);
    pthread_mutex_lock(&loader->lock);
    if (status != PT_OK && loader->status == PT_OK) {
        loader->status = status;
        snprintf(loader->message, sizeof loader->message, "%s", pt_error_message());
    }
    if (--loader->busy_threads == 0)
        pthread_cond_signal(&loader->is_idle);
}

static void *serve(void *context) {
    pt_loader *loader = context;
    pthread_mutex_lock(&loader->lock);
    while (!loader->is_closing)
        if (has_rows_left(loader))
            take_a_turn(loader);
        else
            pthread_cond_wait(&loader->has_work, &loader->lock);
    pthread_mutex_unlock(&loader->lock);
    return NULL;
}

pt_status pt_loader_open(pt_loader *loader, int threads, int part_count) {
    *loader = (pt_loader){.lock = PTHREAD_MUTEX_INITIALIZER,
                          .has_work = PTHREAD_COND_INITIALIZER,
                          .is_idle = PTHREAD_COND_INITIALIZER,
                          .part_count = part_count};
    PT_NEW(loader->parts, part_count);
    PT_NEW(loader->threads, threads);
    while (loader->thread_count < threads &&
           pt_thread_start(&loader->threads[loader->thread_count], serve, loader) == 0)
        pthread_setname_np(loader->threads[loader->thread_count++], "ptrain loader");
    return PT_OK;
}

void pt_loader_close(pt_loader *loader) {
    if (loader->thread_count > 0) {
        pthread_mutex_lock(&loader->lock);
        loader->is_closing = true;
        pthread_cond_broadcast(&loader->has_work);
        pthread_mutex_unlock(&loader->lock);
    }
    for (int i = 0; i < loader->thread_count; i++)
        pthread_join(loader->threads[i], NULL);
    free(loader->threads);
    free(loader->parts);
    *loader = (pt_loader){0};
}

static void come_to_rest(pt_loader *loader) {
    loader->part = loader->part_count;
    while (loader->busy_threads > 0)
        pthread_cond_wait(&loader->is_idle, &loader->lock);
    loader->batch.sampler = NULL;
}

void pt_loader_begin(pt_loader *loader, const pt_batch *batch, const pt_range *parts, void *inputs) {
    pthread_mutex_lock(&loader->lock);
    come_to_rest(loader);
    loader->batch = *batch;
    memcpy(loader->parts, parts, (size_t)loader->part_count * sizeof *parts);
    loader->inputs = inputs;
    loader->part = 0;
    loader->taken = loader->row = 0;
    loader->status = PT_OK;
    pthread_mutex_unlock(&loader->lock);
    pthread_cond_broadcast(&loader->has_work);
}

bool pt_loader_has_begun(const pt_loader *loader, const pt_batch *batch, const pt_range *parts) {
    return loader->batch.sampler == batch->sampler && loader->batch.step == batch->step &&
           loader->batch.places.first == batch->places.first &&
           memcmp(loader->parts, parts, (size_t)loader->part_count * sizeof *parts) == 0;
}

void pt_loader_help(void *context) {
    pt_loader *loader = context;
    pthread_mutex_lock(&loader->lock);
    while (has_rows_left(loader))
        take_a_turn(loader);
    pthread_mutex_unlock(&loader->lock);
}

pt_status pt_loader_finish(pt_loader *loader) {
    pt_loader_help(loader);
    pthread_mutex_lock(&loader->lock);
    come_to_rest(loader);
    pthread_mutex_unlock(&loader->lock);
    if (loader->status != PT_OK)
        pt_error_set("%s", loader->message);
    return loader->status;
}
