#include "models/optim/offload.h"

enum { LARGEST_PIECE = 2 << 20 };

/* The pinned memory has the update's state, and then each slot's gradients and new weights. */
_Static_assert(sizeof(pt_update_state) <= PT_ALIGNMENT, "the state fits before the slots");

static float *buffer_of(const pt_offload *offload, int slot, bool is_for_weights) {
    return (float *)((char *)offload->pinned + PT_ALIGNMENT) +
           (2 * slot + is_for_weights) * offload->piece_count;
}

pt_status pt_offload_open(pt_offload *offload, pt_device *device, const pt_backend *host, int threads) {
    *offload = (pt_offload){device, device->backend->is_meta ? &offload->meta.device : &offload->cpu};
    return device->backend->is_meta
               ? pt_meta_device_open(&offload->meta, (pt_meta_target){0})
               : pt_device_open(&offload->cpu, host, (pt_device_request){.threads = threads});
}

pt_status pt_offload_prepare(pt_offload *offload, const pt_stage *stage) {
    pt_device *device = offload->device;
    for (int bucket = 0; bucket < stage->flat.trained_count; bucket++)
        offload->piece_count = pt_min(
            pt_max(offload->piece_count, pt_flat_params_shard(&stage->flat, bucket).count), LARGEST_PIECE);
    int64_t bytes = PT_ALIGNMENT + offload->piece_count * 2 * PT_OFFLOAD_SLOTS * (int64_t)sizeof(float);
    device->allocator.counters.offloaded = offload->host->allocator.counters.reserved + bytes;
    PT_TRY(device->backend->pin(device, bytes, &offload->pinned));
    for (int slot = 0; slot < PT_OFFLOAD_SLOTS; slot++)
        PT_TRY(device->backend->create_event(device, false, &offload->arrived[slot]));
    return device->backend->create_event(device, false, &offload->handed_over);
}

void pt_offload_close(pt_offload *offload) {
    if (!offload->device)
        return;
    for (int slot = 0; slot < PT_OFFLOAD_SLOTS; slot++)
        pt_device_destroy_event(offload->device, &offload->arrived[slot]);
    pt_device_destroy_event(offload->device, &offload->handed_over);
    pt_device_unpin(offload->device, &offload->pinned);
    pt_device_close(offload->host);
    *offload = (pt_offload){0};
}

static pt_status hand_over(const pt_offload *offload, pt_stream from, pt_stream to) {
    PT_TRY(offload->device->backend->record_event(offload->device, offload->handed_over, from));
    return offload->device->backend->await_event(offload->device, offload->handed_over, to);
}

/* Of a bucket's shard. */
static pt_range piece_at(const pt_offload *offload, const pt_stage *stage, int bucket, int64_t first) {
    return (pt_range){first,
                      pt_min(offload->piece_count, pt_flat_params_shard(&stage->flat, bucket).count - first)};
}

/* Into the other slot. The stream has its last upload before this, so both of its buffers are free once this
 * has arrived. */
static pt_status download(pt_offload *offload, const pt_stage *stage, int bucket, int64_t first) {
    pt_device *device = offload->device;
    offload->slot = (offload->slot + 1) % PT_OFFLOAD_SLOTS;
    if (bucket == stage->flat.trained_count)
        return PT_OK;
    PT_TRY(device->backend->copy(device, PT_STREAM_COPY, PT_TO_HOST, buffer_of(offload, offload->slot, false),
                                 pt_stage_shard_gradients(stage, bucket) + first,
                                 piece_at(offload, stage, bucket, first).count * (int64_t)sizeof(float)));
    return device->backend->record_event(device, offload->arrived[offload->slot], PT_STREAM_COPY);
}

pt_status pt_offload_begin(pt_offload *offload, const pt_optimizer *optimizer) {
    pt_device *device = offload->device;
    PT_TRY(hand_over(offload, PT_STREAM_COMPUTE, PT_STREAM_COPY));
    PT_TRY(device->backend->copy(device, PT_STREAM_COPY, PT_TO_HOST, offload->pinned, optimizer->state.data,
                                 sizeof(pt_update_state)));
    return download(offload, optimizer->stage, 0, 0);
}

/* Those of one table's segments that lie in a piece of gradients, which starts at this index of the stage's.
 */
static pt_status update_segments(const pt_offload *offload, const pt_update_table *table, int bucket,
                                 pt_range piece, pt_update update) {
    int64_t first = table->starts[bucket];
    for (int i = table->firsts[bucket]; i < table->firsts[bucket + 1]; first = table->segments[i++].end) {
        pt_update_segment segment = table->segments[i];
        update.table = (pt_segment_table){
            pt_range_overlap((pt_range){first, segment.end - first},
                             (pt_range){piece.first - segment.gradient_shift, piece.count}),
            &segment};
        segment.gradient_shift -= piece.first;
        PT_TRY(offload->host->kernels->update(offload->host, &update));
    }
    return PT_OK;
}

/* Leaves the new weights in the slot, in the type that the device has them in. */
static pt_status update_piece(const pt_offload *offload, const pt_optimizer *optimizer, int bucket,
                              pt_range piece, int slot, pt_type type, double learning_rate) {
    const pt_stage *stage = optimizer->stage;
    pt_range tables = pt_optimizer_updated_tables(optimizer),
             gradients = {pt_stage_shard_gradients(stage, bucket) - (float *)stage->gradients.data +
                              piece.first,
                          piece.count};
    for (int table = (int)tables.first; table < tables.first + tables.count; table++) {
        pt_update update =
            pt_optimizer_describe_update(optimizer, table, (pt_range){bucket, 1}, learning_rate);
        update.gradients = buffer_of(offload, slot, false);
        update.copy = NULL;
        update.state = offload->pinned;
        PT_TRY(update_segments(offload, &optimizer->tables[table], bucket, gradients, update));
    }
    piece.first += pt_flat_params_shard(&stage->flat, bucket).first;
    return offload->host->kernels->convert(offload->host, piece.count, PT_F32,
                                           pt_stage_elements(stage, bucket, PT_HOST_FLOATS, piece).data, type,
                                           buffer_of(offload, slot, true));
}

pt_status pt_offload_update(pt_offload *offload, const pt_optimizer *optimizer, int bucket,
                            double learning_rate, pt_host_waiter waiter) {
    const pt_stage *stage = optimizer->stage;
    pt_device *device = offload->device;
    pt_range shard = pt_flat_params_shard(&stage->flat, bucket);
    for (int64_t first = 0; first < shard.count && !device->backend->is_meta; first += offload->piece_count) {
        pt_range piece = piece_at(offload, stage, bucket, first);
        pt_tensor weights = pt_stage_elements(stage, bucket, stage->flat.buckets[bucket].source,
                                              (pt_range){shard.first + first, piece.count});
        int slot = offload->slot;
        bool is_last = first + piece.count == shard.count;
        PT_TRY(download(offload, stage, bucket + is_last, is_last ? 0 : first + piece.count));
        PT_TRY(waiter.await(waiter.context, offload->arrived[slot]));
        PT_TRY(update_piece(offload, optimizer, bucket, piece, slot, weights.type, learning_rate));
        PT_TRY(device->backend->copy(device, PT_STREAM_COPY, PT_TO_DEVICE, weights.data,
                                     buffer_of(offload, slot, true), pt_tensor_bytes(&weights)));
    }
    return hand_over(offload, PT_STREAM_COPY, PT_STREAM_COMPUTE);
}
