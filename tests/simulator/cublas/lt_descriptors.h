/* What lies inside cuBLASLt's opaque descriptors. Each member has the size documented for its attribute. */
#ifndef SIMULATED_LT_DESCRIPTORS_H
#define SIMULATED_LT_DESCRIPTORS_H

#include <cublasLt.h>
#include <stdbool.h>

enum descriptor_tag { TAG_LAYOUT = 0x4c41594f, TAG_OPERATION = 0x4f504552, TAG_PREFERENCE = 0x50524546 };

struct layout {
    uint32_t tag, type;
    int32_t order, batches;
    uint64_t rows, columns;
    int64_t leading, batch_stride;
};

struct operation {
    uint32_t tag, epilogue;
    int32_t compute, scale_type, pointer_mode, transpose_a, transpose_b, transpose_c;
    int32_t bias_type, auxiliary_type, multiprocessors;
    int8_t fast_accumulation;
    const void *bias, *auxiliary;
    int64_t bias_batch_stride, auxiliary_leading, auxiliary_batch_stride;
};

struct preference {
    uint32_t tag, search_mode, reduction_mask;
    uint32_t alignments[4]; /* of A, B, C and D */
    float waves;
    uint64_t workspace_bytes, implementation_mask;
};

static inline bool has_tag(const void *descriptor, enum descriptor_tag tag) {
    return descriptor && *(const uint32_t *)descriptor == (uint32_t)tag;
}

extern const struct preference default_preference;

#endif
