#include "launch/selftest/kernels/cases.h"

#include "launch/selftest/reference/reference.h"
#include "launch/selftest/selftest.h"

int64_t pt_choose_count(pt_trial *trial) {
    static const int64_t counts[] = {0, 1, 3, 32, 1027, 20011, 70008};
    int64_t count = CHOOSE(trial, counts);
    trial->description = pt_text_counted(count, "element");
    return count;
}

pt_status pt_take_floats(pt_trial *trial, int64_t count, double bound, void *pointer) {
    return pt_trial_take(trial, PT_F32, count, -bound, bound, pointer);
}

pt_status pt_take_values(pt_trial *trial, int64_t count, double bound, void *pointer) {
    return pt_trial_take(trial, trial->type, count, -bound, bound, pointer);
}

pt_status pt_take_whole_numbers(pt_trial *trial, pt_type type, int64_t count, int bound, void *pointer) {
    PT_TRY(pt_trial_take(trial, type, count, -bound - 0.49, bound + 0.49, pointer));
    pt_array values = {pt_trial_host(trial), trial->buffers[trial->buffer_count - 1].mirror.tensor.type};
    for (int64_t i = 0; i < count; i++)
        pt_trial_set(trial, i, round(pt_array_at(&values, i)));
    return PT_OK;
}

pt_status pt_take_with_extremes(pt_trial *trial, int64_t count, void *pointer) {
    static const double extremes[] = {0, 1e-20, -95, 95, -600, 600};
    PT_TRY(pt_take_values(trial, count, 6, pointer));
    for (int i = 0; i < PT_LENGTH(extremes) && i + 3 < count; i++)
        pt_trial_set(trial, i + 3, extremes[i]);
    return PT_OK;
}

pt_status pt_take_result(pt_trial *trial, int64_t count, const void *operand, void **result) {
    *result = (void *)operand;
    if (pt_trial_choose(trial, 2))
        return pt_take_values(trial, count, NAN, result);
    pt_phrase_append(&trial->description, ", in place");
    return PT_OK;
}

pt_status pt_take_gradient(pt_trial *trial, int64_t count, pt_gradient *gradient) {
    gradient->accumulate = pt_trial_choose(trial, 2);
    return pt_take_floats(trial, count, gradient->accumulate ? 1 : NAN, &gradient->data);
}

#define REFERENCE(name) .name = pt_reference_##name,
const pt_kernels pt_reference_kernels = {PT_FOR_EACH_KERNEL(REFERENCE)};

#define CHECK(name) {#name, pt_check_##name},
static const struct {
    const char *name;
    pt_trial_function *function;
} checks[] = {PT_FOR_EACH_KERNEL(CHECK) CHECK(large_matmul) CHECK(fused_attention)
                  CHECK(sliced_cross_entropy)};

int pt_kernel_check_count(void) {
    return PT_LENGTH(checks);
}

const char *pt_kernel_check_name(int index) {
    return checks[index].name;
}

pt_status pt_kernel_check_run(int index, pt_world *world, pt_device *device) {
    return PT_AT(pt_trial_run_all(checks[index].function, world, device), "the kernel %s on %s",
                 checks[index].name, device->name);
}
