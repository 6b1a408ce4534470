/* Element types and shapes. Elements lie in row-major order, without gaps. */
#pragma once

#include "runtime/base/text.h"

/* Files may hold any of these; devices compute on PT_F32, PT_BF16 and PT_F16, with PT_I64 labels and tokens
 * and PT_F64 totals. */
typedef enum {
    PT_F32,
    PT_F64,
    PT_F16,
    PT_BF16,
    PT_I8,
    PT_I16,
    PT_I32,
    PT_I64,
    PT_U8,
    PT_U16,
    PT_U32,
    PT_U64,
    PT_BOOL,
    PT_F8_E4M3,
    PT_F8_E5M2,
    PT_F8_E4M3_FNUZ,
    PT_F8_E5M2_FNUZ,
    PT_TYPE_COUNT
} pt_type;

enum { PT_MAX_RANK = 8 };

/* No tensor has more elements, so that a count times an element's size never overflows. */
#define PT_MAX_ELEMENTS ((int64_t)1 << 56)

typedef struct {
    int rank;
    int64_t size[PT_MAX_RANK];
} pt_shape;

#define PT_SHAPE(...) ((pt_shape){PT_LENGTH(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

int64_t pt_type_size(pt_type type);
const char *pt_type_name(pt_type type); /* as safetensors spells it */
bool pt_type_is_real(pt_type type);
/* The address of an element. Like strchr, it drops a const. */
void *pt_element(pt_type type, const void *array, int64_t index);

/* Refuses negative sizes, or a product past PT_MAX_ELEMENTS. Check a user's shape before counting it. */
pt_status pt_shape_check(pt_shape shape);
int64_t pt_shape_count(pt_shape shape);
int64_t pt_shape_last(pt_shape shape); /* 1 for a scalar */
bool pt_shape_equal(pt_shape a, pt_shape b);
pt_shape pt_shape_of_batch(int64_t rows, pt_shape sample); /* `sample` has less than PT_MAX_RANK sizes */
pt_shape pt_shape_of_sample(pt_shape batch);
pt_phrase pt_shape_text(pt_shape shape); /* "(1, 28, 28)" */
