/* Which rows some weights were trained on, by hashes of their content, so that it holds for a file that has
 * been edited or sorted since. A row that stood there twice is in it twice. Of many rows it keeps only those
 * with the lowest hashes, which still tells whether held-out rows were trained on, but not which. */
#pragma once

#include "runtime/base/text.h"

enum { PT_MOST_RECORDED_ROWS = 1 << 17 };

typedef struct {
    uint64_t *hashes; /* sorted, once it is settled */
    int64_t count;
    uint64_t bound; /* it has only the hashes below this; 0: it has all */
    bool exists;
    bool has_redrawn; /* its run held out other rows than its seed drew, as earlier weights had seen those */
} pt_row_record;

pt_status pt_row_record_add(pt_row_record *record, uint64_t hash);
void pt_row_record_settle(pt_row_record *record);
/* Adds what an earlier run's has beyond this one's. Both are settled, and stay so. */
pt_status pt_row_record_merge(pt_row_record *record, const pt_row_record *earlier);
int64_t pt_row_record_count_distinct(const pt_row_record *record);
bool pt_row_record_has(const pt_row_record *record, uint64_t hash);
/* Whether it has one more of this row than were asked for so far. `asked` has a count for each hash. */
bool pt_row_record_take(const pt_row_record *record, uint64_t hash, int32_t *asked);
void pt_row_record_destroy(pt_row_record *record);

struct json_t *pt_row_record_document(const pt_row_record *record); /* or NULL */
pt_status pt_row_record_read(pt_row_record *record, const struct json_t *document);
