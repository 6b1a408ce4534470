/* Rows of delimited text, as RFC 4180 has them and as spreadsheets bend it: any line ending, blank rows, and
 * spaces round a cell. */
#pragma once

#include "runtime/io/formats/cell.h"

#include <stdio.h>

enum { PT_MAX_COLUMNS = 1 << 20 };

typedef struct {
    const char *next;
    int64_t line; /* from 1 */
} pt_csv_place;

/* Set the first three. Any place that it has had may be put back. */
typedef struct {
    pt_csv_place place;
    const char *end;
    char delimiter; /* a space stands for any run of spaces and tabs */
    pt_cell *cells; /* of the last row read */
    int count, capacity;
    int64_t line;           /* on which that row began */
    bool gives_blank_rows;  /* its owner may set this */
    bool is_blank, is_bare; /* that row has only empty cells; it has not even a delimiter or a quote */
    char *unquoted;
} pt_csv;

/* Reads the next row, passing over blank ones unless it gives them. At the end, that has no cells. */
pt_status pt_csv_read_row(pt_csv *csv);
void pt_csv_close(pt_csv *csv);

/* Of the last row read. A blank one may lack it. */
PT_INLINE pt_cell pt_csv_cell(const pt_csv *csv, int place) {
    return place < csv->count ? csv->cells[place] : (pt_cell){"", 0};
}

/* Quotes it where that is needed, and keeps a spreadsheet from taking it for a formula. */
void pt_csv_write_cell(FILE *stream, const char *text);
