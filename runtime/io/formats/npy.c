/* NumPy's .npy, versions 1 to 3: a magic string, a version, a length, and a Python dictionary such as
 * {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }. */
#include "runtime/io/formats/array.h"

#include <ctype.h>
#include <string.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof magic - 1 };

bool pt_npy_recognise(const pt_file *file) {
    return memcmp(file->bytes, magic, (size_t)pt_min(file->size, MAGIC_BYTES)) == 0;
}

static const char *skip_spaces(const char *text) {
    return text + strspn(text, " \t\n");
}

/* Where the value of `key` starts, or an empty string. */
static const char *find_value(const char *dictionary, const char *key) {
    const char *found = strstr(dictionary, key);
    const char *colon = found ? strchr(found, ':') : NULL;
    return colon ? skip_spaces(colon + 1) : "";
}

static pt_status parse_type(const char *value, pt_array_header *header) {
    static const char *const codes[PT_TYPE_COUNT] = {
        [PT_F16] = "f2", [PT_F32] = "f4", [PT_F64] = "f8", [PT_I8] = "i1",
        [PT_I16] = "i2", [PT_I32] = "i4", [PT_I64] = "i8", [PT_U8] = "u1",
        [PT_U16] = "u2", [PT_U32] = "u4", [PT_U64] = "u8", [PT_BOOL] = "b1"};
    if (*value == '[')
        return PT_REFUSE("it holds records with named fields; save a plain array of numbers");
    if (*value != '\'' && *value != '"')
        return PT_REFUSE("its .npy header is damaged: it names no element type");
    const char *name = value + 1, *code = name + strspn(name, "<>|=");
    header->big_endian = *name == '>';
    header->is_long_double = sizeof(long double) == 16 && strncmp(code, "f16", 3) == 0 && code[3] == *value;
    for (int type = 0; type < PT_TYPE_COUNT; type++)
        if (header->is_long_double ? type == PT_F64
                                   : codes[type] && strncmp(code, codes[type], 2) == 0 && code[2] == *value) {
            header->type = (pt_type)type;
            return PT_OK;
        }
    const char *kind = *code == 'O'                   ? "Python objects"
                       : *code == 'U' || *code == 'S' ? "strings"
                       : *code == 'c'                 ? "complex numbers"
                                                      : "an unsupported type";
    int length = 0;
    while (length < 16 && isgraph((unsigned char)name[length]) && name[length] != *value)
        length++;
    return PT_REFUSE("it holds %s ('%.*s'); save real numbers, as with array.astype('float32')", kind, length,
                     name);
}

static pt_status parse_shape(const char *value, pt_shape *shape) {
    if (*value != '(')
        return PT_REFUSE("its .npy header is damaged: it names no shape");
    for (value = skip_spaces(value + 1); *value != ')';) {
        if (!isdigit((unsigned char)*value))
            return PT_REFUSE("its .npy header is damaged: the shape isn't a list of sizes");
        if (shape->rank == PT_MAX_RANK)
            return PT_REFUSE("it has more than %d dimensions", PT_MAX_RANK);
        char *end;
        shape->size[shape->rank++] = strtoll(value, &end, 10);
        value = end + strspn(end, "L, \t\n"); /* Python 2 wrote long integers as 3L */
    }
    return PT_OK;
}

static pt_status parse_dictionary(const char *dictionary, pt_array_header *header) {
    PT_TRY(parse_type(find_value(dictionary, "descr"), header));
    const char *order = find_value(dictionary, "fortran_order");
    header->column_major = strncmp(order, "True", 4) == 0;
    if (!header->column_major && strncmp(order, "False", 5) != 0)
        return PT_REFUSE("its .npy header is damaged: it names no element order");
    return parse_shape(find_value(dictionary, "shape"), &header->shape);
}

pt_status pt_npy_read_header(const pt_file *file, pt_array_header *header) {
    if (file->size < MAGIC_BYTES + 6)
        return PT_REFUSE("the file is cut off within its header");
    int version = file->bytes[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return PT_REFUSE("it is a .npy file of version %d; versions 1 to 3 are supported", version);
    int64_t length = 0, length_bytes = version == 1 ? 2 : 4, start = MAGIC_BYTES + 2 + length_bytes;
    memcpy(&length, file->bytes + MAGIC_BYTES + 2, (size_t)length_bytes);
    header->header_bytes = start + length;
    if (length > PT_MIB)
        return PT_REFUSE("its header is too large: the limit is 1 MiB");
    if (file->size < header->header_bytes)
        return PT_REFUSE("the file is cut off within its header");
    char *dictionary = strndup((const char *)file->bytes + start, (size_t)length);
    PT_TRY_ALLOCATION(dictionary);
    pt_status status = parse_dictionary(dictionary, header);
    free(dictionary);
    return status;
}

void pt_npy_write_header(FILE *stream, pt_type type, pt_shape shape) {
    enum { PREAMBLE = 10, ALIGNMENT = 64 };
    pt_phrase text =
        pt_phrase_of("{'descr': '<%s', 'fortran_order': False, 'shape': (", type == PT_I64 ? "i8" : "f4");
    for (int axis = 0; axis < shape.rank; axis++)
        pt_phrase_append(&text, "%lld,", (long long)shape.size[axis]);
    pt_phrase_append(&text, ")}");
    int length = (int)pt_round_up(PREAMBLE + (int64_t)strlen(text.text) + 1, ALIGNMENT) - PREAMBLE;
    fprintf(stream, "\x93NUMPY%c%c%c%c%-*s\n", 1, 0, length % 256, length / 256, length - 1, text.text);
}
