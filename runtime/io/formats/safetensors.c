#include "runtime/io/formats/safetensors.h"

#include <jansson.h>
#include <string.h>

enum { LENGTH_BYTES = 8 };

static pt_status read_entry(json_t *entry, const unsigned char *data, int64_t data_bytes, pt_array *array) {
    const char *type;
    json_t *sizes;
    json_int_t begin, end;
    if (json_unpack(entry, "{s:s, s:o, s:[II]}", "dtype", &type, "shape", &sizes, "data_offsets", &begin,
                    &end) != 0 ||
        !json_is_array(sizes) || json_array_size(sizes) > PT_MAX_RANK)
        return PT_REFUSE("its entry is damaged");
    while (array->type < PT_TYPE_COUNT && strcmp(type, pt_type_name(array->type)) != 0)
        array->type++;
    if (array->type == PT_TYPE_COUNT)
        return PT_REFUSE("its type %s is not supported", type);
    for (size_t axis = 0; axis < json_array_size(sizes); axis++) {
        if (!json_is_integer(json_array_get(sizes, axis)))
            return PT_REFUSE("its shape is damaged");
        array->shape.size[array->shape.rank++] = json_integer_value(json_array_get(sizes, axis));
    }
    PT_TRY(pt_shape_check(array->shape));
    if (begin < 0 || end < begin || end - begin != pt_array_bytes(array))
        return PT_REFUSE("its place in the file doesn't suit its shape %s", pt_shape_text(array->shape).text);
    if (end > data_bytes)
        return PT_REFUSE("the file is cut off before this tensor's end");
    array->data = data + begin;
    return PT_OK;
}

static int compare_places(const void *a, const void *b) {
    const pt_range *left = a, *right = b;
    return left->first != right->first ? (left->first > right->first) - (left->first < right->first)
                                       : (left->count > right->count) - (left->count < right->count);
}

/* The tensors must fill the file exactly. With no checksum, nothing else shows that bytes have crept in. */
static pt_status check_places(const pt_safetensors *weights, const unsigned char *data, int64_t data_bytes) {
    pt_range *places;
    PT_NEW(places, weights->count);
    for (int i = 0; i < weights->count; i++)
        places[i] =
            (pt_range){weights->tensors[i].array.data - data, pt_array_bytes(&weights->tensors[i].array)};
    qsort(places, (size_t)weights->count, sizeof *places, compare_places);
    int64_t end = 0;
    int in_place = 0;
    while (in_place < weights->count && places[in_place].first == end)
        end += places[in_place++].count;
    free(places);
    if (in_place < weights->count)
        return PT_REFUSE("its header is damaged: its tensors overlap or leave a gap");
    if (end < data_bytes)
        return PT_REFUSE("the file is longer than its header says: its tensors take %s bytes, and it has %s",
                         pt_text_number(end).text, pt_text_number(data_bytes).text);
    return PT_OK;
}

static pt_status read_table(pt_safetensors *weights, const char *path) {
    const pt_file *file = &weights->file;
    PT_TRY(pt_file_read(path, &weights->file));
    if (file->size >= 4 && memcmp(file->bytes, "PK\3\4", 4) == 0)
        return PT_REFUSE("this is a PyTorch archive; save the state_dict with safetensors.torch.save_file");
    if (file->size <= LENGTH_BYTES)
        return PT_REFUSE("the file is %s", file->size == 0 ? "empty" : "cut off within its header");
    if (file->bytes[LENGTH_BYTES] != '{')
        return PT_REFUSE("this is not a safetensors file");
    uint64_t length;
    memcpy(&length, file->bytes, sizeof length);
    if (length > (uint64_t)(file->size - LENGTH_BYTES))
        return PT_REFUSE("the file is cut off within its header");

    if (length > PT_LARGEST_SAFETENSORS_HEADER)
        return PT_REFUSE("its header is too large: the limit is 100 MB");

    json_error_t error;
    weights->table = json_loadb((const char *)file->bytes + LENGTH_BYTES, length,
                                JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (!weights->table)
        return PT_REFUSE("its header is damaged: %s", error.text);
    PT_NEW(weights->tensors, json_object_size(weights->table));
    int64_t data_start = LENGTH_BYTES + (int64_t)length;
    const char *name;
    json_t *entry;
    json_object_foreach (weights->table, name, entry) {
        if (strcmp(name, "__metadata__") == 0)
            continue;
        pt_named_array *tensor = &weights->tensors[weights->count++];
        tensor->name = name;
        PT_TRY(pt_safetensors_index(weights, name, weights->count - 1));
        PT_TRY_AT(read_entry(entry, file->bytes + data_start, file->size - data_start, &tensor->array),
                  "tensor %s", name);
    }
    return check_places(weights, file->bytes + data_start, file->size - data_start);
}

pt_status pt_safetensors_open(pt_safetensors *weights, const char *path) {
    return PT_AT(read_table(weights, path), "%s", path);
}

pt_status pt_safetensors_index(pt_safetensors *weights, const char *name, int place) {
    if (!weights->places)
        weights->places = json_object();
    return json_object_get(weights->places, name) ||
                   json_object_set_new_nocheck(weights->places, name, json_integer(place)) == 0
               ? PT_OK
               : PT_FAIL("out of host memory");
}

const pt_array *pt_safetensors_find(const pt_safetensors *weights, const char *name) {
    const json_t *place = json_object_get(weights->places, name);
    return place ? &weights->tensors[json_integer_value(place)].array : NULL;
}

const char *pt_safetensors_metadata(const pt_safetensors *weights) {
    return json_string_value(json_object_get(json_object_get(weights->table, "__metadata__"), "ptrain"));
}

void pt_safetensors_close(pt_safetensors *weights) {
    free(weights->tensors);
    json_decref(weights->table);
    json_decref(weights->places);
    pt_file_close(&weights->file);
    *weights = (pt_safetensors){0};
}

static json_t *entry_of(const pt_array *array, int64_t *offset) {
    json_t *sizes = json_array();
    for (int axis = 0; axis < array->shape.rank; axis++)
        json_array_append_new(sizes, json_integer(array->shape.size[axis]));
    json_int_t begin = *offset;
    *offset += pt_array_bytes(array);
    return json_pack("{s:s, s:o, s:[II]}", "dtype", pt_type_name(array->type), "shape", sizes, "data_offsets",
                     begin, (json_int_t)*offset);
}

pt_status pt_safetensors_write_header(FILE *stream, const pt_named_array *tensors, int count,
                                      const char *metadata) {
    /* Hugging Face's loaders ask for the format. */
    json_t *table = json_pack("{s:{s:s, s:s*}}", "__metadata__", "format", "pt", "ptrain", metadata);
    int64_t offset = 0;
    bool whole = true;
    for (int i = 0; i < count && whole; i++)
        whole = json_object_set_new(table, tensors[i].name, entry_of(&tensors[i].array, &offset)) == 0;
    char *text = whole ? json_dumps(table, JSON_COMPACT) : NULL;
    json_decref(table);
    PT_TRY_ALLOCATION(text);
    int64_t length = pt_round_up((int64_t)strlen(text), LENGTH_BYTES); /* spaces keep the elements aligned */
    bool fits = length <= PT_LARGEST_SAFETENSORS_HEADER;
    if (fits) {
        fwrite(&length, sizeof length, 1, stream);
        fprintf(stream, "%-*s", (int)length, text);
    }
    free(text);
    return fits ? PT_OK
                : PT_REFUSE("a safetensors header has at most 100 MB, and this would have %s",
                            pt_text_bytes(length).text);
}
