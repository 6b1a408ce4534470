/* Rotary positions. A thread finds the turns of one pack of pairs, and uses them for a few heads. */
#include "runtime/cuda/primitives/packs.cuh"

namespace {

constexpr int HEADS_OF_A_THREAD = 4;

template <typename Pack>
__global__ void HALF_OCCUPANCY(BLOCK) rotate(const __grid_constant__ pt_rotation rotation, int heads) {
    auto half = static_cast<int>(rotation.head_size / 2 / Pack::SIZE);
    auto row_threads = static_cast<int>(half * pt_divide_up(heads, HEADS_OF_A_THREAD));
    FOR_EACH_ELEMENT (job, rotation.rows * row_threads) {
        int64_t row = job / row_threads;
        auto within = static_cast<int>(job % row_threads);
        int column = within % half, first_head = within / half * HEADS_OF_A_THREAD;
        float position = pt_rotation_position(&rotation, row);
        pt_turn turns[Pack::SIZE];
#pragma unroll
        for (int i = 0; i < Pack::SIZE; i++) {
            turns[i] = pt_turn_of(position * rotation.frequencies[column * Pack::SIZE + i]);
            turns[i].sine *= rotation.turns_back ? -1.0F : 1.0F;
        }
        int64_t start = row * rotation.all_heads * 2 * half + column;
        const Pack *input = static_cast<const Pack *>(rotation.input) + start;
        Pack *output = static_cast<Pack *>(rotation.output) + start;
        for_each_loaded<1>(
            first_head, static_cast<int>(pt_min(first_head + HEADS_OF_A_THREAD, heads)), 1,
            [&](int head) {
                return two<Pack>{input[2 * head * half], input[(2 * head + 1) * half]};
            },
            [&](int head, two<Pack> loaded) {
                floats<Pack::SIZE> first = widen(loaded.first), second = widen(loaded.second);
#pragma unroll
                for (int i = 0; i < Pack::SIZE && head < rotation.heads; i++) {
                    float turned = first.at[i] * turns[i].cosine - second.at[i] * turns[i].sine;
                    second.at[i] = second.at[i] * turns[i].cosine + first.at[i] * turns[i].sine;
                    first.at[i] = turned;
                }
                output[2 * head * half] = narrow<Pack>(first);
                output[(2 * head + 1) * half] = narrow<Pack>(second);
            });
    }
}

} // namespace

pt_status pt_cuda_rotate(pt_device *device, const pt_rotation *rotation) {
    auto heads =
        static_cast<int>(rotation->output == rotation->input ? rotation->heads : rotation->all_heads);
    return with_pack(rotation->type, {rotation->head_size / 2}, {rotation->input, rotation->output},
                     [&](auto sample) {
                         using Pack = decltype(sample);
                         int64_t threads = rotation->rows * pt_divide_up(heads, HEADS_OF_A_THREAD) *
                                           (rotation->head_size / 2 / Pack::SIZE);
                         return launch<rotate<Pack>>(device, threads, *rotation, heads);
                     });
}
