/* The gradients' norm and the update, over a table of segments. */
#include "runtime/cpu/lanes.h"
#include "runtime/cpu/tiles.h"
#include "runtime/cpu/vector_math.h"

#include <string.h>

/* Takes from the front of `rest` what lies in one segment. `*index` starts at 0. */
PT_INLINE pt_range take_segment(const pt_segment_table *table, pt_range *rest, int *index,
                                pt_update_segment *segment) {
    while ((*segment = pt_segment_at(table, *index)).end <= rest->first)
        ++*index;
    pt_range taken = {rest->first, pt_min(rest->count, segment->end - rest->first)};
    *rest = (pt_range){rest->first + taken.count, rest->count - taken.count};
    return taken;
}

typedef struct {
    const pt_squares *squares;
    double (*partial_sums)[PT_DIGITS];
} squares_job;

_Static_assert((int)PT_DIGITS == (int)PT_LANES, "an exact sum has a digit in each lane");

PT_INLINE void add_blocks(const float *values, int64_t count, double *restrict digits) {
    double scales[PT_DIGITS];
    for (int place = 0; place < PT_DIGITS; place++)
        scales[place] = pt_digit_scale(place);
    for (const float *block = values; block < values + count; block += PT_SQUARES_BLOCK) {
        double lanes[PT_LANES] = {0};
        PT_FOR_LANES(PT_SQUARES_BLOCK, i, lane, lanes[lane] += (double)block[i] * block[i]);
        double sum = pt_lanes_total(lanes);
#pragma omp simd
        for (int place = 0; place < PT_DIGITS; place++)
            digits[place] += pt_digit_of(sum, place, scales[place]);
    }
}

PT_VECTORISED static void squares_work(const void *job, pt_range rest, int part) {
    const pt_squares *squares = ((const squares_job *)job)->squares;
    double lanes[PT_LANES] = {0};
    pt_update_segment segment;
    rest.first += squares->table.elements.first;
    for (int index = 0; rest.count > 0;) {
        pt_range elements = take_segment(&squares->table, &rest, &index, &segment);
        const float *values = squares->gradients + (elements.first + segment.gradient_shift);
        if (segment.is_duplicate)
            continue;
        if (squares->is_exact)
            add_blocks(values, elements.count, lanes);
        else
            PT_FOR_LANES(elements.count, i, lane, lanes[lane] += (double)values[i] * values[i]);
    }
    memcpy(((const squares_job *)job)->partial_sums[part], lanes, sizeof lanes);
}

pt_status pt_cpu_sum_squares(pt_device *device, const pt_squares *squares) {
    double partial_sums[PT_CPU_MAX_THREADS][PT_LANES], *lanes = partial_sums[0];
    int parts = pt_cpu_parallel(device, squares->table.elements.count, PT_CPU_GRAIN, squares_work,
                                &(squares_job){squares, partial_sums});
    for (int part = 1; part < parts; part++)
        for (int lane = 0; lane < PT_LANES; lane++)
            lanes[lane] += partial_sums[part][lane];
    if (squares->is_exact)
        memcpy(squares->sum, lanes, sizeof partial_sums[0]);
    else
        *squares->sum = pt_lanes_total(lanes);
    return squares->start.state ? pt_cpu_begin_update(device, &squares->start) : PT_OK;
}

pt_status pt_cpu_begin_update(pt_device *device, const pt_update_start *start) {
    pt_begin_update(start);
    return PT_OK;
}

/* The arguments are copies, so that the compiler sees that no store changes them. */
PT_INLINE void update_loop(pt_update update, pt_update_state state, pt_update_segment segment,
                           pt_range elements) {
    float *restrict weights = update.weights + (elements.first + segment.weight_shift);
    float *restrict firsts = update.first_moments, *restrict seconds = update.second_moments;
    float scale = update.is_scaled ? 1 : state.gradient_scale;
    if (update.rule == PT_MUON) {
        for (int64_t i = 0; i < elements.count; i++)
            weights[i] = pt_muon_direction(&update, scale * weights[i], &firsts[elements.first + i]);
        return;
    }
    const float *restrict gradients = update.gradients + (elements.first + segment.gradient_shift);

    if (update.rule != PT_SGD) {
        for (int64_t i = 0; i < elements.count; i++)
            weights[i] = pt_adam(&update, &state, &segment, weights[i], scale * gradients[i],
                                 &firsts[elements.first + i], &seconds[elements.first + i]);
    } else if (firsts) {
        for (int64_t i = 0; i < elements.count; i++)
            weights[i] =
                pt_sgd(&update, &segment, weights[i], scale * gradients[i], &firsts[elements.first + i]);
    } else {
        for (int64_t i = 0; i < elements.count; i++)
            weights[i] = pt_sgd(&update, &segment, weights[i], scale * gradients[i], &(float){0.0F});
    }
    if (update.copy)
        pt_cpu_narrow(update.copy_type, weights, elements.count,
                      (uint16_t *)update.copy + (elements.first + segment.copy_shift));
}

/* In tiles, so that the copy finds the weights in the cache. */
PT_VECTORISED static void update_work(const void *job, pt_range rest, int part) {
    const pt_update *update = job;
    pt_update_segment segment;
    rest.first += update->table.elements.first;
    for (int index = 0; rest.count > 0;) {
        pt_range elements = take_segment(&update->table, &rest, &index, &segment);
        PT_FOR_TILES (tile, elements)
            update_loop(*update, *update->state, segment, tile);
    }
}

pt_status pt_cpu_update(pt_device *device, const pt_update *update) {
    if (!update->state->skips)
        pt_cpu_parallel(device, update->table.elements.count, PT_CPU_GRAIN, update_work, update);
    return PT_OK;
}

PT_VECTORISED static void combine_work(const void *job, pt_range range, int part) {
    pt_combination call = *(const pt_combination *)job;
    float buffer[PT_TILE], factor = pt_combination_factor(&call);
    PT_FOR_TILES (tile, range) {
        const float *a = call.a + tile.first,
                    *b = call.b ? pt_cpu_read(call.type, call.b, tile, buffer) : NULL;
        float *result = pt_cpu_result_tile(call.result_type, call.result, tile, buffer);
        if (b) {
#pragma omp simd
            for (int64_t i = 0; i < tile.count; i++)
                result[i] = factor * a[i] + call.b_factor * b[i];
        } else {
#pragma omp simd
            for (int64_t i = 0; i < tile.count; i++)
                result[i] = factor * a[i];
        }
        pt_cpu_commit(call.result_type, call.result, tile, result);
    }
}

pt_status pt_cpu_combine(pt_device *device, const pt_combination *call) {
    pt_cpu_parallel(device, call->count, PT_CPU_GRAIN, combine_work, call);
    return PT_OK;
}
