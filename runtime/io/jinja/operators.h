/* Arithmetic, comparisons, joining and slicing, with Python's meanings. */
#pragma once

#include "runtime/io/jinja/values.h"

/* Any operator between two values, but `and` and `or`. */
json_t *pt_jinja_operate(pt_jinja_heap *heap, const char *operation, json_t *a, json_t *b);
json_t *pt_jinja_cut(pt_jinja_heap *heap, json_t *sequence, json_t *const bounds[3]); /* a slice */
