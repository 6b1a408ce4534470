#include "runtime/data/table/joining.h"

#include "runtime/data/table/reading.h"
#include "runtime/io/spill.h"
#include "runtime/io/unicode.h"

#include <ctype.h>
#include <string.h>

typedef struct {
    const pt_data_options *options;
    const pt_words *paths;
    pt_sheet first, next;
    pt_joined_tables *origins;
    FILE *stream;
    int64_t line; /* that is written next */
} joining;

static void copy_lines(joining *joining, const pt_file *file, const char *text) {
    const char *end = (const char *)file->bytes + file->size;
    bool lacks_end = text < end && end[-1] != '\n' && end[-1] != '\r';
    for (int64_t evicted = 0; text < end && !ferror(joining->stream);) {
        const char *stop = text + pt_min(end - text, 64 * PT_KIB);
        fwrite(text, 1, (size_t)(stop - text), joining->stream);
        for (; text < stop; text++)
            joining->line += *text == '\n' || (*text == '\r' && (text + 1 == end || text[1] != '\n'));
        pt_file_pass(file, text, &evicted);
    }
    fputs(lacks_end ? "\n" : "", joining->stream);
    joining->line += lacks_end;
    pt_file_evict(file);
}

static pt_status compare_columns(const pt_sheet *sheet, const pt_sheet *first, const char *first_path) {
    if (sheet->names.count != first->names.count || sheet->rows.delimiter != first->rows.delimiter)
        return PT_REFUSE("it has %s, and %s has %d%s", pt_text_counted(sheet->names.count, "column").text,
                         first_path, first->names.count,
                         sheet->rows.delimiter != first->rows.delimiter ? ", with another delimiter" : "");
    for (int i = 0; i < sheet->names.count && sheet->has_header; i++)
        if (strcmp(sheet->names.items[i], first->names.items[i]) != 0)
            return PT_REFUSE("its column %d is '%.60s', and that of %s is '%.60s'; shards have the same "
                             "columns, in one order",
                             i + 1, sheet->names.items[i], first_path, first->names.items[i]);
    return PT_OK;
}

/* A later shard may lack the header, as `split` leaves it. */
static pt_status open_sheet(joining *joining, const char *path, pt_sheet *sheet) {
    const pt_data_options *options = joining->options;
    const pt_sheet *first = &joining->first;
    pt_sheet_hints hints = {options->header, options->decimal, options->label,
                            sheet == first || first->names.count == 1};
    if (sheet != first) {
        hints.header = first->has_header ? PT_GUESS_HEADER : PT_WITHOUT_HEADER;
        hints.names = first->has_header ? first->names : (pt_words){0};
    }
    pt_file file = {0};
    pt_status status = pt_data_file_read(options, path, true, &file);
    if (status == PT_OK)
        status = pt_unicode_decode(&file, options->encoding);
    if (status == PT_OK)
        status = pt_sheet_open(sheet, &file, &hints);
    pt_file_close(&file);
    return status;
}

static pt_status add_shard(joining *joining, const char *path) {
    pt_joined_tables *origins = joining->origins;
    pt_sheet *sheet = origins->count == 0 ? &joining->first : &joining->next;
    PT_TRY(open_sheet(joining, path, sheet));
    pt_csv_place start = sheet->rows.place;
    if (origins->count == 0)
        start = (pt_csv_place){(const char *)sheet->file.bytes + pt_unicode_mark_bytes(&sheet->file), 1};
    else
        PT_TRY(compare_columns(sheet, &joining->first, origins->items[0].path));
    origins->items[origins->count++] =
        (struct pt_joined_table){path, joining->line, start.line, sheet->file.has_known_header};
    copy_lines(joining, &sheet->file, start.next);
    return PT_OK;
}

/* Its notes are the origins, whose paths mean nothing to another process. */
static pt_status write_joined(void *context, FILE *stream) {
    joining *joining = context;
    const pt_words *paths = joining->paths;
    joining->stream = stream;
    fputs("\xEF\xBB\xBF", stream); /* whatever data.encoding says of the shards */
    pt_status status = PT_OK;
    for (int i = 0; i < paths->count && status == PT_OK; i++) {
        status = PT_AT(add_shard(joining, paths->items[i]), "%s", paths->items[i]);
        pt_sheet_close(&joining->next);
    }
    pt_sheet_close(&joining->first);
    pt_spill_write_notes(stream, joining->origins->items,
                         paths->count * (int64_t)sizeof *joining->origins->items);
    return status;
}

static uint64_t key_of(const pt_data_options *options, const pt_words *paths, int64_t *bytes) {
    uint64_t key =
        pt_spill_key(1 + options->header, options->encoding ? options->encoding : "", options->decimal);
    for (int i = 0; i < options->label.count; i++)
        key = pt_spill_key(key, options->label.items[i], 0);
    for (int i = 0; i < options->ignore.count; i++)
        key = pt_spill_key(key, options->ignore.items[i], 1);
    for (int64_t i = 0, size; i < paths->count; i++) {
        key = pt_spill_key(key, "shard", pt_path_stamp(paths->items[i], &size));
        *bytes += size;
    }
    return key;
}

pt_status pt_tables_join(const pt_data_options *options, const pt_words *paths, pt_joined_tables *origins,
                         pt_file *joined) {
    PT_NEW(origins->items, paths->count);
    int64_t bytes = 0;
    uint64_t key = key_of(options, paths, &bytes);
    PT_TRY(pt_spill_if(bytes > PT_TINY_FILE, key, write_joined,
                       &(joining){options, paths, .origins = origins, .line = 1}, joined));
    origins->count = paths->count;
    memcpy(origins->items, pt_spill_take_notes(joined), (size_t)paths->count * sizeof *origins->items);
    for (int i = 0; i < paths->count; i++)
        origins->items[i].path = paths->items[i];
    joined->has_known_header = origins->items[0].has_known_header;
    return PT_OK;
}

pt_status pt_tables_locate(const pt_joined_tables *origins, pt_status status) {
    char message[PT_MESSAGE_SIZE] = "";
    FILE *stream =
        status == PT_REFUSED && origins->count > 0 ? fmemopen(message, sizeof message - 1, "w") : NULL;
    if (!stream)
        return status;
    for (const char *next = pt_error_message(); *next;) {
        if (strncmp(next, "line ", 5) != 0 || !isdigit((unsigned char)next[5])) {
            fputc(*next++, stream);
            continue;
        }
        int64_t line = 0;
        for (next += 5; isdigit((unsigned char)*next) || (*next == ',' && isdigit((unsigned char)next[1]));
             next++)
            line = *next == ',' ? line : line % INT32_MAX * 10 + (*next - '0');
        const struct pt_joined_table *origin = &origins->items[origins->count - 1];
        while (origin > origins->items && origin->line > line)
            origin--;
        fprintf(stream, "line %s of %s", pt_text_number(line - origin->line + origin->own_line).text,
                origin->path);
    }
    fclose(stream);
    pt_error_set("%s", message);
    return status;
}
