/* A table as somebody saved it. This finds its delimiter, where it begins and whether it has a
 * header; where the file leaves that open, it refuses. */
#pragma once

#include "runtime/io/file.h"
#include "runtime/io/formats/csv.h"

typedef enum { PT_GUESS_HEADER, PT_WITH_HEADER, PT_WITHOUT_HEADER } pt_header_choice;
typedef enum { PT_GUESS_MARK, PT_DECIMAL_POINT, PT_DECIMAL_COMMA } pt_decimal_mark;

/* What is known before looking. */
typedef struct {
    pt_header_choice header;
    pt_decimal_mark decimal;
    pt_words names; /* a row with one of them is the header */
    bool may_have_one_column;
    bool is_read_as_in_format_1; /* which took a header such as 0,1,2,target for a row */
} pt_sheet_hints;

typedef struct {
    pt_file file;
    pt_csv rows;    /* at the first row of data */
    pt_words names; /* one for each column: "" where the header has none, and "1", "2" ... without a header */
    bool has_header;

    int64_t last_title_line; /* or 0 */
} pt_sheet;

/* It takes the file over, which is in UTF-8. */
pt_status pt_sheet_open(pt_sheet *sheet, pt_file *file, const pt_sheet_hints *hints);
/* Refuses a row of another width than the rest, unless it is blank. */
pt_status pt_sheet_read_row(pt_sheet *sheet);
void pt_sheet_close(pt_sheet *sheet);
