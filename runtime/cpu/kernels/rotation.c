/* Rotary positions. A row's turns are found once, for all its heads. */
#include "runtime/cpu/tiles.h"
#include "runtime/cpu/vector_math.h"

PT_VECTORISED static void rotate_work(const void *job, pt_range rows, int part) {
    const pt_rotation *rotation = job;
    pt_type type = rotation->type;
    int64_t size = rotation->head_size, half = size / 2;
    float cosines[PT_LARGEST_ROTATED_HEAD / 2], sines[PT_LARGEST_ROTATED_HEAD / 2],
        buffer[PT_LARGEST_ROTATED_HEAD];
    float direction = rotation->turns_back ? -1.0F : 1.0F;
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        float position = pt_rotation_position(rotation, row);
        for (int64_t i = 0; i < half; i++) {
            pt_turn turn = pt_turn_of(position * rotation->frequencies[i]);
            cosines[i] = turn.cosine;
            sines[i] = direction * turn.sine;
        }
        pt_range head = {row * rotation->all_heads * size, size};
        for (int64_t index = 0; index < rotation->heads; index++, head.first += size) {
            const float *input = pt_cpu_read(type, rotation->input, head, buffer);
            float *output = pt_cpu_result_tile(type, rotation->output, head, buffer);
#pragma omp simd
            for (int64_t i = 0; i < half; i++) {
                float first = input[i], second = input[half + i];
                output[i] = first * cosines[i] - second * sines[i];
                output[half + i] = second * cosines[i] + first * sines[i];
            }
            pt_cpu_commit(type, rotation->output, head, output);
        }
        if (rotation->output != rotation->input)
            memcpy(pt_element(type, rotation->output, head.first),
                   pt_element(type, rotation->input, head.first),
                   (size_t)((rotation->all_heads - rotation->heads) * size * pt_type_size(type)));
    }
}

pt_status pt_cpu_rotate(pt_device *device, const pt_rotation *rotation) {
    pt_cpu_parallel(device, rotation->rows, pt_cpu_row_grain(rotation->all_heads * rotation->head_size),
                    rotate_work, rotation);
    return PT_OK;
}
