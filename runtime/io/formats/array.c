#include "runtime/io/formats/array.h"

#include "runtime/base/linux.h"
#include "runtime/base/math/half_floats.h"
#include "runtime/base/vectorised.h"
#include "runtime/io/spill.h"

#include <float.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read and written as little-endian");

typedef struct {
    const pt_array_header *header;
    const unsigned char *elements;
} arrangement;

/* The place in a column-major array of what is at `index` in a row-major one. */
static int64_t transposed(const pt_shape *shape, int64_t index) {
    int64_t place = 0;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        place = place * shape->size[axis] + index % shape->size[axis];
        index /= shape->size[axis];
    }
    return place;
}

/* Writes the elements in row-major order and this machine's byte order, and long doubles as doubles. */
static pt_status write_arranged(void *context, FILE *stream) {
    const arrangement *arrangement = context;
    const pt_array_header *header = arrangement->header;
    int64_t size = header->is_long_double ? (int64_t)sizeof(long double) : pt_type_size(header->type);
    for (int64_t index = 0, count = pt_shape_count(header->shape); index < count && !ferror_unlocked(stream);
         index++) {
        const unsigned char *from =
            arrangement->elements + size * (header->column_major ? transposed(&header->shape, index) : index);
        union {
            unsigned char bytes[sizeof(long double)];
            long double wide;
            double narrow;
        } element = {{0}};
        for (int64_t byte = 0; byte < size; byte++)
            element.bytes[byte] = from[header->big_endian ? size - 1 - byte : byte];
        if (header->is_long_double)
            element.narrow = (double)element.wide;
        fwrite_unlocked(element.bytes, (size_t)pt_type_size(header->type), 1, stream);
    }
    return PT_OK;
}

const char *pt_array_foreign_kind(const pt_file *file) {
    static const char *const kinds[][2] = {
        {"PK\3\4",
         "a zip archive (.npz, .pt or .xlsx); save each array by itself with numpy.save, and a sheet as CSV"},
        {"\xD0\xCF\x11\xE0", "an Excel workbook; save the sheet as CSV"},
        {"PAR1", "a Parquet file; save the table as CSV"},
        {"\x89HDF", "an HDF5 file; save each array with numpy.save"},
        {"\x80", "a Python pickle; save each array with numpy.save"}};
    for (size_t i = 0; i < sizeof kinds / sizeof kinds[0]; i++)
        if (file->size >= 4 && memcmp(file->bytes, kinds[i][0], strlen(kinds[i][0])) == 0)
            return kinds[i][1];
    return NULL;
}

static pt_status refuse_unknown(const pt_file *file) {
    if (pt_array_foreign_kind(file))
        return PT_REFUSE("this is %s", pt_array_foreign_kind(file));
    return PT_REFUSE("%s", file->size == 0 ? "the file is empty"
                                           : "this is neither a .npy nor an IDX file, nor a table");
}

bool pt_array_recognise(const pt_file *file) {
    return file->size > 0 && (pt_npy_recognise(file) || pt_idx_recognise(file));
}

pt_status pt_array_interpret(pt_array *array) {
    pt_file *file = &array->storage;
    if (!pt_array_recognise(file))
        return refuse_unknown(file);
    pt_array_header header = {0};
    PT_TRY(pt_npy_recognise(file) ? pt_npy_read_header(file, &header) : pt_idx_read_header(file, &header));
    PT_TRY(pt_shape_check(header.shape));
    int64_t needed = pt_shape_count(header.shape) *
                     (header.is_long_double ? (int64_t)sizeof(long double) : pt_type_size(header.type));
    int64_t present = file->size - header.header_bytes;
    if (present != needed)
        return PT_REFUSE("the file is %s: its shape %s takes %s bytes, and it has %s",
                         present < needed ? "cut off" : "longer than its header says",
                         pt_shape_text(header.shape).text, pt_text_number(needed).text,
                         pt_text_number(present).text);

    array->data = file->bytes + header.header_bytes;
    array->type = header.type;
    array->shape = header.shape;
    if (!header.column_major && !header.is_long_double &&
        (!header.big_endian || pt_type_size(header.type) == 1))
        return PT_OK;
    pt_file original = *file;
    pt_status status = pt_spill(pt_spill_key(original.stamp, "arrange", 0), write_arranged,
                                &(arrangement){&header, array->data}, file);
    pt_file_close(&original);
    array->data = file->bytes;
    return status;
}

static pt_status write_channels_first(void *context, FILE *stream) {
    const pt_array *array = context;
    int64_t size = pt_type_size(array->type), channels = array->shape.size[3],
            pixels = pt_array_row_size(array) / channels;
    unsigned char *plane;
    PT_NEW(plane, pixels * size);
    for (int64_t index = 0; index < array->shape.size[0] * channels && !ferror(stream); index++) {
        const unsigned char *from =
            array->data + (index / channels * channels * pixels + index % channels) * size;
        for (int64_t pixel = 0; pixel < pixels; pixel++)
            for (int64_t byte = 0; byte < size; byte++)
                plane[pixel * size + byte] = from[pixel * channels * size + byte];
        fwrite(plane, (size_t)size, (size_t)pixels, stream);
    }
    free(plane);
    return PT_OK;
}

pt_status pt_array_put_channels_first(pt_array *array) {
    pt_array old = *array;
    const int64_t *size = old.shape.size;
    array->shape = PT_SHAPE(size[0], size[3], size[1], size[2]);
    if (size[3] == 1)
        return PT_OK;
    pt_status status = pt_spill(pt_spill_key(old.storage.stamp, "channels first", 0), write_channels_first,
                                &old, &array->storage);
    array->data = array->storage.bytes;
    pt_array_close(&old);
    return status;
}

int64_t pt_array_row_size(const pt_array *array) {
    int64_t size = 1;
    for (int axis = 1; axis < array->shape.rank; axis++)
        size *= array->shape.size[axis];
    return size;
}

pt_status pt_array_create(pt_type type, pt_shape shape, pt_array *array, void **data) {
    PT_TRY(pt_shape_check(shape));
    int64_t bytes = pt_shape_count(shape) * pt_type_size(type);
    bool may_fit = bytes < 64 * PT_MIB || bytes <= pt_linux_memory().total_bytes; /* malloc overcommits */
    *data = may_fit ? malloc((size_t)pt_max(bytes, 1)) : NULL;
    if (!*data)
        return PT_REFUSE("out of host memory for %s of data", pt_text_bytes(bytes).text);
    *array =
        (pt_array){.data = *data, .type = type, .shape = shape, .storage = {.bytes = *data, .size = bytes}};
    return PT_OK;
}

void pt_array_close(pt_array *array) {
    pt_file_close(&array->storage);
    *array = (pt_array){0};
}

pt_array pt_array_view(const pt_array *array, int64_t first, pt_shape shape) {
    return array->runs ? (pt_array){array->data,         array->type,      shape,
                                    .runs = array->runs, array->run_count, array->first + first}
                       : (pt_array){array->data + first * pt_type_size(array->type), array->type, shape};
}

pt_array pt_array_contiguous(const pt_array *array, int64_t first, int64_t most) {
    if (!array->runs)
        return pt_array_view(array, first, PT_SHAPE(most));
    first += array->first;
    int low = 0;
    for (int high = array->run_count - 1; low < high;) {
        int middle = (low + high) / 2;
        if (array->runs[middle].end <= first)
            low = middle + 1;
        else
            high = middle;
    }
    const pt_array_run *run = &array->runs[low];
    return (pt_array){run->data + (first - (low > 0 ? run[-1].end : 0)) * pt_type_size(run->type), run->type,
                      PT_SHAPE(pt_min(most, run->end - first))};
}

/* Its storage is the list of its runs. */
pt_status pt_array_append(pt_array *joined, const pt_array *more) {
    bool has_stamps = more->storage.stamp != 0 && (!joined->runs || joined->storage.stamp != 0);
    if (!joined->runs)
        *joined = (pt_array){more->data, more->type, pt_shape_of_batch(0, pt_shape_of_sample(more->shape))};
    int64_t before = pt_shape_count(joined->shape), count = pt_shape_count(more->shape);
    for (int64_t done = 0; done < count;) {
        pt_array next = pt_array_contiguous(more, done, count - done);
        pt_array_run *runs = (pt_array_run *)joined->runs;
        PT_GROW(runs, joined->run_count);
        PT_TRY_ALLOCATION(runs);
        done += next.shape.size[0];
        runs[joined->run_count++] = (pt_array_run){next.data, next.type, before + done};
        joined->runs = runs;
        joined->storage.bytes = (const unsigned char *)runs;
    }
    joined->shape.size[0] += more->shape.size[0];
    joined->storage.stamp =
        has_stamps
            ? XXH3_64bits_withSeed(&more->storage.stamp, sizeof more->storage.stamp, joined->storage.stamp)
            : 0;
    return pt_shape_check(joined->shape);
}

static float from_half(uint16_t bits) {
    int exponent = bits >> 10 & 0x1F, fraction = bits & 0x3FF;
    float size = exponent == 0x1F ? (fraction ? NAN : INFINITY)
                 : exponent == 0  ? (float)fraction * 0x1p-24F
                                  : (float)(fraction + 0x400) * 0x1p-25F * (float)(1 << exponent);
    return bits & 0x8000 ? -size : size;
}

/* Without infinities. The FNUZ types have a bias of one more, and their NaN is where -0 would be. */
static double from_quarter(int bits, int fraction_bits, bool is_fnuz) {
    int exponent = (bits & 0x7F) >> fraction_bits, one = 1 << fraction_bits,
        bias = (64 >> fraction_bits) - !is_fnuz;
    if (is_fnuz ? bits == 0x80 : (bits & 0x7F) == 0x7F)
        return NAN;
    double size =
        ldexp(bits % one + (exponent > 0 ? one : 0), (int)pt_max(exponent, 1) - bias - fraction_bits);
    return bits & 0x80 ? -size : size;
}

double pt_array_at(const pt_array *array, int64_t index) {
    if (array->runs)
        return pt_array_at((pt_array[]){pt_array_contiguous(array, index, 1)}, 0);
    union {
        float f32;
        double f64;
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        uint64_t bits;
    } element = {.bits = 0};
    int64_t size = pt_type_size(array->type);
    if (size == sizeof element.f32) /* a copy of a known size needs no call */
        memcpy(&element.f32, array->data + index * size, sizeof element.f32);
    else
        memcpy(&element, array->data + index * size, (size_t)size);
    switch (array->type) {
    case PT_F32:
        return element.f32;
    case PT_F64:
        return element.f64;
    case PT_F16:
        return from_half((uint16_t)element.bits);
    case PT_BF16:
        element.bits <<= 16;
        return element.f32;
    case PT_F8_E5M2:
        return from_half((uint16_t)(element.bits << 8));
    case PT_F8_E4M3:
    case PT_F8_E4M3_FNUZ:
    case PT_F8_E5M2_FNUZ:
        return from_quarter((int)element.bits, array->type == PT_F8_E5M2_FNUZ ? 2 : 3,
                            array->type != PT_F8_E4M3);
    case PT_I8:
        return element.i8;
    case PT_I16:
        return element.i16;
    case PT_I32:
        return element.i32;
    case PT_I64:
        return (double)element.i64;
    case PT_BOOL:
        return element.bits != 0;
    default:
        return (double)element.bits;
    }
}

static void read_runs(const pt_array *array, pt_range elements, float *values) {
    for (int64_t done = 0; done < elements.count;) {
        pt_array run = pt_array_contiguous(array, elements.first + done, elements.count - done);
        pt_array_read(&run, (pt_range){0, run.shape.size[0]}, values + done);
        done += run.shape.size[0];
    }
}

void pt_array_read(const pt_array *array, pt_range elements, float *values) {
    if (array->runs) {
        read_runs(array, elements, values);
        return;
    }
    const unsigned char *from = array->data + elements.first * pt_type_size(array->type);
    if (array->type == PT_F32) {
        memcpy(values, from, (size_t)elements.count * sizeof(float));
    } else if (array->type == PT_U8) {
        for (int64_t i = 0; i < elements.count; i++)
            values[i] = from[i];
    } else if (array->type == PT_BF16) { /* as a language model's weights are */
        for (int64_t i = 0; i < elements.count; i++) {
            uint16_t bits;
            memcpy(&bits, from + i * (int64_t)sizeof bits, sizeof bits);
            values[i] = pt_from_bf16(bits);
        }
    } else if (array->type == PT_F64) { /* NumPy's default, and so worth a loop of its own */
        for (int64_t i = 0; i < elements.count; i++) {
            double value;
            memcpy(&value, from + i * (int64_t)sizeof value, sizeof value);
            values[i] = (float)value;
        }
    } else {
        for (int64_t i = 0; i < elements.count; i++)
            values[i] = (float)pt_array_at(array, elements.first + i);
    }
}

enum { PRINTED_PARTS = 1024 };

static pt_array printed_part(const pt_array *array, int index) {
    int64_t count = pt_shape_count(array->shape);
    pt_range part =
        pt_range_piece(array->runs ? count : count * pt_type_size(array->type), PRINTED_PARTS, index);
    pt_array run = array->runs ? pt_array_contiguous(array, part.first, part.count)
                               : (pt_array){array->data + part.first, PT_U8, PT_SHAPE(part.count)};
    return (pt_array){run.data, PT_U8, PT_SHAPE(pt_min(pt_array_bytes(&run), PT_LARGEST_PRINTED_PART))};
}

uint64_t pt_array_fingerprint_through(const pt_array *array, pt_byte_fetcher *fetch, const void *context,
                                      void *room) {
    if (!array->data)
        return 0;
    int64_t bytes = pt_shape_count(array->shape) * pt_type_size(array->type);
    const char *type = pt_type_name(array->type);
    uint64_t hash = XXH3_64bits_withSeed(type, strlen(type), (uint64_t)bytes);
    bool is_sampled = bytes > (int64_t)PRINTED_PARTS * PT_LARGEST_PRINTED_PART;
    for (int index = 0; index < PRINTED_PARTS && is_sampled; index++) {
        pt_array part = printed_part(array, index);
        pt_linux_prefetch_pages(part.data, pt_array_bytes(&part));
    }
    for (int index = 0; index < PRINTED_PARTS; index++) {
        pt_array part = printed_part(array, index);
        const void *data = fetch ? fetch(context, part.data, pt_array_bytes(&part), room) : part.data;
        hash = XXH3_64bits_withSeed(data, (size_t)pt_array_bytes(&part), hash);
    }
    return hash;
}

uint64_t pt_array_fingerprint(const pt_array *array) {
    return pt_array_fingerprint_through(array, NULL, NULL, NULL);
}

PT_VECTORISED static void narrow_in_place(pt_type type, int64_t count, float *values) {
    uint16_t halves[256];
    for (int64_t first = 0; first < count && type != PT_F32; first += PT_LENGTH(halves)) {
        int64_t some = pt_min(count - first, PT_LENGTH(halves));
        for (int64_t i = 0; i < some; i++)
            halves[i] = type == PT_BF16 ? pt_to_bf16(values[first + i]) : pt_to_f16(values[first + i]);
        memcpy((char *)values + first * sizeof *halves, halves, (size_t)some * sizeof *halves);
    }
}

void pt_floats_narrow(pt_type type, int64_t count, float *values) {
    narrow_in_place(type, count, values);
}

PT_VECTORISED static bool has_unsound(const float *values, int64_t count) {
    int has_one = 0;
    for (int64_t i = 0; i < count; i++)
        has_one |= !(fabsf(values[i]) <= FLT_MAX);
    return has_one;
}

int64_t pt_floats_find_unsound(const float *values, int64_t count) {
    bool has_one = has_unsound(values, count);
    for (int64_t i = 0; has_one && i < count; i++)
        if (!isfinite(values[i]))
            return i;
    return -1;
}
