#include "runtime/data/storage/paging.h"

#include <string.h>

/* Tokens are paged early, since a model takes far longer over a row of them than a system call does. */
#define LARGEST_MAPPED (4 * PT_MIB)

typedef struct {
    const pt_file *items[4];
} own_files;

static own_files files_of(const pt_sample_set *set) {
    return (own_files){
        {&set->inputs.storage, &set->labels.storage, &set->records.storage, &set->records.index}};
}

static int compare_addresses(const void *first, const void *second) {
    uintptr_t a = (uintptr_t)(*(const pt_file *const *)first)->bytes,
              b = (uintptr_t)(*(const pt_file *const *)second)->bytes;
    return (a > b) - (a < b);
}

static pt_status list_mapped_files(pt_sample_set *set) {
    for (int shard = 0; shard < set->shard_count; shard++) {
        own_files files = files_of(&set->shards[shard]);
        for (int i = 0; i < PT_LENGTH(files.items); i++) {
            if (!files.items[i]->mapped)
                continue;
            PT_GROW(set->mapped_files,
                    set->mapped_file_count); /* NOLINT(bugprone-sizeof-expression): pointers */
            set->mapped_files[set->mapped_file_count++] = files.items[i];
        }
    }
    if (set->mapped_files)
        qsort(set->mapped_files, (size_t)set->mapped_file_count, sizeof(const pt_file *), compare_addresses);
    return PT_OK;
}

pt_status pt_paging_choose(pt_sample_set *set) {
    int64_t bytes = pt_max(pt_array_bytes(&set->inputs), set->labels.data ? pt_array_bytes(&set->labels) : 0);
    set->is_paged = set->kind == PT_RECORD_ROWS || set->kind == PT_PASSAGE_ROWS
                        ? pt_set_count_record_bytes(set) > LARGEST_MAPPED
                        : bytes > (set->kind == PT_TEXT_ROWS ? LARGEST_MAPPED : PT_LARGE_DATA);
    return list_mapped_files(set);
}

static const pt_file *find_own_file(const pt_sample_set *set, const void *address) {
    own_files files = files_of(set);
    for (int i = 0; i < PT_LENGTH(files.items); i++)
        if (pt_file_holds(files.items[i], address))
            return files.items[i];
    return NULL;
}

const pt_sample_set *pt_paging_find_shard(const pt_sample_set *set, const void *address) {
    for (int i = 0; i < set->shard_count; i++)
        if (find_own_file(&set->shards[i], address))
            return &set->shards[i];
    return set;
}

void pt_paging_copy(const pt_sample_set *set, const pt_file *file, int64_t offset, int64_t bytes, void *to) {
    if (set->is_paged)
        pt_file_read_part(file, offset, bytes, to);
    else
        memcpy(to, file->bytes + offset, (size_t)bytes);
}

static int compare_with_file(const void *address, const void *entry) {
    const pt_file *file = *(const pt_file *const *)entry;
    return pt_file_holds(file, address) ? 0 : (uintptr_t)address < (uintptr_t)file->bytes ? -1 : 1;
}

static const pt_file *find_file(const pt_sample_set *set, const void *address) {
    if (!set->mapped_files)
        return find_own_file(pt_paging_find_shard(set, address), address);
    const pt_file **found = bsearch(address, set->mapped_files, (size_t)set->mapped_file_count,
                                    sizeof(const pt_file *), compare_with_file);
    return found ? *found : find_own_file(set, address);
}

const void *pt_paging_fetch_bytes(const void *set, const void *address, int64_t bytes, void *room) {
    const pt_file *file = find_file(set, address);
    if (!file || !file->mapped)
        return address;
    pt_file_read_part(file, (const unsigned char *)address - file->bytes, bytes, room);
    return room;
}

/* A text's shards may differ in their type, so elements that lie in several become doubles. */
pt_array pt_paging_fetch(const pt_sample_set *set, const pt_array *array, pt_range elements, double *room) {
    if (!set->is_paged || pt_array_bytes(array) <= LARGEST_MAPPED)
        return pt_array_view(array, elements.first, PT_SHAPE(elements.count));
    for (int64_t done = 0; done < elements.count;) {
        pt_array run = pt_array_contiguous(array, elements.first + done, elements.count - done);
        run.data = pt_paging_fetch_bytes(set, run.data, pt_array_bytes(&run), room + done);
        if (run.shape.size[0] == elements.count)
            return run;
        for (int64_t i = run.shape.size[0] - 1; i >= 0; i--) /* from the end, as they widen in place */
            room[done + i] = pt_array_at(&run, i);
        done += run.shape.size[0];
    }
    return (pt_array){(const unsigned char *)room, PT_F64, PT_SHAPE(elements.count)};
}

uint64_t pt_paging_fingerprint(const pt_sample_set *set, const pt_array *array) {
    void *room = malloc(PT_LARGEST_PRINTED_PART);
    uint64_t print = pt_array_fingerprint_through(array, room ? pt_paging_fetch_bytes : NULL, set, room);
    free(room);
    return print;
}

pt_array pt_scan_view(pt_scan *scan, pt_range elements) {
    pt_range *held = &scan->held;
    if (elements.first < held->first || elements.first + elements.count > held->first + held->count) {
        *held = (pt_range){elements.first,
                           pt_min(PT_SCAN_TILE, pt_shape_count(scan->array->shape) - elements.first)};
        scan->tile = pt_paging_fetch(scan->set, scan->array, *held, scan->room);
    }
    return pt_array_view(&scan->tile, elements.first - held->first, PT_SHAPE(elements.count));
}

double pt_scan_at(pt_scan *scan, int64_t index) {
    if (index < scan->held.first || index >= scan->held.first + scan->held.count)
        pt_scan_view(scan, (pt_range){index, 1});
    return pt_array_at(&scan->tile, index - scan->held.first);
}
