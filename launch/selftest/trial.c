#include "launch/selftest/trial.h"

#include "launch/selftest/selftest.h"
#include "runtime/base/math/half_floats.h"
#include "runtime/cpu/cpu.h"

#include <math.h>
#include <string.h>

enum {
    GUARD = PT_ALIGNMENT / sizeof(uint16_t),
    GUARD_BYTE = 0x4B
}; /* as a float, 1.3e7: it shows in any sum */

int pt_trial_choose(pt_trial *trial, int count) {
    int choice = trial->choices % count;
    trial->choices /= count;
    return choice;
}

static pt_type choose_among(pt_trial *trial, int count) {
    static const pt_type types[] = {PT_F32, PT_F16, PT_BF16};
    trial->type = types[pt_trial_choose(trial, count)];
    return trial->is_reference ? PT_F32 : trial->type;
}

pt_type pt_trial_choose_type(pt_trial *trial) {
    return choose_among(trial, 3);
}

pt_type pt_trial_choose_product_type(pt_trial *trial) {
    return choose_among(trial, trial->has_bf16_products ? 3 : 2);
}

/* The most that storing a value changes it, over its size. */
static double rounding_of(pt_type type) {
    return type == PT_BF16 ? 0x1p-8 : type == PT_F16 ? 0x1p-11 : 0;
}

void pt_trial_set(const pt_trial *trial, int64_t index, double value) {
    pt_type type = trial->buffers[trial->buffer_count - 1].type;
    void *elements = pt_trial_host(trial);
    uint16_t bits = type == PT_BF16 ? pt_to_bf16((float)value) : type == PT_F16 ? pt_to_f16((float)value) : 0;
    if (type == PT_I64)
        ((int64_t *)elements)[index] = (int64_t)value;
    else if (type == PT_I32)
        ((int32_t *)elements)[index] = (int32_t)value;
    else if (type == PT_U16)
        ((uint16_t *)elements)[index] = (uint16_t)value;
    else if (type == PT_F64)
        ((double *)elements)[index] = value;
    else if (type == PT_F32)
        ((float *)elements)[index] = (float)value;
    else if (trial->is_reference)
        ((float *)elements)[index] = type == PT_BF16 ? pt_from_bf16(bits) : pt_from_f16(bits);
    else
        ((uint16_t *)elements)[index] = bits;
}

void *pt_trial_host(const pt_trial *trial) {
    return trial->buffers[trial->buffer_count - 1].elements;
}

pt_status pt_trial_take(pt_trial *trial, pt_type type, int64_t count, double low, double high,
                        void *device_pointer) {
    pt_trial_buffer *buffer = &trial->buffers[trial->buffer_count++];
    *buffer = (pt_trial_buffer){.type = type, .first = GUARD + trial->misaligned, .count = count};
    PT_TRY(pt_mirror_open(&buffer->mirror, trial->device,
                          trial->is_reference && rounding_of(type) > 0 ? PT_F32 : type,
                          PT_SHAPE(buffer->first + count + GUARD), (pt_label){PT_FOR_WORKSPACE, "trial"}));
    memset(buffer->mirror.host, GUARD_BYTE, (size_t)pt_tensor_bytes(&buffer->mirror.tensor));
    buffer->elements = pt_mirror_host_row(&buffer->mirror, buffer->first);
    pt_random random = {.key = (uint64_t)trial->buffer_count, .step = (uint64_t)count};
    pt_random_block block = {{0}};
    for (int64_t i = 0; i < count; i++) {
        block = i % 4 == 0 ? pt_philox(random, (uint64_t)i) : block;
        double unit = pt_random_unit(block.word[i % 4]);
        pt_trial_set(trial, i,
                     low + (pt_type_is_real(type) ? unit * (high - low) : floor(unit * (high - low + 1))));
    }
    void *on_device = pt_tensor_rows(&buffer->mirror.tensor, (pt_range){buffer->first, count}).data;
    memcpy(device_pointer, &on_device, sizeof on_device);
    return PT_OK;
}

static pt_status copy_all(const pt_trial *trial, pt_direction direction) {
    for (int i = 0; i < trial->buffer_count; i++) {
        const pt_mirror *mirror = &trial->buffers[i].mirror;
        PT_TRY(pt_mirror_copy(mirror, trial->device, PT_STREAM_COMPUTE, direction,
                              (pt_range){0, mirror->tensor.shape.size[0]}));
    }
    return PT_OK;
}

pt_status pt_trial_upload(pt_trial *trial) {
    return copy_all(trial, PT_TO_DEVICE);
}

/* Of the elements that are written, and not masked. */
static double root_mean_square(const pt_array *array, pt_range elements) {
    double sum = 0, count = 0;
    for (int64_t i = elements.first; i < elements.first + elements.count; i++) {
        double value = pt_array_at(array, i);
        sum += isfinite(value) ? value * value : 0;
        count += isfinite(value) && value != 0;
    }
    return sqrt(sum / fmax(count, 1));
}

static pt_status compare_buffer(const pt_trial *trial, const pt_trial_buffer *found,
                                const pt_trial_buffer *expected) {
    pt_array got = {.data = found->mirror.host, .type = found->type},
             wanted = {.data = expected->mirror.host, .type = expected->mirror.tensor.type};
    int64_t size = pt_type_size(found->type);
    for (int64_t byte = 0, end = pt_tensor_bytes(&found->mirror.tensor); byte < end; byte++) {
        byte += byte == found->first * size ? found->count * size : 0;
        if (got.data[byte] != GUARD_BYTE)
            return PT_FAIL("the guard at %s is overwritten", pt_text_number(byte / size - found->first).text);
    }
    double on_the_way = trial->roundings * rounding_of(trial->type);
    double relative = trial->tolerance + rounding_of(found->type) + on_the_way, absolute = trial->tolerance;
    if (found->type == PT_F16) /* half of its smallest step */
        absolute += 0x1p-25;
    if (on_the_way > 0)
        absolute += on_the_way * root_mean_square(&wanted, (pt_range){found->first, found->count});
    for (int64_t i = found->first; i < found->first + found->count && !found->is_opaque; i++) {
        double a = pt_array_at(&got, i), b = pt_array_at(&wanted, i);
        if (a != b && !(isnan(a) && isnan(b)) && !(fabs(a - b) <= absolute + relative * fabs(b)))
            return PT_FAIL("element %s is %.9g, not %.9g", pt_text_number(i - found->first).text, a, b);
    }
    return PT_OK;
}

static pt_status run_pair(pt_trial_function *function, pt_world *world, pt_trial *trial,
                          pt_trial *reference) {
    PT_TRY(function(reference));
    if (reference->choices > 0) /* the number is past the last combination */
        return PT_OK;
    PT_TRY(function(trial));
    PT_TRY(copy_all(reference, PT_TO_HOST));
    PT_TRY(copy_all(trial, PT_TO_HOST));
    PT_TRY(pt_host_await_compute(world, trial->device, "a kernel"));
    for (int i = 0; i < trial->buffer_count; i++)
        PT_TRY_AT(compare_buffer(trial, &trial->buffers[i], &reference->buffers[i]), "buffer %d", i);
    return PT_OK;
}

static void close_trial(pt_trial *trial) {
    for (int i = 0; i < trial->buffer_count; i++)
        pt_mirror_close(&trial->buffers[i].mirror, trial->device);
}

pt_status pt_trial_run_all(pt_trial_function *function, pt_world *world, pt_device *device) {
    pt_device host = {0};
    pt_status status = pt_device_open(&host, &pt_cpu_backend, (pt_device_request){.threads = 1});
    for (int number = 0, left_over = 0; status == PT_OK && left_over == 0; number++) {
        pt_trial trial = {.device = device, .kernels = device->kernels, .choices = number, .tolerance = 2e-6};
        trial.misaligned = pt_trial_choose(&trial, 2);
        trial.has_bf16_products = device->backend->is_cpu || device->multiplies_natively[PT_PRECISION_BF16];
        trial.has_fused_attention = device->can_fuse_attention;
        trial.is_cpu = device->backend->is_cpu;
        pt_trial reference = trial;
        reference.is_reference = true;
        reference.device = &host;
        reference.kernels = &pt_reference_kernels;
        status = run_pair(function, world, &trial, &reference);
        if (status != PT_OK && reference.description.text[0])
            pt_error_prefix("%s, %s%s", reference.description.text, pt_type_name(reference.type),
                            trial.misaligned ? ", misaligned" : "");
        left_over = reference.choices;
        close_trial(&trial);
        close_trial(&reference);
    }
    pt_device_close(&host);
    return status;
}

pt_status pt_trial_run_two_ways(pt_trial_function *function, const void *context, pt_world *world,
                                pt_device *device) {
    pt_trial first = {.device = device, .kernels = device->kernels, .context = context}, second = first;
    second.choices = 1;
    pt_status status = run_pair(function, world, &second, &first);
    close_trial(&first);
    close_trial(&second);
    return status;
}
