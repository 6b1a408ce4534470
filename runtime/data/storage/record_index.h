/* Finds records, which differ in size, by their row. The index is in the host's cache, as they are. */
#pragma once

#include "runtime/data/dataset.h"

/* Writes a record of `head.count` tokens. Its note has the cells, each with a zero byte after it. */
void pt_record_write(FILE *stream, pt_record head, const int32_t *tokens, const pt_cell *cells, int count);
const char *pt_record_note(const pt_record *record, int cell);

pt_status pt_records_index(pt_records *records); /* from their storage */
pt_status pt_records_list(pt_sample_set *set);   /* likewise, and its inputs become their hashes */

/* For one who reads them in their order: those that were passed leave this process's memory. */
const pt_record *pt_records_pass_to(const pt_records *records, int64_t row);
const pt_record *pt_set_pass_to(const pt_sample_set *set, int64_t row); /* through all of its shards */

/* Where some tokens lie. */
typedef struct {
    int64_t offset; /* in bytes */
    int32_t shard, count;
} pt_token_span;

/* These take rows in any order. */
pt_token_span pt_set_find_record(const pt_sample_set *set, int64_t row);
void pt_set_read_span(const pt_sample_set *set, pt_token_span span, int64_t *tokens); /* with PT_LEARNED */

pt_token_span pt_set_span_of(const pt_sample_set *set, int64_t row); /* for one who passes to that row */
