#include "runtime/data/text/passages.h"

#include "runtime/data/labels.h"
#include "runtime/data/storage/paging.h"
#include "runtime/data/storage/record_index.h"
#include "runtime/io/formats/json_lines.h"
#include "runtime/io/spill.h"
#include "runtime/io/unicode.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

/* The fields that are read. A passage's note has all but the first, each with a zero byte after it. */
enum { TEXT, ID, FIRST_LABEL, MOST_FIELDS = FIRST_LABEL + 4096 };

typedef struct {
    const pt_dataset *dataset;
    const char *path;
    pt_file *file;
    pt_words names; /* of the fields */
    pt_sheet sheet;
    pt_token_list tokens;
    FILE *stream;
    pt_task_progress progress;
    int64_t evicted;
    pt_cell cells[MOST_FIELDS];
    int places[MOST_FIELDS]; /* in a table, or -1 */
    char numerals[MOST_FIELDS][32];
} reader;

static const char *text_name(const pt_data_options *options) {
    return options->text ? options->text : "text";
}

static int count_labels(const pt_data_options *options) {
    return options->lacks_labels ? 0 : (int)pt_max(options->label.count, 1);
}

/* A table without such a column holds tokens. */
bool pt_passages_recognise(const pt_data_options *options, const char *path, const pt_file *file) {
    if (!options->has_tokens || (!options->classifies_text && options->label.count == 0))
        return false;
    if (options->needs_texts || options->text || pt_json_lines_recognise(path, file))
        return true;
    pt_phrase start = {""}; /* without zero bytes, for any width of Unicode */
    for (int64_t i = 0, length = 0;
         i < file->size && length + 1 < (int64_t)sizeof start.text && file->bytes[i] != '\n'; i++)
        if (file->bytes[i])
            start.text[length++] = (char)file->bytes[i];
    return strcasestr(start.text, "text") != NULL;
}

/* The most tokens that a text keeps. A model without positions has its training's length. */
static int64_t longest_of(const pt_dataset *dataset) {
    const pt_data_options *options = dataset->options;
    return options->context > 0                                 ? options->context
           : options->positions > 0                             ? options->positions
           : options->inherited && pt_data_are_settled(options) ? pt_shape_last(dataset->schema.shape)
                                                                : INT32_MAX;
}

static pt_status encode(reader *reader, pt_cell text) {
    pt_bpe *bpe = reader->dataset->options->bpe;
    const pt_token_list none = {0}, *before = bpe ? pt_bpe_affix(bpe, false) : &none,
                        *after = bpe ? pt_bpe_affix(bpe, true) : &none;
    pt_token_list *tokens = &reader->tokens;
    int64_t room = longest_of(reader->dataset) - after->count;
    if (room <= before->count)
        return PT_REFUSE("data.context leaves no room beside the tokenizer's own tokens");
    tokens->count = 0;
    PT_TRY(pt_token_list_append(tokens, before->items, before->count));
    if (bpe)
        PT_TRY(pt_bpe_encode(bpe, text.text, text.length, pt_token_list_append, tokens));
    for (int64_t i = 0; !bpe && i < pt_min(text.length, room); i++)
        PT_TRY(pt_token_list_append(tokens, &(int32_t){(unsigned char)text.text[i]}, 1));
    tokens->count = pt_min(tokens->count, room);
    PT_TRY(pt_token_list_append(tokens, after->items, after->count));
    return tokens->count > 0 ? PT_OK : PT_REFUSE("its text is empty");
}

static pt_status write_passage(reader *reader, int64_t line, const pt_file *file, const char *place) {
    enum { LONGEST_NOTE = 1 << 20 };
    const pt_cell *cells = reader->cells;
    int64_t bytes = 0;
    for (int i = ID; i < reader->names.count; i++) {
        bytes += cells[i].length + 1;
        if (i >= FIRST_LABEL && (cells[i].length == 0 || pt_cell_is(cells[i], "nan")))
            return PT_REFUSE("its %s is missing; fill it in, or leave the row out", reader->names.items[i]);
        if (bytes > LONGEST_NOTE || memchr(cells[i].text, 0, (size_t)cells[i].length))
            return PT_REFUSE("its %s is too long for a name, or holds a zero byte", reader->names.items[i]);
    }
    PT_TRY(encode(reader, cells[TEXT]));
    pt_record_write(reader->stream, (pt_record){(int32_t)reader->tokens.count, (int32_t)line},
                    reader->tokens.items, cells + ID, reader->names.count - ID);
    pt_file_pass(file, place, &reader->evicted);
    pt_task_progress_tell(&reader->progress,
                          (double)(place - (const char *)file->bytes) / (double)file->size);
    return PT_OK;
}

static pt_status refuse_field(const reader *reader, int field, const char *kind, const char *present) {
    return PT_REFUSE("it has no %s '%.60s', but only: %s. data.%s names the one with the %s", kind,
                     reader->names.items[field], present, field == TEXT ? "text" : "label",
                     field == TEXT ? "texts" : "labels");
}

/* In any letter case, as a table's column is found. */
static const json_t *find_field(json_t *object, const char *name) {
    const char *key;
    json_t *value, *exact = pt_json_field(object, name);
    json_object_foreach (object, key, value)
        if (!exact && !json_is_null(value) && strcasecmp(key, name) == 0)
            return value;
    return exact;
}

static pt_status take_fields(reader *reader, json_t *object) {
    for (int i = 0; i < reader->names.count; i++) {
        const json_t *value = find_field(object, reader->names.items[i]);
        char *numeral = reader->numerals[i];
        if (!value && i != ID)
            return refuse_field(reader, i, "field", pt_json_list_fields(object).text);
        *numeral = '\0';
        if (json_is_integer(value))
            snprintf(numeral, sizeof *reader->numerals, "%lld", json_integer_value(value));
        else if (json_is_real(value) || json_is_boolean(value))
            snprintf(numeral, sizeof *reader->numerals, "%.17g",
                     json_real_value(value) + json_is_true(value));
        if (!json_is_string(value) && i != ID && (i == TEXT || !*numeral))
            return PT_REFUSE("its %s isn't a string%s", reader->names.items[i],
                             i == TEXT ? "" : " or a number");
        reader->cells[i] = json_is_string(value)
                               ? (pt_cell){json_string_value(value), (int64_t)json_string_length(value)}
                               : (pt_cell){numeral, (int64_t)strlen(numeral)};
    }
    return PT_OK;
}

static pt_status write_objects(reader *reader) {
    for (pt_json_lines lines = pt_json_lines_of(reader->file);
         !ferror(reader->stream) && pt_json_lines_next(&lines);) {
        json_t *object;
        pt_status status = pt_json_lines_parse(&lines, &object);
        if (status == PT_OK)
            status = take_fields(reader, object);
        if (status == PT_OK)
            status = write_passage(reader, lines.number, reader->file, lines.next);
        json_decref(object);
        PT_TRY_AT(status, "line %s", pt_text_number(lines.number).text);
    }
    return PT_OK;
}

static pt_status find_columns(reader *reader) {
    const pt_words *columns = &reader->sheet.names;
    pt_phrase present = {""};
    for (int column = 0; column < pt_min(columns->count, 12); column++)
        pt_phrase_append(&present, "%s%.30s", column > 0 ? ", " : "", columns->items[column]);
    for (int i = 0; i < reader->names.count; i++) {
        reader->places[i] = -1;
        for (int column = 0; column < columns->count; column++) {
            if (strcasecmp(columns->items[column], reader->names.items[i]) != 0)
                continue;
            if (reader->places[i] >= 0 && i != ID)
                return PT_REFUSE("two of its columns are named '%.60s'", reader->names.items[i]);
            reader->places[i] = column;
        }
        if (reader->places[i] < 0 && i != ID)
            return refuse_field(reader, i, "column", present.text);
    }
    return PT_OK;
}

static pt_status write_rows(reader *reader) {
    const pt_data_options *options = reader->dataset->options;
    pt_sheet *sheet = &reader->sheet;
    PT_TRY(pt_sheet_open(sheet, reader->file,
                         &(pt_sheet_hints){options->header, options->decimal, reader->names, true}));
    PT_TRY(find_columns(reader));
    pt_csv *rows = &sheet->rows;
    rows->gives_blank_rows = true;
    for (int64_t blanks = 0; !ferror(reader->stream);) {
        PT_TRY(pt_sheet_read_row(sheet));
        if (rows->count == 0)
            break;
        /* Without a label, an empty row holds a text's place, unless only such rows follow. */
        blanks += rows->is_blank && options->lacks_labels && (!rows->is_bare || sheet->names.count == 1);
        if (rows->is_blank && (rows->is_bare || sheet->names.count > 1))
            continue;
        for (blanks -= rows->is_blank && options->lacks_labels; blanks >= 0; blanks--) {
            for (int i = 0; i < reader->names.count; i++)
                reader->cells[i] = blanks > 0 || reader->places[i] < 0 ? (pt_cell){""}
                                                                       : pt_csv_cell(rows, reader->places[i]);
            int64_t line = rows->line - blanks;
            PT_TRY_AT(write_passage(reader, line, &sheet->file, rows->place.next), "line %s",
                      pt_text_number(line).text);
        }
        blanks = 0;
    }
    return PT_OK;
}

static pt_status write_passages(void *context, FILE *stream) {
    reader *reader = context;
    reader->stream = stream;
    pt_status status =
        (pt_json_lines_recognise(reader->path, reader->file) ? write_objects : write_rows)(reader);
    pt_task_progress_tell(&reader->progress, 1);
    return status;
}

static pt_status read_with(reader *reader, pt_sample_set *set) {
    const pt_data_options *options = reader->dataset->options;
    if (options->label.count > MOST_FIELDS - FIRST_LABEL)
        return PT_REFUSE("a text has at most %d labels", MOST_FIELDS - FIRST_LABEL);
    if (pt_unicode_decode(reader->file, options->encoding) != PT_OK)
        return PT_REFUSE("%s; save it as UTF-8 or set data.encoding", pt_error_message());
    PT_TRY(pt_words_append(&reader->names, text_name(options)));
    PT_TRY(pt_words_append(&reader->names, "id"));
    for (int i = 0; i < count_labels(options); i++)
        PT_TRY(pt_words_append(&reader->names, options->label.count > 0 ? options->label.items[i] : "label"));
    uint64_t facts[] = {options->bpe ? pt_bpe_stamp(options->bpe) : 0, (uint64_t)longest_of(reader->dataset),
                        options->header, 0};
    for (int i = 0; i < reader->names.count; i++)
        facts[3] = XXH3_64bits_withSeed(reader->names.items[i], strlen(reader->names.items[i]), facts[3]);
    PT_TRY(pt_spill(pt_spill_key(reader->file->stamp, "passages", XXH3_64bits(facts, sizeof facts)),
                    write_passages, reader, &set->records.storage));
    set->kind = PT_PASSAGE_ROWS;
    return pt_records_list(set);
}

pt_status pt_passages_read(const pt_dataset *dataset, pt_file *file, pt_sample_set *set) {
    reader *reader;
    PT_NEW(reader, 1);
    reader->dataset = dataset;
    reader->path = set->path;
    reader->file = file;
    reader->progress = (pt_task_progress){dataset->options->listener, "tokenizing"};
    pt_status status = read_with(reader, set);
    pt_words_destroy(&reader->names);
    pt_sheet_close(&reader->sheet);
    free(reader->tokens.items);
    free(reader);
    return status;
}

static const char *first_label_of(const pt_record *passage) {
    return pt_record_note(passage, FIRST_LABEL - ID);
}

static bool read_number(const pt_data_options *options, const char *text, double *number) {
    pt_cell cell = {text, (int64_t)strlen(text)};
    return pt_cell_read_boolean(cell, number) ||
           pt_numeral_read(cell, options->decimal == PT_DECIMAL_COMMA ? ',' : '.', number) != PT_NO_NUMERAL;
}

static bool has_names(const pt_dataset *dataset, const pt_sample_set *set) {
    const pt_data_options *options = dataset->options;
    if (options->label_kind == PT_REAL_LABELS || options->label.count > 1)
        return false;
    bool has_any =
        dataset->learns_classes ? options->categorical.count > 0 : dataset->schema.classes.count > 0;
    for (int64_t row = 0; row < set->records.count && !has_any && dataset->learns_classes; row++)
        has_any = !read_number(options, first_label_of(pt_set_pass_to(set, row)), &(double){0});
    return has_any;
}

/* `classes` is NULL where the labels are numbers. */
static pt_status read_label(const pt_dataset *dataset, pt_lexicon *classes, const char *text, double *label) {
    int number = PT_UNKNOWN_NAME;
    if (classes)
        PT_TRY(pt_lexicon_find(classes, text, &number));
    *label = number;
    if (number != PT_UNKNOWN_NAME ||
        ((!classes || dataset->schema.are_classes_numbered) && read_number(dataset->options, text, label)))
        return PT_OK;
    return classes ? pt_refuse_class(dataset, text) : PT_REFUSE("its label '%.60s' is not a number", text);
}

typedef struct {
    const pt_dataset *dataset;
    const pt_sample_set *set;
    pt_lexicon classes; /* without names where the labels are numbers */
} labelling;

/* Without a stream, it only shows them to the lexicon. */
static pt_status write_labels(void *context, FILE *stream) {
    labelling *labelling = context;
    const pt_sample_set *set = labelling->set;
    for (int64_t row = 0; row < set->records.count; row++) {
        const pt_record *passage = pt_set_pass_to(set, row);
        const char *field = first_label_of(passage);
        for (int i = 0; i < count_labels(labelling->dataset->options); i++, field += strlen(field) + 1) {
            double label;
            PT_TRY_AT(read_label(labelling->dataset, labelling->classes.names ? &labelling->classes : NULL,
                                 field, &label),
                      "%s: line %s", pt_paging_find_shard(set, passage)->path,
                      pt_text_number(passage->line).text);
            if (stream)
                fwrite_unlocked(&label, sizeof label, 1, stream);
        }
    }
    return PT_OK;
}

static pt_status learn_classes(labelling *labelling, pt_schema *schema) {
    PT_TRY(pt_lexicon_open(&labelling->classes, &schema->classes, schema->case_rule, true));
    PT_TRY(write_labels(labelling, NULL));
    PT_TRY(pt_lexicon_settle(&labelling->classes));
    pt_lexicon_close(&labelling->classes);
    pt_renumbering sorted = {0};
    pt_status status = pt_names_sort(&schema->classes, NULL, &sorted);
    free(sorted.numbers);
    return status;
}

static pt_status fill_labels(labelling *labelling, pt_dataset *dataset, pt_sample_set *set) {
    pt_schema *schema = &dataset->schema;
    bool is_named = has_names(dataset, set);
    if (is_named && dataset->learns_classes)
        PT_TRY(learn_classes(labelling, schema));
    if (is_named)
        PT_TRY(pt_lexicon_open(&labelling->classes, &schema->classes, schema->case_rule, false));
    uint64_t stamp =
        pt_lexicon_stamp(&labelling->classes, 2 * dataset->options->decimal + schema->are_classes_numbered);
    pt_array *labels = &set->labels;
    *labels = (pt_array){NULL, PT_F64, PT_SHAPE(set->records.count, count_labels(dataset->options))};
    PT_TRY(pt_spill_if(pt_array_bytes(labels) > PT_SMALL_FILE,
                       pt_spill_key(set->inputs.storage.stamp, "labels", stamp), write_labels, labelling,
                       &labels->storage));
    labels->data = labels->storage.bytes;
    return PT_OK;
}

static bool has_ids(const pt_sample_set *set) {
    for (int64_t row = 0; row < set->records.count; row++)
        if (*pt_record_note(pt_set_pass_to(set, row), 0))
            return true;
    return false;
}

pt_status pt_passages_read_labels(pt_dataset *dataset, pt_sample_set *set) {
    if (dataset->options->lacks_labels)
        return has_ids(set) ? pt_words_append(&set->headings, "id") : PT_OK;
    labelling labelling = {dataset, set};
    pt_status status = fill_labels(&labelling, dataset, set);
    pt_lexicon_close(&labelling.classes);
    return status;
}

pt_status pt_passages_choose_shape(pt_dataset *dataset) {
    const pt_data_options *options = dataset->options;
    if (options->shape.rank > 0)
        return PT_REFUSE("texts have no data.shape; data.context gives their length");
    int64_t length = options->context > 0 || (options->positions == 0 && longest_of(dataset) < INT32_MAX)
                         ? longest_of(dataset)
                         : 1;
    for (int is_test = 0; is_test < 2; is_test++) {
        const pt_sample_set *set = is_test ? &dataset->test_set : &dataset->train_set;
        for (int64_t row = 0; row < set->records.count; row++)
            length = pt_max(length, pt_set_pass_to(set, row)->count);
    }
    dataset->shape = PT_SHAPE(length);
    return PT_OK;
}

void pt_passage_read_tokens(const pt_dataset *dataset, const pt_sample_set *set, int64_t row,
                            int64_t *tokens) {
    pt_token_span span = pt_set_find_record(set, row);
    pt_set_read_span(set, span, tokens);
    for (int64_t i = span.count; i < dataset->shape.size[0]; i++)
        tokens[i] = pt_max(dataset->options->padding_token, 0);
}
