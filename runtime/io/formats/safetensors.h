/* safetensors: an 8-byte length, a JSON table of tensors, then their elements. */
#pragma once

#include "runtime/io/formats/array.h"

typedef struct {
    const char *name;
    pt_array array;
} pt_named_array;

/* Names and elements are borrowed from the open file. */
typedef struct {
    pt_named_array *tensors;
    int count;
    pt_file file;
    struct json_t *table, *places; /* the latter leads from a name to its place in `tensors` */
} pt_safetensors;

#define PT_LARGEST_SAFETENSORS_HEADER 100000000 /* bytes: the format's own limit */

pt_status pt_safetensors_open(pt_safetensors *weights, const char *path);
const pt_array *pt_safetensors_find(const pt_safetensors *weights, const char *name); /* or NULL */
/* Makes pt_safetensors_find know a tensor by this name, unless it knows another so. */
pt_status pt_safetensors_index(pt_safetensors *weights, const char *name, int place);
const char *pt_safetensors_metadata(const pt_safetensors *weights); /* that ptrain wrote with them, or NULL */
void pt_safetensors_close(pt_safetensors *weights);

/* Writes all that comes before the elements, from each tensor's name, type and shape. The caller then
 * writes the elements in the same order, in pieces of any size. `metadata` may be NULL. */
pt_status pt_safetensors_write_header(FILE *stream, const pt_named_array *tensors, int count,
                                      const char *metadata);
