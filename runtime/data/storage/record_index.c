/* An index has each record's hash, and then each one's offset. */
#include "runtime/data/storage/record_index.h"

#include "runtime/data/storage/paging.h"
#include "runtime/io/spill.h"

#include <string.h>
#include <xxhash.h>

#define PASSED_BYTES (2 * PT_MIB) /* of records, which stay resident */

void pt_record_write(FILE *stream, pt_record head, const int32_t *tokens, const pt_cell *cells, int count) {
    int64_t bytes = count;
    for (int i = 0; i < count; i++)
        bytes += cells[i].length;
    head.note_bytes = (int32_t)pt_round_up(bytes, sizeof(int32_t));
    fwrite_unlocked(&head, sizeof head, 1, stream);
    if (head.count > 0)
        fwrite_unlocked(tokens, sizeof(int32_t), (size_t)head.count, stream);
    for (int i = 0; i < count; i++) {
        fwrite_unlocked(cells[i].text, 1, (size_t)cells[i].length, stream);
        fputc_unlocked('\0', stream);
    }
    fwrite_unlocked("\0\0\0", 1, (size_t)(head.note_bytes - bytes), stream);
}

const char *pt_record_note(const pt_record *record, int cell) {
    const char *text = (const char *)(record->tokens + record->count);
    while (cell-- > 0)
        text += strlen(text) + 1;
    return text;
}

static pt_status write_index(void *context, FILE *stream) {
    const pt_file *storage = context;
    for (int has_offsets = 0; has_offsets < 2; has_offsets++)
        for (int64_t offset = 0, evicted = 0; offset < storage->size && !ferror_unlocked(stream);) {
            const pt_record *record = (const pt_record *)(storage->bytes + offset);
            size_t bytes = (size_t)record->count * sizeof(int32_t);
            uint64_t entry = has_offsets ? (uint64_t)offset : XXH3_64bits(record->tokens, bytes);
            fwrite_unlocked(&entry, sizeof entry, 1, stream);
            offset += (int64_t)(sizeof *record + bytes) + record->note_bytes;
            pt_file_pass(storage, record, &evicted);
        }
    pt_file_evict(storage);
    return PT_OK;
}

pt_status pt_records_index(pt_records *records) {
    pt_file *storage = &records->storage;
    PT_TRY(pt_spill_if(storage->size > PT_TINY_FILE, pt_spill_key(storage->stamp, "index", 0), write_index,
                       storage, &records->index));
    records->count = records->index.size / 2 / (int64_t)sizeof(int64_t);
    return PT_OK;
}

/* A hash stands as four numbers that a float holds, since that is how rows are compared. */
pt_status pt_records_list(pt_sample_set *set) {
    pt_records *records = &set->records;
    PT_TRY(pt_records_index(records));
    set->inputs = (pt_array){records->index.bytes, PT_U16, PT_SHAPE(records->count, 4),
                             .storage.stamp = records->index.stamp};
    return records->count > 0 ? PT_OK : PT_REFUSE("it has no records");
}

static int64_t offset_of(const pt_records *records, int64_t row) {
    return ((const int64_t *)(const void *)records->index.bytes)[records->count + row];
}

const pt_record *pt_records_pass_to(const pt_records *records, int64_t row) {
    int64_t offset = offset_of(records, row);
    if (row + 1 == records->count || offset / PASSED_BYTES != offset_of(records, row + 1) / PASSED_BYTES) {
        pt_file_evict(&records->storage);
        pt_file_evict(&records->index);
    }
    return (const pt_record *)(records->storage.bytes + offset);
}

static const pt_records *records_in(const pt_sample_set *set, int shard) {
    return set->records.storage.bytes ? &set->records : &set->shards[shard].records;
}

static int find_shard(const pt_sample_set *set, int64_t row) {
    int low = 0;
    for (int high = set->records.storage.bytes ? 0 : set->files.count - 1; low < high;) {
        int middle = (low + high + 1) / 2;
        if (set->shards[middle].records.first <= row)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

const pt_record *pt_set_pass_to(const pt_sample_set *set, int64_t row) {
    int shard = find_shard(set, row);
    const pt_records *records = records_in(set, shard);
    if (shard > 0 && row == records->first)
        pt_file_evict(&records_in(set, shard - 1)->storage);
    return pt_records_pass_to(records, row - records->first);
}

pt_token_span pt_set_span_of(const pt_sample_set *set, int64_t row) {
    int shard = find_shard(set, row);
    const pt_records *records = records_in(set, shard);
    int64_t offset = offset_of(records, row - records->first);
    return (pt_token_span){offset + (int64_t)sizeof(pt_record), shard,
                           ((const pt_record *)(records->storage.bytes + offset))->count};
}

pt_token_span pt_set_find_record(const pt_sample_set *set, int64_t row) {
    int shard = find_shard(set, row);
    const pt_records *records = records_in(set, shard);
    int64_t offset, place = records->count + row - records->first;
    pt_paging_copy(set, &records->index, place * (int64_t)sizeof offset, sizeof offset, &offset);
    pt_record head;
    pt_paging_copy(set, &records->storage, offset, sizeof head, &head);
    return (pt_token_span){offset + (int64_t)sizeof head, shard, head.count};
}

void pt_set_read_span(const pt_sample_set *set, pt_token_span span, int64_t *tokens) {
    int32_t tile[PT_SCAN_TILE];
    for (int64_t first = 0; first < span.count; first += PT_SCAN_TILE) {
        int64_t count = pt_min(span.count - first, PT_SCAN_TILE), size = sizeof *tile;
        pt_paging_copy(set, &records_in(set, span.shard)->storage, span.offset + first * size, count * size,
                       tile);
        for (int64_t i = 0; i < count; i++)
            tokens[first + i] = tile[i];
    }
}
