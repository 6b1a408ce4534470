#include "launch/selftest/kernels/cases.h"

#include "launch/selftest/selftest.h"

typedef struct {
    int samples, heads, kv_heads, head_size, queries, keys;
    bool causal, is_padded, has_documents;
    float dropout;
    int window;
} form;

/* The first sample is whole, the second all padding, and the others in between. */
static pt_status take_mask(pt_trial *trial, const form *form, pt_attention_mask *mask) {
    *mask = (pt_attention_mask){form->queries,
                                form->keys,
                                form->causal,
                                form->window,
                                .dropout = form->dropout,
                                .random = {0x123456789ABCDEF, 5},
                                .first_sample = 3,
                                .first_head = 2};
    if (form->is_padded) {
        PT_TRY(pt_trial_take(trial, PT_I32, form->samples, 0, 0, &mask->key_counts));
        for (int sample = 0; sample < form->samples; sample++)
            pt_trial_set(trial, sample, sample == 1 ? 0 : form->keys - sample * 37 % form->keys);
    }
    if (!form->has_documents)
        return PT_OK;
    static const int lengths[] = {5, 1, 70, 16, 140, 33};
    PT_TRY(pt_trial_take(trial, PT_I32, (int64_t)form->samples * form->keys, 0, 0, &mask->document_starts));
    for (int sample = 0, document = 0; sample < form->samples; sample++)
        for (int key = 0, start = 0; key < form->keys; key++) {
            if (key == start + lengths[document % PT_LENGTH(lengths)])
                start = key, document++;
            pt_trial_set(trial, (int64_t)sample * form->keys + key, start);
        }
    return PT_OK;
}

static pt_phrase describe(const form *form) {
    return pt_phrase_of("%d queries and %d keys, %d heads of size %d on %d, causal %d, padded %d, documents "
                        "%d, dropout %g, window %d",
                        form->queries, form->keys, form->heads, form->head_size, form->kv_heads, form->causal,
                        form->is_padded, form->has_documents, form->dropout, form->window);
}

/* Rows have a gap, and an input's gradient is NaN until it is written. */
static pt_status take_heads(pt_trial *trial, int64_t samples, int64_t positions, int64_t width, double bound,
                            double gradient_bound, pt_heads *heads) {
    heads->strides = (pt_strides){width + PT_ROW_ALIGNMENT, positions * (width + PT_ROW_ALIGNMENT)};
    PT_TRY(pt_take_values(trial, samples * heads->strides.batch, bound, &heads->data));
    return pt_take_values(trial, samples * heads->strides.batch, gradient_bound, &heads->gradient);
}

/* Forward and then backward. The scores lie some units apart, so that no key's part is lost in an average.
 * Fused backward reads the rounded output. With `is_output_given` that is the same on both sides. */
static pt_status run_attention(pt_trial *trial, const form *form, pt_type type, bool is_fused,
                               bool is_output_given) {
    pt_attention call = {PT_PASS_FORWARD,
                         type,
                         form->samples,
                         form->heads,
                         form->head_size,
                         form->kv_heads,
                         (float)(1 / sqrt(form->head_size)),
                         .is_fused = is_fused};
    int64_t width = call.heads * call.head_size, kv_width = call.kv_heads * call.head_size;
    trial->description = describe(form);
    trial->tolerance = 2e-5;
    PT_TRY(take_mask(trial, form, &call.mask));
    PT_TRY(take_heads(trial, call.samples, form->queries, width, 2, NAN, &call.q));
    PT_TRY(take_heads(trial, call.samples, form->keys, 2 * kv_width, 2, NAN, &call.k));
    PT_TRY(take_heads(trial, call.samples, form->queries, width, NAN, 1, &call.output));
    call.v = (pt_heads){pt_element(type, call.k.data, kv_width), pt_element(type, call.k.gradient, kv_width),
                        call.k.strides};
    PT_TRY(pt_take_floats(trial, call.samples * call.heads * pt_attention_padded_queries(form->queries), NAN,
                          &call.log_sums));
    trial->buffers[trial->buffer_count - 1].is_opaque = true;
    void *output = call.output.data;
    if (is_output_given)
        PT_TRY(pt_take_values(trial, call.samples * call.output.strides.batch, 0.5, &output));
    PT_TRY(pt_trial_upload(trial));
    PT_TRY(trial->kernels->attend(trial->device, &call));
    call.output.data = output;
    call.task = PT_PASS_BACKWARD_DATA;
    return trial->kernels->attend(trial->device, &call);
}

/* The probabilities, the scores' gradient and the output are each rounded, and the worst sum counts. */
#define ROUNDINGS 6.0

/* Below, at and past a tile of each kernel, and every head size. */
static const form forms[] = {
    {0, 2, 2, 8, 3, 3, true},
    {1, 1, 1, 8, 1, 1, true},
    {3, 2, 2, 16, 17, 17, false, .dropout = 0.3F},
    {1, 2, 1, 64, 263, 263, true},
    {1, 1, 1, 128, 131, 131, true, .dropout = 0.1F},
    {1, 1, 1, 32, 128, 128, false},
    {2, 6, 2, 24, 33, 70, true, .dropout = 0.2F},
    {1, 2, 2, 72, 1, 150, true},
    {1, 2, 1, 8, 140, 45, true},
    {1, 1, 1, 40, 150, 45, false},
    {4, 1, 1, 8, 135, 135, false, .is_padded = true},
    {3, 2, 1, 8, 70, 70, true, .is_padded = true, .dropout = 0.5F},
    {2, 1, 1, 16, 281, 281, true, .has_documents = true},
    {3, 1, 1, 8, 150, 171, false, .is_padded = true, .has_documents = true, .dropout = 0.1F},
    {1, 2, 1, 8, 150, 171, true, .window = 20},
    {2, 1, 1, 8, 140, 140, true, .has_documents = true, .window = 4},
    {3, 4, 2, 8, 1, 1100, true, .is_padded = true},
    {1, 2, 1, 40, 1, 70, true, .window = 9},
};

static pt_status check_any_rows(pt_trial *trial, bool is_fused) {
    int choice = 2 * pt_trial_choose(trial, PT_LENGTH(forms) / 2) + trial->misaligned; /* each form one way */
    pt_type type = pt_trial_choose_product_type(trial);
    trial->roundings = ROUNDINGS;
    return run_attention(trial, &forms[choice], type, is_fused, false);
}

pt_status pt_check_attend(pt_trial *trial) {
    return check_any_rows(trial, false);
}

/* A GPU's takes only aligned rows, so that choice is of the type. */
pt_status pt_check_fused_attention(pt_trial *trial) {
    if (!trial->has_fused_attention)
        return PT_REFUSE("it needs a GPU of compute capability 8.0 or later, or a CPU with AVX2");
    if (trial->is_cpu)
        return check_any_rows(trial, !trial->is_reference);
    const form *form = &CHOOSE(trial, forms);
    trial->type = trial->misaligned ? PT_BF16 : PT_F16;
    trial->misaligned = false;
    trial->roundings = ROUNDINGS;
    return run_attention(trial, form, trial->is_reference ? PT_F32 : trial->type, true, true);
}

typedef struct {
    form form;
    pt_type type;
} self_check;

static pt_status run_either_path(pt_trial *trial) {
    const self_check *check = trial->context;
    trial->type = check->type;
    trial->roundings = 2 * ROUNDINGS; /* both round */
    return run_attention(trial, &check->form, check->type, pt_trial_choose(trial, 2), false);
}

pt_status pt_attention_self_check(pt_world *world, pt_device *device, pt_type type, int64_t head_size,
                                  bool causal) {
    /* Every query sees many keys. With one, its gradient is 0 but for the rounding of its output. */
    enum { QUERIES = 163, KEYS = 201 };
    self_check check = {{1, 2, 1, (int)head_size, QUERIES, KEYS, causal, .dropout = 0.1F}, type};
    return pt_trial_run_two_ways(run_either_path, &check, world, device);
}

/* A tile of the last queries, which spans the heads or the samples. */
pt_status pt_check_softmax(pt_trial *trial) {
    static const form tiles[] = {
        {0, .queries = 2, 2},
        {1, .queries = 1, 1},
        {3, .queries = 5, 5, .is_padded = true},
        {2, .queries = 7, 70, .dropout = 0.3F},
        {3, .queries = 30, 90, .is_padded = true, .has_documents = true, .dropout = 0.3F},
        {1, .queries = 9, 1030}};
    form form = CHOOSE(trial, tiles);
    form.causal = pt_trial_choose(trial, 2);
    int64_t skipped = form.queries / 3;
    pt_softmax softmax = {pt_trial_choose_type(trial),
                          form.samples,
                          form.queries - skipped,
                          form.keys,
                          form.keys + 3,
                          0.25F,
                          .head = 1,
                          .query = skipped,
                          .sample_step = form.is_padded,
                          .head_step = form.is_padded ? 0 : 2};
    bool goes_back = pt_trial_choose(trial, 2), is_in_place = trial->type == PT_F32 && trial->misaligned;
    int64_t count = softmax.batches * softmax.rows * softmax.stride;
    trial->description = describe(&form);
    PT_TRY(take_mask(trial, &form, &softmax.mask));
    PT_TRY(pt_trial_take(trial, PT_F32, count, 580, 600, &softmax.scores)); /* past expf's range */
    if (goes_back)
        PT_TRY(pt_take_floats(trial, count, 1, &softmax.probability_gradient));
    softmax.probabilities = (void *)softmax.scores;
    softmax.score_gradient = (void *)softmax.probability_gradient;
    if (!is_in_place) {
        PT_TRY(pt_take_values(trial, count, NAN, &softmax.probabilities));
        PT_TRY(pt_take_values(trial, count, NAN, &softmax.score_gradient));
    }
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->softmax(trial->device, &softmax);
}

/* 16 bits can't count to such positions, so angles that were rounded to the type would show. */
pt_status pt_check_rotate(pt_trial *trial) {
    static const pt_rotation rotations[] = {
        {.rows = 0, .head_size = 2, .heads = 1, .all_heads = 1, .length = 1},
        {.rows = 10, .head_size = 6, .heads = 3, .all_heads = 4, .length = 5},
        {.rows = 2, .head_size = 64, .heads = 9, .all_heads = 9, .length = 2, .first_position = 4094},
        {.rows = 3, .head_size = 256, .heads = 1, .all_heads = 2, .length = 3, .first_position = 1000000},
        {.rows = 162, .head_size = 16, .heads = 5, .all_heads = 7, .length = 81}};
    pt_rotation rotation = CHOOSE(trial, rotations);
    rotation.type = pt_trial_choose_type(trial);
    rotation.turns_back = pt_trial_choose(trial, 2);
    trial->description = pt_phrase_of("%d rows of %d heads of size %d", (int)rotation.rows,
                                      (int)rotation.heads, (int)rotation.head_size);
    for (int i = 0; i < rotation.head_size / 2; i++)
        rotation.frequencies[i] = (float)pow(10000, -2.0 * i / (double)rotation.head_size);
    pt_attention_mask mask = {0};
    if (rotation.length > 5)
        PT_TRY(take_mask(trial, &(form){2, .keys = (int)rotation.length, .has_documents = true}, &mask));
    rotation.document_starts = mask.document_starts;
    int64_t count = rotation.rows * rotation.all_heads * rotation.head_size;
    PT_TRY(pt_take_values(trial, count, 1, &rotation.input));
    PT_TRY(pt_take_result(trial, count, rotation.input, &rotation.output));
    PT_TRY(pt_trial_upload(trial));
    return trial->kernels->rotate(trial->device, &rotation);
}
