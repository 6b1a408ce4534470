#include "runtime/data/shards.h"

#include "runtime/data/builtin/cifar.h"
#include "runtime/data/storage/paging.h"
#include "runtime/data/text/tokens.h"
#include "runtime/io/path_list.h"

#include <string.h>
#include <sys/resource.h>

static pt_status expand_all(const char *list, pt_words *files) {
    pt_words paths = {0};
    pt_status status = list ? pt_path_list_split(list, &paths) : PT_OK;
    for (int i = 0; i < paths.count && status == PT_OK; i++)
        status = pt_path_list_expand(paths.items[i], files);
    pt_words_destroy(&paths);
    return status;
}

static bool is_among(const char *path, const uint64_t *stamps, int count) {
    uint64_t own = pt_path_stamp(path, &(int64_t){0});
    for (int i = 0; i < count; i++)
        if (own != 0 && stamps[i] == own)
            return true;
    return false;
}

/* Of the files from `first` on. */
static pt_status leave_out(pt_words *files, int first, const pt_words *others) {
    uint64_t *stamps;
    PT_NEW(stamps, others->count);
    for (int i = 0; i < others->count; i++)
        stamps[i] = pt_path_stamp(others->items[i], &(int64_t){0});
    int kept = first;
    for (int i = first; i < files->count; i++)
        if (is_among(files->items[i], stamps, others->count))
            free(files->items[i]);
        else
            files->items[kept++] = files->items[i];
    files->count = kept;
    free(stamps);
    return PT_OK;
}

static pt_status add_source(const char *path, const pt_words *others, const pt_listener *once,
                            pt_words *files) {
    int first = files->count;
    PT_TRY(pt_is_folder(path) && pt_cifar_is_folder(path) ? pt_words_append(files, path)
                                                          : pt_path_list_expand(path, files));
    int all = files->count;
    if (strcmp(files->items[first], path) == 0)
        return PT_OK;
    PT_TRY(leave_out(files, first, others));
    if (files->count == first)
        return PT_REFUSE("%s: all of its files are also the test data or the labels", path);
    if (files->count < all)
        pt_notify(once, "%s: %s left out, as test data or labels", path,
                  pt_text_counted(all - files->count, "file").text);
    return PT_OK;
}

static pt_status list(const pt_data_options *options, pt_sample_set *set, bool is_test, int *ends,
                      pt_words *others, pt_words *label_paths) {
    const char *labels = is_test ? options->test_labels : options->train_labels;
    if (!is_test) {
        PT_TRY(expand_all(options->test, others));
        PT_TRY(expand_all(options->test_labels, others));
    }
    if (labels)
        PT_TRY(pt_path_list_split(labels, label_paths));
    for (int i = 0; i < label_paths->count; i++)
        PT_TRY(add_source(label_paths->items[i], others, NULL, &set->label_files));
    PT_TRY(expand_all(labels, others));
    PT_TRY(pt_path_list_split(set->path, &set->source_paths));
    if (set->source_paths.count > PT_MOST_SOURCES)
        return PT_REFUSE("a list has at most %d sources; a glob or a folder names many files as one",
                         PT_MOST_SOURCES);
    for (int i = 0; i < set->source_paths.count; i++) {
        PT_TRY(add_source(set->source_paths.items[i], others, options->once, &set->files));
        ends[i] = set->files.count;
    }
    return PT_OK;
}

pt_status pt_shards_list(const pt_data_options *options, pt_sample_set *set, bool is_test,
                         int ends[PT_MOST_SOURCES]) {
    enum { FEW = 16 };
    pt_words others = {0}, label_paths = {0};
    pt_status status = list(options, set, is_test, ends, &others, &label_paths);
    pt_words_destroy(&others);
    pt_words_destroy(&label_paths);
    struct rlimit limit; /* a shard keeps a descriptor or two */
    if (set->files.count > FEW && getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    return status;
}

static pt_status check_alike(const pt_array *array, const char *path, const pt_array *first,
                             const char *first_path, bool any_type) {
    if (!pt_shape_equal(pt_shape_of_sample(array->shape), pt_shape_of_sample(first->shape)))
        return PT_REFUSE("%s has rows of shape %s, and %s of %s", path,
                         pt_shape_text(pt_shape_of_sample(array->shape)).text, first_path,
                         pt_shape_text(pt_shape_of_sample(first->shape)).text);
    return any_type || array->type == first->type
               ? PT_OK
               : PT_REFUSE("%s has the type %s, and %s has %s; save all in one type", path,
                           pt_type_name(array->type), first_path, pt_type_name(first->type));
}

static pt_status add_shard(const pt_data_options *options, pt_sample_set *set, pt_sample_set *shard,
                           pt_sample_set *source) {
    const pt_sample_set *first = set->shards;
    if (shard->kind != first->kind || !shard->labels.data != !first->labels.data)
        return PT_REFUSE("%s and %s are data of different kinds, which can't be one set", first->path,
                         shard->path);
    PT_TRY(check_alike(&shard->inputs, shard->path, &first->inputs, first->path, options->has_tokens));
    set->has_untyped_tokens |= shard->has_untyped_tokens;
    shard->records.first = set->records.count;
    set->records.count += shard->records.count;
    if (shard->labels.data)
        PT_TRY(pt_array_append(&source->labels, &shard->labels));
    return pt_array_append(&source->inputs, &shard->inputs);
}

/* A source of one file has the print that this has by itself. */
static pt_status join_source(const pt_data_options *options, pt_sample_set *set, pt_range shards,
                             pt_sample_set *source) {
    for (int64_t i = shards.first; i < shards.first + shards.count; i++)
        PT_TRY(add_shard(options, set, &set->shards[i], source));
    if (set->kind == PT_TEXT_ROWS)
        PT_TRY_AT(pt_tokens_cut(options, source), "%s", source->path);
    set->tokens += source->tokens;
    pt_array printed = shards.count == 1
                           ? pt_array_view(&set->shards[shards.first].inputs, 0, source->inputs.shape)
                           : source->inputs;
    if (set->sources)
        set->sources[set->source_count++] = (pt_set_source){
            source->path,
            {set->inputs.shape.size[0], source->inputs.shape.size[0]},
            options->only_shapes || options->lacks_labels ? 0 : pt_paging_fingerprint(set, &printed)};
    if (source->labels.data)
        PT_TRY(pt_array_append(&set->labels, &source->labels));
    return pt_array_append(&set->inputs, &source->inputs);
}

pt_status pt_shards_join_inputs(const pt_data_options *options, pt_sample_set *set, const int *ends) {
    set->kind = set->shards[0].kind;
    set->had_channels_last = set->shards[0].had_channels_last;
    if (set->source_paths.count > 1)
        PT_NEW(set->sources, set->source_paths.count);
    for (int i = 0, first = 0; i < set->source_paths.count; first = ends[i++]) {
        pt_sample_set *source =
            &set->shards[set->shard_count++]; /* it may come to have elements of its own */
        source->path = set->source_paths.items[i];
        PT_TRY(join_source(options, set, (pt_range){first, ends[i] - first}, source));
    }
    return PT_OK;
}

pt_status pt_shards_join_labels(pt_sample_set *set) {
    const pt_sample_set *first = &set->shards[set->shard_count - set->label_files.count];
    for (int i = 0; i < set->label_files.count; i++) {
        const pt_sample_set *shard = &first[i], *of_inputs = &set->shards[i];
        PT_TRY(check_alike(&shard->labels, shard->labels_path, &first->labels, first->labels_path, false));
        if (set->label_files.count == set->files.count && of_inputs->inputs.data &&
            of_inputs->inputs.shape.size[0] != shard->labels.shape.size[0])
            return PT_REFUSE("%s has %s, but %s has labels for %s", of_inputs->path,
                             pt_text_counted(of_inputs->inputs.shape.size[0], "sample").text,
                             shard->labels_path, pt_text_number(shard->labels.shape.size[0]).text);
        PT_TRY(pt_array_append(&set->labels, &shard->labels));
    }
    return PT_OK;
}

const char *pt_shards_locate(const pt_sample_set *set, const pt_array *array, int64_t *index) {
    const unsigned char *address = pt_array_contiguous(array, *index, 1).data;
    const pt_sample_set *shard = pt_paging_find_shard(set, address);
    bool is_label = pt_file_holds(&shard->labels.storage, address);
    const pt_array *own = is_label ? &shard->labels : &shard->inputs;
    if (!is_label && !pt_file_holds(&shard->inputs.storage, address))
        return set->path;
    *index = (address - own->data) / pt_type_size(own->type);
    return is_label && shard->labels_path ? shard->labels_path : shard->path;
}
