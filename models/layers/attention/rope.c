/* Rotary positions for an attention layer's queries and keys. Values that lie beside them stay as they are.
 */
#include "models/layers/attention/attention.h"

#include <math.h>

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    node->shape = inputs[0];
    node->cost = PT_ELEMENT_COST * (double)pt_shape_count(node->shape);
    return PT_OK;
}

/* Llama 3 slows only the pairs that turn fewer than `high` times in its original context, and fully only
 * those that turn fewer than `low` times. */
static double slowing_of(const double *options, double frequency) {
    double factor = options[PT_ATTENTION_ROPE_FACTOR], low = options[PT_ATTENTION_ROPE_LOW],
           high = options[PT_ATTENTION_ROPE_HIGH];
    double turns = options[PT_ATTENTION_ROPE_CONTEXT] * frequency / (2 * M_PI);
    double kept = turns > 0 ? fmin(fmax((turns - low) / (high - low), 0), 1) : 0;
    return kept + (1 - kept) / factor;
}

static pt_status rotate(const pt_layer_call *call, bool turns_back, const pt_tensor *input,
                        pt_tensor *output) {
    const double *options = call->node->options;
    const int64_t *size = call->node->shape.size;
    int64_t head_size = (int64_t)options[PT_ATTENTION_HEAD_SIZE], all_heads = size[1] / head_size;
    pt_rotation rotation = {
        .type = call->type,
        .rows = call->rows.count * size[0],
        .head_size = head_size,
        .heads = all_heads - (options[PT_ATTENTION_SPLIT] != 0 ? 0 : (int64_t)options[PT_ATTENTION_KV_HEADS]),
        .all_heads = all_heads,
        .length = call->is_generating ? call->rows.count : size[0],
        .first_position = call->first_position,
        .document_starts = call->documents.starts,
        .turns_back = turns_back,
        .input = input->data,
        .output = output->data};
    for (int i = 0; i < head_size / 2;
         i++) { /* rounded where transformers rounds, since a late position magnifies that */
        float frequency = 1.0F / powf((float)options[PT_ATTENTION_ROPE], (float)(2 * i) / (float)head_size);
        rotation.frequencies[i] = (float)(frequency * slowing_of(options, frequency));
    }
    return call->device->kernels->rotate(call->device, &rotation);
}

static pt_status forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    return rotate(call, false, inputs, output);
}

static pt_status backward_input(const pt_layer_call *call, const pt_saved *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradient) {
    return rotate(call, true, output_gradient, input_gradient);
}

const pt_layer_type pt_rope_layer = {.name = "rope",
                                     .elementwise = true,
                                     .describe = describe,
                                     .forward = forward,
                                     .backward_input = backward_input};
