/* Reads a large set without making it resident. A fault in a mapping brings in up to 2 MiB, which then count
 * as this process's, so such a set's rows are copied out of the page cache instead. */
#pragma once

#include "runtime/data/dataset.h"

/* Of an array or a table. A smaller one stays mapped, where a row is read without a system call. */
#define PT_LARGE_DATA (256 * PT_MIB)

pt_status pt_paging_choose(pt_sample_set *set); /* whether it is paged, once it is loaded */

/* The shard in which an element or a record lies, or else the set itself. */
const pt_sample_set *pt_paging_find_shard(const pt_sample_set *set, const void *address);

/* From one of the set's files. */
void pt_paging_copy(const pt_sample_set *set, const pt_file *file, int64_t offset, int64_t bytes, void *to);
pt_byte_fetcher pt_paging_fetch_bytes; /* of any set, which is its context */
/* Elements of the set's inputs or labels, as a flat array. If the set is paged, that may lie in `room`, which
 * has a double for each. */
pt_array pt_paging_fetch(const pt_sample_set *set, const pt_array *array, pt_range elements, double *room);
uint64_t pt_paging_fingerprint(const pt_sample_set *set, const pt_array *array); /* as pt_array_fingerprint */

enum { PT_SCAN_TILE = 4096 };

/* Goes forward through an array, a tile at a time. Set the first two. */
typedef struct {
    const pt_sample_set *set;
    const pt_array *array;
    pt_range held;
    pt_array tile;
    double room[PT_SCAN_TILE];
} pt_scan;

pt_array pt_scan_view(pt_scan *scan, pt_range elements); /* up to a tile of them, until the next call */
double pt_scan_at(pt_scan *scan, int64_t index);
