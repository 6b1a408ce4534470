#include "runtime/io/formats/csv.h"

#include <string.h>

PT_INLINE bool ends_cell(const pt_csv *csv, const char *next) {
    return next == csv->end || *next == csv->delimiter || *next == '\n' || *next == '\r' ||
           (*next == '\t' && csv->delimiter == ' ');
}

/* Eight bytes at a time. Subtracting 1 from each borrows first at a zero byte, and 14 at a line's end. */
PT_INLINE const char *find_end(const pt_csv *csv, const char *next) {
    const uint64_t ones = 0x0101010101010101;
    for (uint64_t word; csv->end - next >= (ptrdiff_t)sizeof word;) {
        memcpy(&word, next, sizeof word);
        uint64_t others = word ^ ones * (unsigned char)csv->delimiter;
        uint64_t suspects = (((others - ones) & ~others) | ((word - ones * ('\r' + 1)) & ~word)) & ones << 7;
        next += suspects ? __builtin_ctzll(suspects) / 8 : (int)sizeof word;
        if (suspects)
            break;
    }
    while (!ends_cell(csv, next))
        next++;
    return next;
}

PT_INLINE const char *skip_spaces(const pt_csv *csv, const char *next) {
    while (next < csv->end && (*next == ' ' || (*next == '\t' && csv->delimiter != '\t')))
        next++;
    return next;
}

/* 0, or the bytes of a space or a no-break space that is the cell's first or last character. */
PT_INLINE int space_at(pt_cell cell, bool at_end) {
    const char *edge = at_end ? cell.text + cell.length - 1 : cell.text;
    if (*edge == ' ' || *edge == '\t')
        return 1;
    return cell.length >= 2 && memcmp(edge - at_end, "\xC2\xA0", 2) == 0 ? 2 : 0;
}

PT_INLINE pt_cell trimmed(pt_cell cell) {
    for (int bytes; cell.length > 0 && (bytes = space_at(cell, false)) > 0;)
        cell = (pt_cell){cell.text + bytes, cell.length - bytes};
    for (int bytes; cell.length > 0 && (bytes = space_at(cell, true)) > 0;)
        cell.length -= bytes;
    return cell;
}

/* A cell that has quotes or line ends of its own keeps its opening quote, as a sign for unquote_cells. */
static pt_status read_quoted(pt_csv *csv, const char *quote, pt_cell *cell, int64_t *raw_bytes) {
    const char *next = quote + 1;
    int64_t first_line = csv->place.line;
    bool is_plain = true;
    for (; next < csv->end && (*next != '"' || (next + 1 < csv->end && next[1] == '"')); next++) {
        is_plain &= *next != '"' && *next != '\r';
        csv->place.line += *next == '\r' || (*next == '\n' && next[-1] != '\r');
        next += *next == '"';
    }
    if (next == csv->end)
        return PT_REFUSE("line %s: a quote is opened here and never closed", pt_text_number(first_line).text);
    csv->place.next = skip_spaces(csv, next + 1);
    if (!ends_cell(csv, next + 1) && !ends_cell(csv, csv->place.next))
        return PT_REFUSE(
            "line %s: text follows the closing quote of cell %d; within quotes, write a quote twice",
            pt_text_number(first_line).text, csv->count + 1);
    *cell = is_plain ? trimmed((pt_cell){quote + 1, next - quote - 1}) : (pt_cell){quote, next - quote};
    *raw_bytes += is_plain ? 0 : cell->length;
    return PT_OK;
}

static pt_status read_cell(pt_csv *csv, pt_cell *cell, int64_t *raw_bytes) {
    const char *start = skip_spaces(csv, csv->place.next), *next;
    csv->is_bare &= start == csv->end || *start != '"';
    if (start < csv->end && *start == '"')
        return read_quoted(csv, start, cell, raw_bytes);
    next = find_end(csv, start);
    csv->place.next = next;
    *cell = trimmed((pt_cell){start, next - start});
    if (cell->length > 0 && cell->text[0] == '"') /* behind a no-break space, which then is text too */
        *cell = (pt_cell){start, cell->text + cell->length - start};
    return PT_OK;
}

static pt_status unquote_cells(pt_csv *csv, int64_t raw_bytes) {
    free(csv->unquoted);
    PT_NEW(csv->unquoted, raw_bytes);
    char *to = csv->unquoted;
    for (pt_cell *cell = csv->cells; cell < csv->cells + csv->count; cell++) {
        if (cell->length == 0 || cell->text[0] != '"')
            continue;
        char *start = to;
        for (const char *from = cell->text + 1; from < cell->text + cell->length; from++) {
            from += *from == '"' || (*from == '\r' && from[1] == '\n');
            *to++ = (char)(*from == '\r' ? '\n' : *from);
        }
        *cell = trimmed((pt_cell){start, to - start});
    }
    return PT_OK;
}

/* Steps over what ends a cell, and says whether the row goes on. Python's csv ends lines in \r\r\n on
 * Windows. */
PT_INLINE bool pass_separator(pt_csv *csv) {
    const char *next = csv->delimiter == ' ' ? skip_spaces(csv, csv->place.next) : csv->place.next;
    ptrdiff_t left = csv->end - next;
    bool has_more = left > 0 && *next != '\n' && *next != '\r';
    csv->place.next = next + (has_more                                      ? csv->delimiter != ' '
                              : left >= 3 && memcmp(next, "\r\r\n", 3) == 0 ? 3
                              : left >= 2 && memcmp(next, "\r\n", 2) == 0   ? 2
                                                                            : left > 0);
    return has_more;
}

static pt_status read_cells(pt_csv *csv) {
    int64_t raw_bytes = 0;
    csv->line = csv->place.line;
    csv->is_blank = csv->is_bare = true;
    for (bool has_more = true; has_more; csv->count++) {
        if (csv->count == PT_MAX_COLUMNS)
            return PT_REFUSE("line %s has more than %s, which is the limit", pt_text_number(csv->line).text,
                             pt_text_counted(PT_MAX_COLUMNS, "column").text);
        if (csv->count == csv->capacity) {
            PT_GROW(csv->cells, csv->capacity);
            csv->capacity++;
        }
        PT_TRY(read_cell(csv, &csv->cells[csv->count], &raw_bytes));
        csv->is_blank &= csv->cells[csv->count].length == 0;
        has_more = pass_separator(csv);
    }
    csv->is_bare &= csv->is_blank && csv->count == 1;
    csv->place.line++;
    return raw_bytes > 0 ? unquote_cells(csv, raw_bytes) : PT_OK;
}

pt_status pt_csv_read_row(pt_csv *csv) {
    do {
        csv->count = 0;
        if (csv->place.next == csv->end)
            break;
        PT_TRY(read_cells(csv));
    } while (csv->is_blank && !csv->gives_blank_rows);
    return PT_OK;
}

void pt_csv_close(pt_csv *csv) {
    free(csv->cells);
    free(csv->unquoted);
    *csv = (pt_csv){0};
}

void pt_csv_write_cell(FILE *stream, const char *text) {
    pt_cell cell = {text, (int64_t)strlen(text)};
    bool is_formula =
        *text && strchr("=+-@\t\r", *text) && !pt_cell_is_numeral(cell) && !(strchr("+-", *text) && !text[1]);
    bool needs_quotes = strpbrk(text, ",;\t\"\r\n") != NULL;
    fputs(needs_quotes ? "\"" : "", stream);
    fputs(is_formula ? "'" : "", stream);
    for (; *text; text++) {
        if (*text == '"')
            fputc('"', stream);
        fputc(*text, stream);
    }
    fputs(needs_quotes ? "\"" : "", stream);
}
