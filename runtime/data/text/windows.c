#include "runtime/data/text/windows.h"

#include "runtime/data/storage/paging.h"
#include "runtime/data/storage/record_index.h"
#include "runtime/data/text/records.h"
#include "runtime/io/spill.h"
#include "runtime/kernels/learning.h"

#include <string.h>
#include <xxhash.h>

enum { PACKED_AT_ONCE = 1 << 16 }; /* pieces */

typedef struct {
    pt_token_span tokens;
    int64_t window;
} piece;

pt_status pt_windows_choose_context(pt_dataset *dataset) {
    const pt_data_options *options = dataset->options;
    int64_t longest = 2;
    for (int is_test = 0; is_test < 2; is_test++) {
        const pt_sample_set *set = is_test ? &dataset->test_set : &dataset->train_set;
        for (int64_t row = 0; row < set->records.count; row++)
            longest = pt_max(longest, pt_set_pass_to(set, row)->count);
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

static int compare_lengths(const void *first, const void *second) {
    const piece *a = first, *b = second;
    return a->tokens.count != b->tokens.count ? b->tokens.count - a->tokens.count
                                              : (a->window > b->window) - (a->window < b->window);
}

static int compare_windows(const void *first, const void *second) {
    const piece *a = first, *b = second;
    return a->window != b->window ? (a->window > b->window) - (a->window < b->window)
           : a->tokens.shard != b->tokens.shard
               ? a->tokens.shard - b->tokens.shard
               : (a->tokens.offset > b->tokens.offset) - (a->tokens.offset < b->tokens.offset);
}

/* Of one source's records. The pieces' file has them as its notes. */
typedef struct {
    int64_t windows, cut, emptied;
} tally;

typedef struct {
    const pt_dataset *dataset;
    const pt_samples *sources;
    int source_count;
    FILE *stream;
    piece *pieces;                     /* that wait, with their windows counted from 0 */
    int64_t piece_count, window_count; /* the latter of those written */
    /* Windows that have the same room left form a stack. */
    int64_t *tops, *below;  /* by room, and by window; each a window's number and 1, or 0 */
    unsigned char *has_any; /* by room */
} packer;

/* Best fit decreasing: the longest piece first, each into the fullest window that has room for it. */
static void pack(packer *packer) {
    int64_t context = packer->dataset->shape.size[0], count = 0;
    memset(packer->tops, 0, (size_t)(context + 1) * sizeof *packer->tops);
    memset(packer->has_any, 0, (size_t)(context + 1));
    memset(packer->below, 0, (size_t)packer->piece_count * sizeof *packer->below);
    qsort(packer->pieces, (size_t)packer->piece_count, sizeof(piece), compare_lengths);
    for (piece *next = packer->pieces; next < packer->pieces + packer->piece_count; next++) {
        int32_t length = next->tokens.count;
        const unsigned char *found = memchr(packer->has_any + length, true, (size_t)(context + 1 - length));
        int64_t room = found ? found - packer->has_any : context;
        next->window = found ? packer->tops[room] - 1 : count++;
        packer->tops[room] = packer->below[next->window];
        packer->has_any[room] = packer->tops[room] > 0;
        room -= length;
        packer->below[next->window] = packer->tops[room];
        packer->tops[room] = next->window + 1;
        packer->has_any[room] = true;
    }
    qsort(packer->pieces, (size_t)packer->piece_count, sizeof(piece), compare_windows);
}

static void flush(packer *packer) {
    if (packer->piece_count == 0)
        return;
    if (packer->dataset->options->packs)
        pack(packer);
    for (int64_t i = 0; i < packer->piece_count; i++)
        packer->pieces[i].window += packer->window_count;
    fwrite(packer->pieces, sizeof(piece), (size_t)packer->piece_count, packer->stream);
    packer->window_count = packer->pieces[packer->piece_count - 1].window + 1;
    packer->piece_count = 0;
}

/* A long text goes on in further pieces. Each starts with the last token of the one before, so that every
 * token is learned once. */
static void add_pieces(packer *packer, pt_token_span record, int64_t count) {
    int64_t context = packer->dataset->shape.size[0];
    for (int64_t first = 0; first + 1 < count; first += context - 1) {
        pt_token_span tokens = {record.offset + first * (int64_t)sizeof(int32_t), record.shard,
                                (int32_t)pt_min(context, count - first)};
        packer->pieces[packer->piece_count] = (piece){tokens, packer->piece_count};
        if (++packer->piece_count == PACKED_AT_ONCE)
            flush(packer);
    }
}

static pt_status cut_records(packer *packer, const pt_samples *records, const uint8_t *marks, tally *tally) {
    const pt_sample_set *set = records->set;
    int64_t context = packer->dataset->shape.size[0], first_window = packer->window_count;
    for (int64_t row = records->first_row, left = records->count, count; left > 0; row++) {
        const pt_record *record = pt_set_pass_to(set, row);
        if (!pt_row_is_marked(marks, row))
            continue;
        left--;
        PT_TRY_AT(pt_record_fit(record, context, packer->dataset->options->truncates, &count), "%s",
                  pt_paging_find_shard(set, record)->path);
        bool learns = pt_record_learns(record, count);
        tally->cut += count < record->count;
        tally->emptied += !learns;
        add_pieces(packer, pt_set_span_of(set, row), learns ? count : 0);
    }
    flush(packer);
    tally->windows = packer->window_count - first_window;
    if (tally->windows > 0)
        return PT_OK;
    return tally->cut > 0
               ? PT_REFUSE("%s: a context of %s leaves nothing to learn in any record; raise data.context",
                           set->path, pt_text_number(context).text)
               : PT_REFUSE("%s: no record has anything to learn", set->path);
}

static pt_status write_pieces(void *context, FILE *stream) {
    packer *packer = context;
    packer->stream = stream;
    PT_NEW(packer->pieces, PACKED_AT_ONCE);
    if (packer->dataset->options->packs) {
        PT_NEW(packer->below, PACKED_AT_ONCE);
        PT_NEW(packer->tops, packer->dataset->shape.size[0] + 1);
        PT_NEW(packer->has_any, packer->dataset->shape.size[0] + 1);
    }
    tally tallies[PT_MOST_SOURCES] = {{0}};
    for (int i = 0; i < packer->source_count; i++) {
        uint8_t *marks;
        PT_TRY(pt_samples_mark(&packer->sources[i], &marks));
        pt_status status = cut_records(packer, &packer->sources[i], marks, &tallies[i]);
        free(marks);
        PT_TRY(status);
    }
    pt_spill_write_notes(stream, tallies, sizeof tallies);
    return PT_OK;
}

static pt_status write_firsts(void *context, FILE *stream) {
    const pt_file *file = context;
    const piece *pieces = (const void *)file->bytes;
    for (int64_t i = 0, count = file->size / (int64_t)sizeof(piece), evicted = 0; i <= count; i++) {
        if (i == 0 || i == count || pieces[i].window != pieces[i - 1].window)
            fwrite_unlocked(&i, sizeof i, 1, stream);
        pt_file_pass(file, pieces + i, &evicted);
    }
    pt_file_evict(file);
    return PT_OK;
}

static uint64_t stamp_of(const packer *packer) {
    const pt_data_options *options = packer->dataset->options;
    int64_t facts[] = {packer->dataset->shape.size[0], options->truncates, options->packs};
    uint64_t stamp = XXH3_64bits(facts, sizeof facts);
    for (int i = 0; i < packer->source_count; i++)
        stamp = pt_samples_stamp(&packer->sources[i], stamp);
    return stamp;
}

static pt_status write_windows(packer packer, pt_windows *windows) {
    const pt_sample_set *records = windows->source;
    pt_status status = pt_spill_if(pt_set_count_record_bytes(records) > PT_SMALL_FILE,
                                   pt_spill_key(records->inputs.storage.stamp, "pieces", stamp_of(&packer)),
                                   write_pieces, &packer, &windows->pieces);
    free(packer.pieces);
    free(packer.tops);
    free(packer.below);
    free(packer.has_any);
    return status;
}

static void tell_of(const pt_dataset *dataset, const char *path, tally tally) {
    const pt_listener *once = dataset->options->once;
    if (tally.cut > 0)
        pt_notify(once, "%s: %s cut to the context of %s", path, pt_text_counted(tally.cut, "record").text,
                  pt_text_number(dataset->shape.size[0]).text);
    if (tally.emptied > 0)
        pt_notify(once, "%s: %s left out, with nothing to learn%s", path,
                  pt_text_counted(tally.emptied, "record").text, tally.cut > 0 ? " within the context" : "");
}

/* Each source's records have windows of their own, which go into `sources` unless that is NULL. */
static pt_status make_windows(const pt_dataset *dataset, pt_samples *samples, pt_sample_set *set,
                              pt_samples *sources) {
    const pt_sample_set *records = samples->set;
    *set = (pt_sample_set){PT_WINDOW_ROWS, records->path, records->path, .windows = {records},
                           .is_paged = records->is_paged};
    pt_file *pieces = &set->windows.pieces;
    int source_count = samples->sources ? samples->source_count : 1;
    PT_TRY(write_windows((packer){dataset, samples->sources ? samples->sources : samples, source_count},
                         &set->windows));
    tally tallies[PT_MOST_SOURCES];
    memcpy(tallies, pt_spill_take_notes(pieces), sizeof tallies);
    PT_TRY(pt_spill_if(pieces->size > PT_SMALL_FILE, pt_spill_key(pieces->stamp, "firsts", 0), write_firsts,
                       pieces, &set->windows.firsts));
    int64_t count = 0;
    for (int i = 0; i < source_count; count += tallies[i++].windows) {
        tell_of(dataset, records->path, tallies[i]);
        if (sources)
            sources[i] = (pt_samples){set, tallies[i].windows, .first_row = count};
    }
    set->inputs.shape = pt_shape_of_batch(count, dataset->shape);
    *samples = (pt_samples){set, count, .sources = sources, sources ? source_count : 0};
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

pt_status pt_windows_check(const pt_sample_set *records, int64_t vocabulary) {
    for (int64_t row = 0; row < records->records.count; row++) {
        const pt_record *record = pt_set_pass_to(records, row);
        for (const int32_t *token = record->tokens; token < record->tokens + record->count; token++)
            if ((*token & ~PT_LEARNED) >= vocabulary)
                return PT_REFUSE("%s: line %s has the token %d, but the model's vocabulary has only %s",
                                 pt_paging_find_shard(records, record)->path,
                                 pt_text_number(record->line).text, *token & ~PT_LEARNED,
                                 pt_text_number(vocabulary).text);
    }
    return PT_OK;
}

static pt_range pieces_of(const pt_sample_set *set, int64_t row) {
    int64_t firsts[2];
    pt_paging_copy(set, &set->windows.firsts, row * (int64_t)sizeof *firsts, sizeof firsts, firsts);
    return (pt_range){firsts[0], firsts[1] - firsts[0]};
}

static pt_token_span span_at(const pt_sample_set *set, int64_t index) {
    piece own;
    pt_paging_copy(set, &set->windows.pieces, index * (int64_t)sizeof own, sizeof own, &own);
    return own.tokens;
}

/* With PT_LEARNED where the place before learns it. No learned place sees the padding, so any token will do
 * there. */
static void read_marked(const pt_sample_set *set, int64_t row, int64_t *tokens) {
    memset(tokens, 0, (size_t)pt_shape_last(set->inputs.shape) * sizeof *tokens);
    pt_range pieces = pieces_of(set, row);
    for (int64_t i = 0; i < pieces.count; i++) {
        pt_token_span span = span_at(set, pieces.first + i);
        pt_set_read_span(set->windows.source, span, tokens);
        *tokens &= ~PT_LEARNED;
        tokens += span.count;
    }
}

void pt_window_read_tokens(const pt_sample_set *set, int64_t row, int64_t *tokens) {
    read_marked(set, row, tokens);
    for (int64_t i = 0, context = pt_shape_last(set->inputs.shape); i < context; i++)
        tokens[i] &= ~PT_LEARNED;
}

void pt_window_read_labels(const pt_sample_set *set, int64_t row, int64_t *labels) {
    read_marked(set, row, labels);
    for (int64_t i = 0, context = pt_shape_last(set->inputs.shape); i < context; i++)
        labels[i] =
            i + 1 < context && labels[i + 1] & PT_LEARNED ? labels[i + 1] & ~PT_LEARNED : PT_IGNORED_LABEL;
}

void pt_window_read_starts(const pt_sample_set *set, int64_t row, int32_t *starts) {
    int32_t place = 0;
    pt_range pieces = pieces_of(set, row);
    for (int64_t i = 0; i < pieces.count; i++)
        for (int32_t start = place, end = start + span_at(set, pieces.first + i).count; place < end; place++)
            starts[place] = start;
    for (int32_t start = place; place < pt_shape_last(set->inputs.shape); place++)
        starts[place] = start;
}
