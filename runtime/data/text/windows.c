#include "runtime/data/text/windows.h"

#include "runtime/data/text/records.h"
#include "runtime/kernels/learning.h"

#include "runtime/data/shards.h"
#include <string.h>

pt_status pt_windows_choose_context(pt_dataset *dataset) {
    const pt_data_options *options = dataset->options;
    int64_t longest = 2;
    for (int is_test = 0; is_test < 2; is_test++) {
        const pt_sample_set *set = is_test ? &dataset->test_set : &dataset->train_set;
        pt_record_pass pass = {0};
        for (int64_t row = 0; row < set->records.count; row++)
            longest = pt_max(longest, pt_shards_pass_to(set, row, &pass)->count);
    }
    int64_t context = options->context > 0     ? options->context
                      : options->positions > 0 ? pt_min(longest, options->positions)
                                               : longest;
    dataset->shape = PT_SHAPE(context);
    if (options->shape.rank > 0 && !pt_shape_equal(options->shape, dataset->shape))
        return PT_REFUSE("data.shape isn't for records, whose length is data.context");
    return context >= 2
               ? PT_OK
               : PT_REFUSE(
                     "a record needs a data.context of at least 2: one token to read, and one to learn");
}

/* A long text goes on in further pieces. Each starts with the last token of the one before, so that every
 * token is learned once. */
static pt_status add_pieces(pt_windows *windows, const pt_record *record, int64_t count, int64_t context) {
    for (int64_t first = 0; first + 1 < count; first += context - 1) {
        PT_GROW(windows->pieces, windows->piece_count);
        windows->pieces[windows->piece_count] = (pt_record_piece){
            record, (int32_t)first, (int32_t)pt_min(context, count - first), windows->piece_count};
        windows->piece_count++;
    }
    return PT_OK;
}

static pt_status cut_records(const pt_dataset *dataset, const pt_samples *records, pt_windows *windows) {
    const pt_data_options *options = dataset->options;
    int64_t context = dataset->shape.size[0], cut = 0, emptied = 0;
    pt_record_pass pass = {0};
    for (int64_t place = 0, count; place < records->count; place++) {
        const pt_record *record = pt_shards_pass_to(records->set, pt_samples_row(records, place), &pass);
        PT_TRY_AT(pt_record_fit(record, context, options->truncates, &count), "%s",
                  pt_shards_find(records->set, record)->path);
        bool learns = pt_record_learns(record, count);
        cut += count < record->count;
        emptied += !learns;
        PT_TRY(add_pieces(windows, record, learns ? count : 0, context));
    }
    if (!windows->pieces)
        return cut > 0 ? PT_REFUSE(
                             "%s: a context of %s leaves nothing to learn in any record; raise data.context",
                             records->set->path, pt_text_number(context).text)
                       : PT_REFUSE("%s: no record has anything to learn", records->set->path);
    if (cut > 0)
        pt_notify(options->once, "%s: %s cut to the context of %s", records->set->path,
                  pt_text_counted(cut, "record").text, pt_text_number(context).text);
    if (emptied > 0)
        pt_notify(options->once, "%s: %s left out, with nothing to learn%s", records->set->path,
                  pt_text_counted(emptied, "record").text, cut > 0 ? " within the context" : "");
    return PT_OK;
}

static int compare_lengths(const void *first, const void *second) {
    const pt_record_piece *a = first, *b = second;
    return a->count != b->count ? b->count - a->count : (a->window > b->window) - (a->window < b->window);
}

static int compare_windows(const void *first, const void *second) {
    const pt_record_piece *a = first, *b = second;
    return a->window != b->window   ? (a->window > b->window) - (a->window < b->window)
           : a->record != b->record ? (a->record > b->record) - (a->record < b->record)
                                    : a->first - b->first;
}

/* Windows that have the same room left form a stack. */
typedef struct {
    int64_t *tops, *below;  /* by room, and by window; each a window's number and 1, or 0 */
    unsigned char *has_any; /* by room */
} bins;

/* Best fit decreasing: the longest piece first, each into the fullest window that has room for it. */
static pt_status pack(pt_windows *windows, int64_t context, bins *bins) {
    PT_NEW(bins->tops, context + 1);
    PT_NEW(bins->has_any, context + 1);
    PT_NEW(bins->below, windows->piece_count);
    qsort(windows->pieces, (size_t)windows->piece_count, sizeof *windows->pieces, compare_lengths);
    int64_t count = 0;
    for (pt_record_piece *piece = windows->pieces; piece < windows->pieces + windows->piece_count; piece++) {
        const unsigned char *found =
            memchr(bins->has_any + piece->count, true, (size_t)(context + 1 - piece->count));
        int64_t room = found ? found - bins->has_any : context;
        piece->window = found ? bins->tops[room] - 1 : count++;
        bins->tops[room] = bins->below[piece->window];
        bins->has_any[room] = bins->tops[room] > 0;
        room -= piece->count;
        bins->below[piece->window] = bins->tops[room];
        bins->tops[room] = piece->window + 1;
        bins->has_any[room] = true;
    }
    qsort(windows->pieces, (size_t)windows->piece_count, sizeof *windows->pieces, compare_windows);
    return PT_OK;
}

static pt_status add_windows(const pt_dataset *dataset, const pt_samples *records, pt_windows *own,
                             pt_windows *all, int64_t *count) {
    PT_TRY(cut_records(dataset, records, own));
    bins bins = {0};
    pt_status status = dataset->options->packs ? pack(own, dataset->shape.size[0], &bins) : PT_OK;
    free(bins.tops);
    free(bins.below);
    free(bins.has_any);
    PT_TRY(status);
    for (int64_t i = 0; i < own->piece_count; i++) {
        PT_GROW(all->pieces, all->piece_count);
        all->pieces[all->piece_count] = own->pieces[i];
        all->pieces[all->piece_count++].window += *count;
    }
    *count = all->pieces[all->piece_count - 1].window + 1;
    return PT_OK;
}

/* With `sources`, each of the records' has windows of its own. */
static pt_status make_windows(const pt_dataset *dataset, pt_samples *samples, pt_sample_set *set,
                              pt_samples *sources) {
    pt_windows *windows = &set->windows;
    *set = (pt_sample_set){PT_WINDOW_ROWS, samples->set->path, samples->set->path};
    int64_t count = 0;
    for (int i = 0; i < (sources ? samples->source_count : 1); i++) {
        pt_windows own = {0};
        int64_t first = count;
        pt_status status =
            add_windows(dataset, sources ? &samples->sources[i] : samples, &own, windows, &count);
        free(own.pieces);
        PT_TRY(status);
        if (sources)
            sources[i] = (pt_samples){set, count - first, .first_row = first};
    }
    PT_NEW(windows->firsts, count + 1);
    for (int64_t i = 0; i < windows->piece_count; i++)
        windows->firsts[windows->pieces[i].window + 1] = i + 1;
    set->inputs.shape = pt_shape_of_batch(count, dataset->shape);
    *samples = (pt_samples){set, count, .sources = sources, sources ? samples->source_count : 0};
    return PT_OK;
}

pt_status pt_windows_make(pt_dataset *dataset) {
    dataset->train_records = dataset->train;
    dataset->ignores_labels = true;
    pt_samples *both[] = {&dataset->train, &dataset->test};
    for (int which = 0; which < 2 && both[which]->count > 0; which++)
        PT_TRY(make_windows(dataset, both[which], &dataset->window_sets[which],
                            which == 0 && both[which]->sources ? dataset->source_samples[2] : NULL));
    return PT_OK;
}

static int32_t id_at(const pt_record_piece *piece, int64_t place) {
    return piece->record->tokens[piece->first + place] & ~PT_LEARNED;
}

pt_status pt_windows_check(const pt_sample_set *records, int64_t vocabulary) {
    pt_record_pass pass = {0};
    for (int64_t row = 0; row < records->records.count; row++) {
        const pt_record *record = pt_shards_pass_to(records, row, &pass);
        for (const int32_t *token = record->tokens; token < record->tokens + record->count; token++)
            if ((*token & ~PT_LEARNED) >= vocabulary)
                return PT_REFUSE("%s: line %s has the token %d, but the model's vocabulary has only %s",
                                 pt_shards_find(records, record)->path, pt_text_number(record->line).text,
                                 *token & ~PT_LEARNED, pt_text_number(vocabulary).text);
    }
    return PT_OK;
}

static const pt_record_piece *first_piece(const pt_sample_set *set, int64_t row) {
    return set->windows.pieces + set->windows.firsts[row];
}

/* No learned place sees the padding, so any token will do there. */
void pt_window_read_tokens(const pt_sample_set *set, int64_t row, int64_t *tokens) {
    memset(tokens, 0, (size_t)pt_shape_last(set->inputs.shape) * sizeof *tokens);
    for (const pt_record_piece *piece = first_piece(set, row); piece < first_piece(set, row + 1); piece++)
        for (int64_t i = 0; i < piece->count; i++)
            *tokens++ = id_at(piece, i);
}

void pt_window_read_labels(const pt_sample_set *set, int64_t row, int64_t *labels) {
    const int64_t *end = labels + pt_shape_last(set->inputs.shape);
    for (const pt_record_piece *piece = first_piece(set, row); piece < first_piece(set, row + 1); piece++)
        for (int64_t i = 1; i <= piece->count; i++)
            *labels++ = i < piece->count && piece->record->tokens[piece->first + i] & PT_LEARNED
                            ? id_at(piece, i)
                            : PT_IGNORED_LABEL;
    while (labels < end)
        *labels++ = PT_IGNORED_LABEL;
}

void pt_window_read_starts(const pt_sample_set *set, int64_t row, int32_t *starts) {
    int32_t place = 0;
    for (const pt_record_piece *piece = first_piece(set, row); piece < first_piece(set, row + 1); piece++)
        for (int32_t start = place; place < start + piece->count; place++)
            starts[place] = start;
    for (int32_t start = place; place < pt_shape_last(set->inputs.shape); place++)
        starts[place] = start;
}
