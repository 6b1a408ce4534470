#include "runtime/data/row_record.h"

#include <inttypes.h>
#include <jansson.h>
#include <openssl/evp.h>
#include <stdlib.h>

static int compare_hashes(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static int64_t count_below(const pt_row_record *record, uint64_t hash) {
    int64_t low = 0;
    for (int64_t high = record->count; low < high;) {
        int64_t middle = (low + high) / 2;
        if (record->hashes[middle] < hash)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void pt_row_record_settle(pt_row_record *record) {
    record->exists = true;
    if (record->count > 0)
        qsort(record->hashes, (size_t)record->count, sizeof(uint64_t), compare_hashes);
    if (record->count > PT_MOST_RECORDED_ROWS &&
        (record->bound == 0 || record->hashes[PT_MOST_RECORDED_ROWS] < record->bound))
        record->bound = record->hashes[PT_MOST_RECORDED_ROWS];
    if (record->bound > 0)
        record->count = count_below(record, record->bound);
}

enum { CAPACITY = 2 * PT_MOST_RECORDED_ROWS };

pt_status pt_row_record_add(pt_row_record *record, uint64_t hash) {
    if (!record->hashes)
        PT_NEW(record->hashes, CAPACITY);
    if (record->count == CAPACITY)
        pt_row_record_settle(record);
    if (record->bound == 0 || hash < record->bound)
        record->hashes[record->count++] = hash;
    return PT_OK;
}

pt_status pt_row_record_merge(pt_row_record *record, const pt_row_record *earlier) {
    if (!record->hashes)
        PT_NEW(record->hashes, CAPACITY);
    for (int64_t i = 0, own = 0, own_count = record->count; i < earlier->count; i++) {
        while (own < own_count && record->hashes[own] < earlier->hashes[i])
            own++;
        if (own < own_count && record->hashes[own] == earlier->hashes[i])
            own++;
        else
            record->hashes[record->count++] = earlier->hashes[i];
    }
    if (earlier->bound > 0 && (record->bound == 0 || earlier->bound < record->bound))
        record->bound = earlier->bound;
    pt_row_record_settle(record);
    return PT_OK;
}

int64_t pt_row_record_count_distinct(const pt_row_record *record) {
    int64_t distinct = 0;
    for (int64_t i = 0; i < record->count; i++)
        distinct += i == 0 || record->hashes[i] != record->hashes[i - 1];
    return distinct;
}

bool pt_row_record_has(const pt_row_record *record, uint64_t hash) {
    int64_t first = count_below(record, hash);
    return first < record->count && record->hashes[first] == hash;
}

bool pt_row_record_take(const pt_row_record *record, uint64_t hash, int32_t *asked) {
    int64_t first = count_below(record, hash), next = first < record->count ? first + asked[first] : first;
    bool has_one = next < record->count && record->hashes[next] == hash;
    if (has_one)
        asked[first]++;
    return has_one;
}

void pt_row_record_destroy(pt_row_record *record) {
    free(record->hashes);
    *record = (pt_row_record){0};
}

json_t *pt_row_record_document(const pt_row_record *record) {
    int bytes = (int)(record->count * (int64_t)sizeof(uint64_t));
    unsigned char *text = record->exists ? calloc((size_t)bytes / 3 * 4 + 8, 1) : NULL;
    if (!text)
        return NULL;
    EVP_EncodeBlock(text, (const unsigned char *)record->hashes, bytes);
    json_t *document =
        json_pack("{s:o, s:b, s:I, s:s}", "below", json_sprintf("%016" PRIx64, record->bound), "redrawn",
                  record->has_redrawn, "count", (json_int_t)record->count, "xxh3", (const char *)text);
    free(text);
    return document;
}

pt_status pt_row_record_read(pt_row_record *record, const json_t *document) {
    if (!document)
        return PT_OK;
    const char *bound = json_string_value(json_object_get(document, "below"));
    const json_t *text = json_object_get(document, "xxh3");
    int64_t count = json_integer_value(json_object_get(document, "count")),
            length = (int64_t)json_string_length(text);
    if (!bound || !json_is_string(text) || count < 0 || count > PT_MOST_RECORDED_ROWS ||
        length != pt_divide_up(count * (int64_t)sizeof(uint64_t), 3) * 4)
        return PT_REFUSE("its record of the rows that trained is damaged");
    PT_NEW(record->hashes, count + 1);
    if (EVP_DecodeBlock((unsigned char *)record->hashes, (const unsigned char *)json_string_value(text),
                        (int)length) < 0)
        return PT_REFUSE("its record of the rows that trained is damaged");
    *record = (pt_row_record){record->hashes, count, strtoull(bound, NULL, 16), true,
                              json_is_true(json_object_get(document, "redrawn"))};
    return PT_OK;
}
