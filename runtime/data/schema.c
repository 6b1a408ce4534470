#include "runtime/data/schema.h"

enum { FORMAT = 2 };

static const char *const role_names[] = {"numbers", "categories", "labels", "ignored", NULL};
static const char *const range_names[] = {"small", "large", "bytes", NULL};
static const char *const label_names[] = {"classes", "reals", "probabilities", NULL};
static const char *const case_names[] = {"auto", "ignore", "match", "bytes", NULL};
static const char *const background_names[] = {"white", "black", "none", NULL};

static const char *const mask_names[] = {"none", "ignored", "one", NULL};

static json_t *words_document(const pt_words *words) {
    json_t *list = words->count > 0 ? json_array() : NULL;
    for (int i = 0; i < words->count; i++)
        json_array_append_new(list, json_string(words->items[i]));
    return list;
}

static json_t *reals_document(const pt_reals *reals) {
    json_t *list = reals->count > 0 ? json_array() : NULL;
    for (int i = 0; i < reals->count; i++)
        json_array_append_new(list, json_real(reals->items[i]));
    return list;
}

static json_t *columns_document(const pt_columns *columns) {
    if (columns->count == 0)
        return NULL;
    json_t *list = json_array();
    for (const pt_column *column = columns->items; column < columns->items + columns->count; column++)
        json_array_append_new(list, json_pack("{s:s, s:s, s:o*, s:o*}", "name", column->name, "role",
                                              role_names[column->role], "categories",
                                              words_document(&column->categories), "means",
                                              reals_document(&column->means)));
    return json_pack("{s:b, s:b, s:o}", "header", columns->are_named, "decimal_commas",
                     columns->has_decimal_commas, "columns", list);
}

static json_t *scaling_document(const pt_scaling *scaling) {
    return scaling->means.count == 0
               ? NULL
               : json_pack("{s:o, s:o, s:I}", "means", reals_document(&scaling->means), "deviations",
                           reals_document(&scaling->deviations), "run", (json_int_t)scaling->run);
}

json_t *pt_schema_document(const pt_schema *schema) {
    json_t *shape = json_array();
    for (int axis = 0; axis < schema->shape.rank; axis++)
        json_array_append_new(shape, json_integer(schema->shape.size[axis]));
    json_t *document = json_pack(
        "{s:i, s:o, s:s, s:s, s:f, s:I, s:o*, s:o*, s:o*, s:o*, s:o*, s:s*}", "format",
        schema->is_format_1 ? 1 : FORMAT, "shape", shape, "inputs", range_names[schema->range], "labels",
        label_names[schema->label_kind], "validation", schema->validation, "seed", (json_int_t)schema->seed,
        "table", columns_document(&schema->columns), "label_table", columns_document(&schema->label_columns),
        "classes", words_document(&schema->classes), "input_scaling", scaling_document(&schema->inputs),
        "label_scaling", scaling_document(&schema->labels), "tokenizer", schema->tokenizer);
    json_object_update_new(document,
                           json_pack("{s:b, s:s, s:s, s:b, s:b, s:I, s:I, s:o*}", "labels_scaled_by_default",
                                     schema->hides_label_scaling, "case", case_names[schema->case_rule],
                                     "background", background_names[schema->background], "numbered_classes",
                                     schema->are_classes_numbered, "pixel_classes", schema->has_pixel_classes,
                                     "text_tokens", (json_int_t)schema->text_tokens, "longest_context",
                                     (json_int_t)schema->longest_context, "trained_rows",
                                     pt_row_record_document(&schema->trained_rows)));
    json_object_update_new(document,
                           json_pack("{s:b, s:b, s:f, s:s}", "stretches", schema->framing.stretches,
                                     "bicubic", schema->framing.is_bicubic, "crop_scale",
                                     schema->framing.scale, "white_in_masks", mask_names[schema->mask_rule]));
    return document;
}

static pt_status check(bool is_sound) {
    return is_sound ? PT_OK : PT_REFUSE("what it records of its training data is damaged");
}

static pt_status read_words(const json_t *list, pt_words *words) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *text = json_string_value(json_array_get(list, i));
        PT_TRY(check(text));
        PT_TRY(pt_words_append(words, text));
    }
    return PT_OK;
}

static pt_status read_reals(const json_t *list, pt_reals *reals) {
    PT_NEW(reals->items, json_array_size(list));
    for (; (size_t)reals->count < json_array_size(list); reals->count++) {
        const json_t *number = json_array_get(list, (size_t)reals->count);
        PT_TRY(check(json_is_number(number)));
        reals->items[reals->count] = json_number_value(number);
    }
    return PT_OK;
}

static pt_status read_choice(const json_t *document, const char *key, const char *const *names, int *index) {
    const char *name = json_string_value(json_object_get(document, key));
    return check(name && pt_parse_choice(name, names, index) == PT_OK);
}

static pt_status read_column(const json_t *document, pt_column *column) {
    const char *name = json_string_value(json_object_get(document, "name"));
    int index = 0;
    PT_TRY(check(name));
    PT_TRY(read_choice(document, "role", role_names, &index));
    column->role = (pt_column_role)index;
    PT_TRY(pt_text_set(&column->name, "%s", name));
    PT_TRY(read_words(json_object_get(document, "categories"), &column->categories));
    PT_TRY(read_reals(json_object_get(document, "means"), &column->means));
    return check(column->means.count ==
                 (column->role == PT_CATEGORIES ? column->categories.count : column->role == PT_NUMBERS));
}

static pt_status read_columns(const json_t *document, pt_columns *columns) {
    const json_t *list = json_object_get(document, "columns");
    columns->are_named = json_is_true(json_object_get(document, "header"));
    columns->has_decimal_commas = json_is_true(json_object_get(document, "decimal_commas"));
    PT_NEW(columns->items, json_array_size(list));
    for (size_t i = 0; i < json_array_size(list); i++)
        PT_TRY(read_column(json_array_get(list, i), &columns->items[columns->count++]));
    return PT_OK;
}

static pt_status read_scaling(const json_t *document, pt_scaling *scaling) {
    PT_TRY(read_reals(json_object_get(document, "means"), &scaling->means));
    PT_TRY(read_reals(json_object_get(document, "deviations"), &scaling->deviations));
    scaling->run = json_integer_value(json_object_get(document, "run"));
    for (int i = 0; i < scaling->deviations.count; i++)
        PT_TRY(check(scaling->deviations.items[i] > 0));
    return check(scaling->means.count == scaling->deviations.count &&
                 (scaling->means.count == 0 || (scaling->run > 0 && scaling->run <= PT_MAX_ELEMENTS)));
}

/* What weights of format 1 don't say. */
static pt_status read_additions(pt_schema *schema, const json_t *document) {
    int case_rule = PT_MATCH_BYTES, background = PT_AS_IN_FORMAT_1, mask_rule = PT_NO_MASKS;
    if (!schema->is_format_1) {
        PT_TRY(read_choice(document, "case", case_names, &case_rule));
        PT_TRY(read_choice(document, "background", background_names, &background));
    }
    if (json_object_get(document, "white_in_masks"))
        PT_TRY(read_choice(document, "white_in_masks", mask_names, &mask_rule));
    schema->mask_rule = (pt_mask_rule)mask_rule;
    schema->framing = (pt_framing){json_is_true(json_object_get(document, "stretches")),
                                   json_is_true(json_object_get(document, "bicubic")),
                                   json_number_value(json_object_get(document, "crop_scale"))};
    PT_TRY(check(schema->framing.scale == 0 ||
                 (schema->framing.scale >= 1 && schema->framing.scale <= PT_LARGEST_CROP_SCALE)));
    schema->case_rule = (pt_case_rule)case_rule;
    schema->background = (pt_background)background;
    schema->are_classes_numbered = json_is_true(json_object_get(document, "numbered_classes"));
    schema->hides_label_scaling = json_is_true(json_object_get(document, "labels_scaled_by_default"));
    schema->has_pixel_classes = json_is_true(json_object_get(document, "pixel_classes"));
    schema->text_tokens = json_integer_value(json_object_get(document, "text_tokens"));
    schema->longest_context = json_integer_value(json_object_get(document, "longest_context"));
    return pt_row_record_read(&schema->trained_rows, json_object_get(document, "trained_rows"));
}

pt_status pt_schema_read(pt_schema *schema, const json_t *document) {
    json_int_t format = json_integer_value(json_object_get(document, "format"));
    if (format > FORMAT)
        return PT_REFUSE(
            "it records its training data in format %lld, and ptrain %s reads up to %d; use a newer ptrain",
            (long long)format, PTRAIN_VERSION, FORMAT);
    const json_t *shape = json_object_get(document, "shape");
    PT_TRY(check(format > 0 && json_array_size(shape) < PT_MAX_RANK));
    for (size_t axis = 0; axis < json_array_size(shape); axis++)
        schema->shape.size[schema->shape.rank++] = json_integer_value(json_array_get(shape, axis));
    PT_TRY(check(pt_shape_check(schema->shape) == PT_OK && pt_shape_count(schema->shape) > 0));
    schema->is_format_1 = format == 1;
    PT_TRY(read_additions(schema, document));
    int range = 0, label_kind = 0;
    PT_TRY(read_choice(document, "inputs", range_names, &range));
    PT_TRY(read_choice(document, "labels", label_names, &label_kind));
    schema->range = (pt_input_range)range;
    schema->label_kind = (pt_label_kind)label_kind;
    schema->validation = json_number_value(json_object_get(document, "validation"));
    schema->seed = json_integer_value(json_object_get(document, "seed"));
    PT_TRY(read_columns(json_object_get(document, "table"), &schema->columns));
    PT_TRY(read_columns(json_object_get(document, "label_table"), &schema->label_columns));
    PT_TRY(read_words(json_object_get(document, "classes"), &schema->classes));
    PT_TRY(read_scaling(json_object_get(document, "input_scaling"), &schema->inputs));
    PT_TRY(read_scaling(json_object_get(document, "label_scaling"), &schema->labels));
    const char *tokenizer = json_string_value(json_object_get(document, "tokenizer"));
    return tokenizer ? pt_text_set(&schema->tokenizer, "%s", tokenizer) : PT_OK;
}

bool pt_column_is_input(const pt_column *column) {
    return column->role == PT_NUMBERS || column->role == PT_CATEGORIES;
}

void pt_columns_destroy(pt_columns *columns) {
    for (int i = 0; i < columns->count; i++) {
        free(columns->items[i].name);
        pt_words_destroy(&columns->items[i].categories);
        free(columns->items[i].means.items);
    }
    free(columns->items);
    *columns = (pt_columns){0};
}

void pt_scaling_destroy(pt_scaling *scaling) {
    free(scaling->means.items);
    free(scaling->deviations.items);
    *scaling = (pt_scaling){0};
}

void pt_schema_forget_labels(pt_schema *schema) {
    pt_columns_destroy(&schema->label_columns);
    pt_words_destroy(&schema->classes);
    schema->are_classes_numbered = false;
    schema->mask_rule = PT_NO_MASKS;
    pt_scaling_destroy(&schema->labels);
}

void pt_schema_destroy(pt_schema *schema) {
    pt_schema_forget_labels(schema);
    pt_columns_destroy(&schema->columns);
    pt_scaling_destroy(&schema->inputs);
    pt_row_record_destroy(&schema->trained_rows);
    free(schema->tokenizer);
    *schema = (pt_schema){0};
}

const char *pt_schema_next_label(const pt_schema *schema, int *place) {
    const pt_columns *columns = schema->label_columns.count > 0 ? &schema->label_columns : &schema->columns;
    while (*place < columns->count && columns->are_named)
        if (columns->items[(*place)++].role == PT_LABELS)
            return columns->items[*place - 1].name;
    return NULL;
}

void pt_scaling_apply(const pt_scaling *scaling, int64_t count, float *sample) {
    int entry = 0;
    for (int64_t first = 0; first < count && scaling->means.count > 0; first += scaling->run) {
        double mean = scaling->means.items[entry], factor = 1 / scaling->deviations.items[entry];
        for (int64_t i = first, end = pt_min(first + scaling->run, count); i < end; i++)
            sample[i] = (float)((sample[i] - mean) * factor);
        entry = entry + 1 < scaling->means.count ? entry + 1 : 0;
    }
}

double pt_scaling_undo(const pt_scaling *scaling, int64_t element, double value) {
    if (scaling->means.count == 0)
        return value;
    int64_t entry = element / scaling->run % scaling->means.count;
    return value * scaling->deviations.items[entry] + scaling->means.items[entry];
}
