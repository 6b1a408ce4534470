#include "runtime/data/sources.h"

#include "runtime/data/builtin/cifar.h"
#include "runtime/data/format_1.h"
#include "runtime/data/image/photos.h"
#include "runtime/data/table/reading.h"
#include "runtime/data/table/table.h"
#include "runtime/data/text/records.h"
#include "runtime/data/text/tokens.h"
#include "runtime/io/unicode.h"

#include "runtime/data/image/masks.h"
#include "runtime/data/labels.h"
#include "runtime/data/shards.h"
#include "runtime/data/storage/paging.h"
#include "runtime/data/table/joining.h"
#include "runtime/data/text/passages.h"
#include "runtime/io/formats/json_lines.h"
#include <math.h>

typedef struct {
    pt_dataset *dataset;
    pt_sample_set *set;
    const char *key;
    bool is_folder, is_test, has_own_labels; /* in a file of their own */
    bool is_later_shard;
    pt_file file, labels;
    pt_row_ids ids; /* of a table whose labels are apart */
} source;

static pt_status load_array(source *source, pt_array *array) {
    array->storage = source->file;
    source->file = (pt_file){0};
    PT_TRY(pt_array_interpret(array));
    if (array->shape.rank == 0 || pt_shape_count(array->shape) == 0)
        return PT_REFUSE("it holds no samples: its shape is %s", pt_shape_text(array->shape).text);
    return PT_OK;
}

static bool is_named_as_table(const char *path) {
    static const char *const suffixes[] = {".csv", ".tsv", ".csv.gz", ".tsv.gz"};
    for (size_t i = 0; i < sizeof suffixes / sizeof(char *); i++)
        if (pt_path_has_suffix(path, suffixes[i]))
            return true;
    return false;
}

/* Text has no zero byte, unless it is wide. */
static bool is_text(const source *source, const char *path) {
    const pt_file *file = &source->file;
    if (file->size == 0 || pt_array_recognise(file))
        return false;
    int64_t count = pt_min(file->size, 4 * PT_KIB), controls = 0, even_zeros = 0, odd_zeros = 0;
    for (int64_t i = 0; i < count; i++) {
        controls += file->bytes[i] > 0 && file->bytes[i] < '\t';
        *(i % 2 ? &odd_zeros : &even_zeros) += file->bytes[i] == 0;
    }
    return pt_unicode_mark_bytes(file) > 0 ||
           (controls == 0 && (even_zeros + odd_zeros == 0 || 3 * llabs(even_zeros - odd_zeros) > count)) ||
           ((source->dataset->options->encoding || is_named_as_table(path)) && !pt_array_foreign_kind(file));
}

static bool is_few_channels(int64_t size) {
    return size == 1 || size == 3 || size == 4;
}

/* A shape that is known for other reasons settles it. */
static bool has_channels_last(const source *source) {
    const pt_dataset *dataset = source->dataset;
    const pt_data_options *options = dataset->options;
    pt_shape all = source->set->inputs.shape;
    if (all.rank != 4 || dataset->has_tokens)
        return false;
    pt_shape as_it_is = pt_shape_of_sample(all), turned = PT_SHAPE(all.size[3], all.size[1], all.size[2]),
             known = options->shape.rank > 0 ? options->shape
                     : source->is_test       ? dataset->shape
                                             : dataset->schema.shape;
    if (pt_shape_equal(known, as_it_is) != pt_shape_equal(known, turned))
        return pt_shape_equal(known, turned);
    if (source->is_test && pt_shape_equal(as_it_is, turned))
        return dataset->train_set.had_channels_last;
    if (known.rank > 0 && pt_shape_count(known) == pt_shape_count(turned) && known.rank != 3)
        return false; /* it is only reshaped */
    return is_few_channels(all.size[3]) && !is_few_channels(all.size[1]) &&
           !(dataset->schema.is_format_1 && known.rank == 3 && known.size[0] == all.size[1]);
}

static pt_status load_input_array(source *source) {
    pt_sample_set *set = source->set;
    if (pt_tokens_are_in(set->path) && !pt_array_recognise(&source->file))
        return PT_REFUSE("it is not one of CIFAR-10's files, whose records have 3,073 bytes, and a file of "
                         "tokens is for a model that starts with an embedding");
    PT_TRY(load_array(source, &set->inputs));
    set->had_channels_last = has_channels_last(source);
    if (!set->had_channels_last)
        return PT_OK;
    const pt_data_options *options = source->dataset->options;
    if (options->shape.rank == 0 && !options->inherited && !source->is_test && !source->is_later_shard)
        pt_notify(options->once,
                  "%s: samples of shape %s are taken as images with their channels last; data.shape gives "
                  "the channels, height and width if they aren't",
                  set->path, pt_shape_text(pt_shape_of_sample(set->inputs.shape)).text);
    return pt_array_put_channels_first(&set->inputs);
}

/* Labels that are images lie as the inputs did. */
static pt_status load_label_array(source *source, pt_array *labels) {
    const pt_sample_set *set = source->set;
    PT_TRY(load_array(source, labels));
    const int64_t *size = labels->shape.size, *of_inputs = set->inputs.shape.size;
    return set->had_channels_last && labels->shape.rank == 4 && size[1] == of_inputs[2] &&
                   size[2] == of_inputs[3]
               ? pt_array_put_channels_first(labels)
               : PT_OK;
}

/* Tokens may happen to start like IDX. A flat array without labels is one sequence too. */
static pt_status load_sequence(source *source) {
    pt_sample_set *set = source->set;
    const pt_data_options *options = source->dataset->options;
    if (pt_tokens_are_in(set->path) || !pt_array_recognise(&source->file))
        return pt_tokens_read(source->dataset, &source->file, set);
    PT_TRY(load_array(source, &set->inputs));
    if (set->inputs.shape.rank == 1 && pt_max(options->context, options->text_context) > 0)
        set->kind = PT_TEXT_ROWS;
    return PT_OK;
}

/* Its records have no header, and may happen to start like IDX. */
static bool is_cifar(const source *source) {
    const pt_file *file = &source->file;
    if (source->is_folder)
        return pt_cifar_is_folder(source->set->path);
    return !source->dataset->has_tokens && (pt_cifar_recognise(file) || pt_cifar_is_pickled(file)) &&
           (pt_tokens_are_in(source->set->path) || !pt_array_recognise(file));
}

static pt_status load_cifar(source *source) {
    pt_dataset *dataset = source->dataset;
    pt_words unwanted = {0};
    pt_status status = pt_cifar_load(
        source->set->path, source->is_test || dataset->options->lacks_training_data, &source->set->inputs,
        &source->set->labels, dataset->learns_classes ? &dataset->schema.classes : &unwanted);
    pt_words_destroy(&unwanted);
    return status;
}

static bool is_photos(const source *source) {
    return source->is_folder || pt_image_recognise(&source->file);
}

static pt_status load_photos(source *source) {
    return pt_photos_list(source->dataset, source->set);
}

static bool is_passages(const source *source) {
    return !source->has_own_labels && !pt_format_1_is_resumed(source->dataset) &&
           !pt_tokens_are_in(source->set->path) && is_text(source, source->set->path) &&
           pt_passages_recognise(source->dataset->options, source->set->path, &source->file);
}

static pt_status load_passages(source *source) {
    return pt_passages_read(source->dataset, &source->file, source->set);
}

/* A run of format 1 took such a file for a text, and goes on so. */
static bool is_records(const source *source) {
    const pt_dataset *dataset = source->dataset;
    return !source->has_own_labels && !pt_format_1_is_resumed(dataset) &&
           !pt_tokens_are_in(source->set->path) && pt_json_lines_recognise(source->set->path, &source->file);
}

static pt_status load_records(source *source) {
    return source->dataset->has_tokens ? pt_records_read(source->dataset, &source->file, source->set)
                                       : PT_REFUSE("this is JSON or JSONL, which is for a language model, "
                                                   "such as train.init may name; save a table as CSV");
}

static bool is_sequence(const source *source) {
    return source->dataset->has_tokens && !source->has_own_labels && !is_named_as_table(source->set->path);
}

static bool is_table(const source *source) {
    return is_text(source, source->set->path);
}

static pt_status load_table(source *source) {
    pt_table_part part = source->has_own_labels ? PT_ONLY_INPUTS : PT_INPUTS_AND_LABELS;
    return pt_table_read(source->dataset, &source->file, part, &source->ids, source->set);
}

/* The first that recognises a file or a folder reads it. The last takes the rest, and says what is wrong. */
static const struct {
    bool (*recognises)(const source *source);
    pt_status (*load)(source *source);
    bool names_its_files; /* in its messages */
} formats[] = {{is_cifar, load_cifar, true}, {is_photos, load_photos},     {is_passages, load_passages},
               {is_records, load_records},   {is_sequence, load_sequence}, {is_table, load_table},
               {NULL, load_input_array}};

static int format_of(const source *source) {
    int format = 0;
    while (formats[format].recognises && !formats[format].recognises(source))
        format++;
    return format;
}

static pt_status open_inputs(source *source) {
    const char *path = source->set->path;
    source->is_folder = pt_is_folder(path);
    pt_file_close(&source->file);
    return source->is_folder
               ? PT_OK
               : PT_AT(pt_data_file_read(source->dataset->options, path, false, &source->file), "%s", path);
}

static pt_status load_file(source *source) {
    int format = format_of(source);
    pt_status status = formats[format].load(source);
    if (status != PT_OK && !formats[format].names_its_files)
        pt_error_prefix("%s", source->set->path);
    return status;
}

static pt_status load_table_shards(source *source) {
    pt_sample_set *set = source->set;
    pt_file_close(&source->file);
    PT_TRY(pt_tables_join(source->dataset->options, &set->files, &set->tables, &source->file));
    return PT_AT(pt_tables_locate(&set->tables, load_table(source)), "%s", set->path);
}

static pt_status load_shards(source *source, pt_sample_set *set, const int *ends) {
    for (int i = 0; i < set->files.count; i++) {
        source->set = &set->shards[set->shard_count++];
        source->set->path = set->files.items[i];
        source->is_later_shard = i > 0;
        PT_TRY(open_inputs(source));
        int format = format_of(source);
        if (i == 0 && formats[format].load == load_table) {
            source->set = set;
            return load_table_shards(source);
        }
        if (formats[format].load == load_photos || formats[format].load == load_table)
            return PT_REFUSE("%s is %s, which can't be a shard of %s", source->set->path,
                             formats[format].load == load_table ? "a table" : "an image or a folder",
                             set->path);
        PT_TRY(load_file(source));
        pt_file_evict(&source->set->inputs.storage);
    }
    source->set = set;
    return pt_shards_join_inputs(source->dataset->options, set, ends);
}

static pt_status load_inputs(source *source, const int *ends) {
    pt_sample_set *set = source->set;
    if (set->files.count > 1)
        return load_shards(source, set, ends);
    set->path = set->files.items[0];
    PT_TRY(open_inputs(source));
    PT_TRY(load_file(source));
    return set->kind == PT_TEXT_ROWS ? PT_AT(pt_tokens_cut(source->dataset->options, set), "%s", set->path)
                                     : PT_OK;
}

static pt_status load_label_shards(source *source) {
    pt_sample_set *set = source->set;
    for (int i = 0; i < set->label_files.count; i++) {
        pt_sample_set *shard = &set->shards[set->shard_count++];
        shard->labels_path = set->label_files.items[i];
        pt_file_close(&source->file);
        PT_TRY_AT(pt_data_file_read(source->dataset->options, shard->labels_path, true, &source->file), "%s",
                  shard->labels_path);
        PT_TRY_AT(load_label_array(source, &shard->labels), "%s", shard->labels_path);
        pt_file_evict(&shard->labels.storage);
    }
    return pt_shards_join_labels(set);
}

static pt_status load_labels(source *source) {
    pt_sample_set *set = source->set;
    pt_file_close(&source->file);
    source->file = source->labels;
    source->labels = (pt_file){0};
    if (!is_text(source, set->label_files.items[0]))
        return set->label_files.count > 1
                   ? load_label_shards(source)
                   : PT_AT(load_label_array(source, &set->labels), "%s", set->labels_path);
    if (set->label_files.count > 1) {
        pt_file_close(&source->file);
        PT_TRY(
            pt_tables_join(source->dataset->options, &set->label_files, &set->label_tables, &source->file));
    }
    return PT_AT(pt_tables_locate(&set->label_tables, pt_table_read(source->dataset, &source->file,
                                                                    PT_ONLY_LABELS, &source->ids, set)),
                 "%s", set->labels_path);
}

static pt_status load(source *source) {
    pt_sample_set *set = source->set;
    const char *key = source->key;
    int ends[PT_MOST_SOURCES];
    if (!set->path)
        return PT_REFUSE("data.%s and data.%s_labels go together: set data.%s too", key, key, key);
    PT_TRY(pt_shards_list(source->dataset->options, set, source->is_test, ends));
    if (set->files.count > 1 || set->label_files.count > 1)
        PT_NEW(set->shards, set->files.count + set->source_paths.count + set->label_files.count);
    if (source->has_own_labels && !pt_is_folder(set->label_files.items[0]))
        PT_TRY_AT(
            pt_data_file_read(source->dataset->options, set->label_files.items[0], true, &source->labels),
            "%s", set->label_files.items[0]);
    PT_TRY(pt_row_ids_peek(&source->ids, &source->labels));
    PT_TRY(load_inputs(source, ends));
    if (set->kind == PT_PASSAGE_ROWS)
        return pt_passages_read_labels(source->dataset, set);
    if (set->kind == PT_PHOTO_ROWS && source->has_own_labels)
        return pt_masks_read(source->dataset, set);
    if (source->has_own_labels && pt_is_folder(set->label_files.items[0]))
        return PT_REFUSE("%s is a folder, which holds masks for a folder of images, or else shards",
                         set->labels_path);
    if (source->dataset->options->lacks_labels || set->kind == PT_RECORD_ROWS) {
        pt_array_close(&set->labels);
        return PT_OK;
    }
    if (source->has_own_labels == (set->labels.data != NULL))
        return source->has_own_labels
                   ? PT_REFUSE("%s has its own labels; remove data.%s_labels", set->path, key)
                   : PT_REFUSE("data.%s and data.%s_labels go together: set data.%s_labels too", key, key,
                               key);
    if (source->has_own_labels)
        PT_TRY(load_labels(source));
    if (set->inputs.shape.size[0] != set->labels.shape.size[0])
        return PT_REFUSE("%s has %s, but %s has labels for %s", set->path,
                         pt_text_counted(set->inputs.shape.size[0], "sample").text, set->labels_path,
                         pt_text_number(set->labels.shape.size[0]).text);
    return PT_OK;
}

pt_status pt_source_load(pt_dataset *dataset, bool is_test) {
    const pt_data_options *options = dataset->options;
    const char *labels = is_test ? options->test_labels : options->train_labels;
    source source = {dataset,
                     is_test ? &dataset->test_set : &dataset->train_set,
                     is_test || options->lacks_training_data ? "test" : "train",
                     false,
                     is_test,
                     labels != NULL};
    source.set->path = is_test ? options->test : options->train;
    source.set->labels_path = labels ? labels : source.set->path;
    pt_status status = load(&source);
    pt_file_close(&source.file);
    pt_file_close(&source.labels);
    pt_row_ids_destroy(&source.ids);
    PT_TRY(status);
    pt_sample_set *set = source.set;
    bool is_array = set->kind == PT_ARRAY_ROWS || set->kind == PT_TEXT_ROWS;
    set->has_large_inputs = is_array && pt_array_bytes(&set->inputs) > PT_LARGE_DATA;
    set->has_large_labels = is_array && !set->lines.data && pt_array_bytes(&set->labels) > PT_LARGE_DATA;
    PT_TRY(pt_paging_choose(set));
    return options->only_shapes ? PT_OK : pt_set_check_finite(set);
}
