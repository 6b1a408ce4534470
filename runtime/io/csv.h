/* Rows of delimited text, as RFC 4180 has them and as spreadsheets bend it: any line ending, blank rows, and
 * spaces round a cell. */
#pragma once

#include "runtime/text.h"

#include <stdio.h>
#include <string.h>

enum { PT_MAX_COLUMNS = 1 << 20 };

/* Without its quotes and outer spaces. No zero byte ends it. */
typedef struct {
    const char *text;
    int64_t length;
} pt_cell;

typedef struct {
    const char *next;
    int64_t line; /* from 1 */
} pt_csv_place;

/* Set the first three. Any place that it has had may be put back. */
typedef struct {
    pt_csv_place place;
    const char *end;
    char delimiter;
    pt_cell *cells; /* of the last row read */
    int count, capacity;
    int64_t line;       /* on which that row began */
    int64_t empty_rows; /* passed over so far: those with delimiters and nothing else */
    char *unquoted;
} pt_csv;

/* Reads the next row that isn't blank. At the end, that has no cells. */
pt_status pt_csv_read_row(pt_csv *csv);
void pt_csv_close(pt_csv *csv);

/* In any letter case. */
PT_INLINE bool pt_cell_is(pt_cell cell, const char *text) {
    return (size_t)cell.length == strlen(text) && strncasecmp(cell.text, text, (size_t)cell.length) == 0;
}

pt_phrase pt_cell_text(pt_cell cell); /* for a message: short, and on one line */

/* Quotes it where that is needed, and keeps a spreadsheet from taking it for a formula. */
void pt_csv_write_cell(FILE *stream, const char *text);
