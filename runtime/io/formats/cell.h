/* A cell of a table, and numbers as spreadsheets write them: 1234.5, 1,234.5, 1 234,5 or 1.2E+03. */
#pragma once

#include "runtime/base/text.h"

#include <string.h>

/* Without its quotes and outer spaces. No zero byte ends it. */
typedef struct {
    const char *text;
    int64_t length;
} pt_cell;

/* In any letter case. */
PT_INLINE bool pt_cell_is(pt_cell cell, const char *text) {
    return (size_t)cell.length == strlen(text) && strncasecmp(cell.text, text, (size_t)cell.length) == 0;
}

pt_phrase pt_cell_text(pt_cell cell); /* for a message: short, and on one line */

/* A whole numeral has neither a point nor a comma, so it means the same in every country. */
typedef enum { PT_NO_NUMERAL, PT_WHOLE_NUMERAL, PT_MARKED_NUMERAL } pt_numeral_kind;

/* `mark` is '.' or ','. The other one, a space or an apostrophe may stand between thousands. */
pt_numeral_kind pt_numeral_read(pt_cell cell, char mark, double *value);
bool pt_cell_is_numeral(pt_cell cell); /* under either mark */
bool pt_cell_is_missing(pt_cell cell); /* it is empty, or says so, as NA does */
/* True and False, as pandas, R and spreadsheets write them, are 1 and 0. */
bool pt_cell_read_boolean(pt_cell cell, double *value);
/* What to do about a date, a percentage or an amount of money in place of a number; NULL for other text. */
const char *pt_cell_advice(pt_cell cell);
