/* Arrays of numbers on the host, in whatever type their file has: .npy or IDX, plain or gzipped. */
#pragma once

#include "runtime/base/shape.h"
#include "runtime/io/file.h"

/* Elements that lie together, of an array that is in several files. */
typedef struct {
    const unsigned char *data;
    pt_type type;
    int64_t end; /* counted through all runs */
} pt_array_run;

/* Row-major, in this machine's byte order, and not necessarily aligned. */
typedef struct {
    const unsigned char *data;
    pt_type type;
    pt_shape shape;
    pt_file storage;          /* empty where the array borrows its data */
    const pt_array_run *runs; /* or NULL. With them, `data` and `type` are only the first one's */
    int run_count;
    int64_t first; /* of their elements */
} pt_array;

/* These borrow its elements from `first` on: in some shape, and as many as lie together, up to `most`. */
pt_array pt_array_view(const pt_array *array, int64_t first, pt_shape shape);
pt_array pt_array_contiguous(const pt_array *array, int64_t first, int64_t most);
/* Borrows the rows of `more` after those of `joined`, which is absent or was made by this. */
pt_status pt_array_append(pt_array *joined, const pt_array *more);

/* The format is known by the file's content. */
bool pt_array_recognise(const pt_file *file);
pt_status pt_array_interpret(pt_array *array); /* the file that is in its storage */
/* Of a file that is known, and not read: "a Parquet file; save ..."; else NULL. */
const char *pt_array_foreign_kind(const pt_file *file);
pt_status pt_array_put_channels_first(pt_array *array); /* (N, H, W, C) becomes (N, C, H, W) */
/* An array on the heap, for the caller to fill through `data`. */
pt_status pt_array_create(pt_type type, pt_shape shape, pt_array *array, void **data);
void pt_array_close(pt_array *array);

/* Of its type, size and elements; of evenly spread parts of them where they exceed 256 MiB. 0 if it is
 * absent. */
uint64_t pt_array_fingerprint(const pt_array *array);

enum { PT_LARGEST_PRINTED_PART = 256 << 10 };

/* Gives the bytes at an address, or their copy in `room`, which holds a printed part. */
typedef const void *pt_byte_fetcher(const void *context, const void *address, int64_t bytes, void *room);
uint64_t pt_array_fingerprint_through(const pt_array *array, pt_byte_fetcher *fetch, const void *context,
                                      void *room);

PT_INLINE int64_t pt_array_bytes(const pt_array *array) {
    return pt_shape_count(array->shape) * pt_type_size(array->type);
}

int64_t pt_array_row_size(const pt_array *array); /* in elements */
double pt_array_at(const pt_array *array, int64_t index);
void pt_array_read(const pt_array *array, pt_range elements, float *values);

/* Rounds floats to PT_BF16 or PT_F16 where they lie, into the first half of their bytes. PT_F32 leaves them.
 */
void pt_floats_narrow(pt_type type, int64_t count, float *values);
int64_t pt_floats_find_unsound(const float *values, int64_t count); /* the first that isn't finite, or -1 */

/* What the header of an array's file says. Each format's reader fills one in. */
typedef struct {
    pt_type type;
    pt_shape shape;
    int64_t header_bytes;
    bool big_endian, column_major;
    bool is_long_double; /* of this machine's kind; `type` is then PT_F64 */
} pt_array_header;

bool pt_npy_recognise(const pt_file *file);
pt_status pt_npy_read_header(const pt_file *file, pt_array_header *header);
void pt_npy_write_header(FILE *stream, pt_type type, pt_shape shape); /* of PT_F32 or PT_I64, which follow */
bool pt_idx_recognise(const pt_file *file);
pt_status pt_idx_read_header(const pt_file *file, pt_array_header *header);
