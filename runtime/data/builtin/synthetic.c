#include "runtime/data/builtin/synthetic.h"

#include "runtime/base/vectorised.h"

/* Adds noise from -scale to scale, from the sequence that `random` names. */
PT_VECTORISED static void add_noise(pt_random random, float scale, int64_t count, float *values) {
    int64_t blocks = count / 4;
    for (int64_t index = 0; index < blocks; index++) {
        pt_random_block block = pt_philox(random, (uint64_t)index);
        PT_UNROLL
        for (int i = 0; i < 4; i++)
            values[4 * index + i] += scale * pt_random_signed(block.word[i]);
    }
    pt_random_block last = pt_philox(random, (uint64_t)blocks);
    for (int i = 0; i < count % 4; i++)
        values[4 * blocks + i] += scale * pt_random_signed(last.word[i]);
}

/* Each label follows from the token in its place. */
static pt_status generate_tokens(pt_dataset *dataset, int64_t rows, int64_t classes) {
    int64_t width = pt_shape_count(dataset->shape), labels_each = pt_label_form_count(&dataset->form);
    void *inputs, *labels;
    PT_TRY(pt_array_create(PT_I32, PT_SHAPE(rows, width), &dataset->train_set.inputs, &inputs));
    PT_TRY(pt_array_create(PT_I32, PT_SHAPE(rows, labels_each), &dataset->train_set.labels, &labels));
    pt_random choice = pt_random_for(dataset->seed, "synthetic", "token", 0);
    int32_t *tokens = inputs;
    for (int64_t i = 0; i < rows * width; i++)
        tokens[i] = (int32_t)(pt_philox(choice, (uint64_t)i).word[0] % classes);
    int64_t label_count = dataset->form.kind == PT_CLASS_LABELS ? classes : 2;
    for (int64_t i = 0; i < rows * labels_each; i++)
        ((int32_t *)labels)[i] =
            (int32_t)((tokens[i / labels_each * width + i % labels_each % width] + 1) % label_count);
    return PT_OK;
}

pt_status pt_synthetic_generate(pt_dataset *dataset, int64_t rows, int64_t classes) {
    if (dataset->has_tokens)
        return generate_tokens(dataset, rows, classes);
    pt_label_kind kind = dataset->form.kind;
    int64_t width = pt_shape_count(dataset->shape), labels_each = pt_label_form_count(&dataset->form);
    void *inputs, *labels;
    PT_TRY(pt_array_create(PT_F32, PT_SHAPE(rows, width), &dataset->train_set.inputs, &inputs));
    PT_TRY(pt_array_create(kind == PT_CLASS_LABELS ? PT_I64 : PT_F32, PT_SHAPE(rows, labels_each),
                           &dataset->train_set.labels, &labels));
    pt_random noise = pt_random_for(dataset->seed, "synthetic", "noise", 0);
    pt_random pattern = pt_random_for(dataset->seed, "synthetic", "pattern", 0);
    pt_random choice = pt_random_for(dataset->seed, "synthetic", "class", 0);

    for (int64_t row = 0; row < rows; row++) {
        float *input = (float *)inputs + row * width;
        for (int64_t i = 0; i < width; i++)
            input[i] = 0.0F;
        noise.step = (uint64_t)row;
        add_noise(noise, 1.0F, width, input);
        if (kind == PT_CLASS_LABELS) { /* each class shifts its samples by a pattern of its own */
            int64_t label = pt_philox(choice, (uint64_t)row).word[0] % classes;
            pattern.step = (uint64_t)label;
            add_noise(pattern, 0.5F, width, input);
            for (int64_t i = 0; i < labels_each; i++)
                ((int64_t *)labels)[row * labels_each + i] = label;
            continue;
        }
        for (int64_t i = 0; i < labels_each; i++) {
            float mixture = input[i % width] - 0.5F * input[(i + 1) % width];
            ((float *)labels)[row * labels_each + i] =
                kind == PT_REAL_LABELS ? mixture : (float)(mixture > 0.0F);
        }
    }
    return PT_OK;
}
