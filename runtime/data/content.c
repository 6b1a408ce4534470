#include "runtime/data/content.h"

#include "runtime/base/clock.h"
#include "runtime/base/thread.h"
#include "runtime/data/storage/paging.h"
#include "runtime/io/atomic_file.h"

#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

/* As floats, so that a file which is saved again in another type has the same rows. Rows that come in their
 * order go through a scan. */
static uint64_t hash_values(const pt_sample_set *set, const pt_array *array, pt_scan *scan, int64_t row,
                            int64_t shift, uint64_t hash) {
    enum { TILE = 1024 };
    int64_t size = array->data ? pt_array_row_size(array) : 0;
    float values[TILE];
    double room[TILE];
    for (int64_t first = 0; first < size; first += TILE) {
        pt_range elements = {row * size + shift + first, pt_min(TILE, size - first)};
        pt_array tile = scan ? pt_scan_view(scan, elements) : pt_paging_fetch(set, array, elements, room);
        pt_array_read(&tile, (pt_range){0, elements.count}, values);
        hash = XXH3_64bits_withSeed(values, (size_t)elements.count * sizeof(float), hash);
    }
    return hash;
}

uint64_t pt_content_hash_window(const pt_sample_set *text, int64_t row, int64_t shift) {
    return hash_values(text, &text->labels, NULL, row, shift,
                       hash_values(text, &text->inputs, NULL, row, shift, 0));
}

static pt_status hash_photo(const char *path, uint64_t *hash) {
    pt_digest digest;
    PT_TRY_AT(pt_digest_of_file(path, &digest), "%s", path);
    *hash = digest.checksum;
    return PT_OK;
}

/* `photo_hashes` are the set's files', and `scans` are of its inputs and labels. Either may be NULL. */
static pt_status hash_row(const pt_dataset *dataset, int64_t row, const uint64_t *photo_hashes,
                          pt_scan *scans, uint64_t *hash) {
    const pt_sample_set *set = &dataset->train_set;
    if (set->kind != PT_PHOTO_ROWS)
        *hash = hash_values(set, &set->inputs, scans, row, 0, 0);
    else if (photo_hashes)
        *hash = photo_hashes[row];
    else
        PT_TRY(hash_photo(set->photos.items[row], hash));
    if (dataset->schema.classes.count == 0) /* a new class would renumber the others */
        *hash = hash_values(set, &set->labels, scans ? scans + 1 : NULL, row, 0, *hash);
    return PT_OK;
}

pt_status pt_content_hash_row(const pt_dataset *dataset, int64_t row, uint64_t *hash) {
    return hash_row(dataset, row, NULL, NULL, hash);
}

static pt_status hash_array(const pt_content_reader *reader, const pt_sample_set *set, const pt_array *array,
                            uint64_t *hash) {
    int64_t count = array->data ? pt_shape_count(array->shape) : 0,
            most = 4 * PT_MIB / pt_type_size(array->type);
    double *room;
    PT_NEW(room, set->is_paged ? most : 0);
    *hash = 0;
    for (int64_t first = 0; first < count && !reader->is_cancelled;) {
        pt_array run = pt_array_contiguous(array, first, pt_min(most, count - first));
        const void *bytes =
            set->is_paged ? pt_paging_fetch_bytes(set, run.data, pt_array_bytes(&run), room) : run.data;
        *hash = XXH3_64bits_withSeed(bytes, (size_t)pt_array_bytes(&run), *hash);
        first += run.shape.size[0];
    }
    free(room);
    return PT_OK;
}

/* In the file's order, where the samples' own would seek for every row. */
static pt_status hash_marked(pt_content_reader *reader, const uint8_t *marks, int64_t rows,
                             const uint64_t *photo_hashes) {
    const pt_sample_set *set = &reader->dataset->train_set;
    pt_scan scans[] = {{set, &set->inputs}, {set, &set->labels}};
    for (int64_t row = 0; row < rows && !reader->is_cancelled; row++) {
        uint64_t hash;
        if (!pt_row_is_marked(marks, row))
            continue;
        PT_TRY(hash_row(reader->dataset, row, photo_hashes, scans, &hash));
        PT_TRY(pt_row_record_add(&reader->rows, hash));
    }
    pt_row_record_settle(&reader->rows);
    return PT_OK;
}

static pt_status record_rows(pt_content_reader *reader, const uint64_t *photo_hashes) {
    const pt_samples *train =
        reader->dataset->train_records.set ? &reader->dataset->train_records : &reader->dataset->train;
    uint8_t *marks;
    PT_TRY(pt_samples_mark(train, &marks));
    pt_row_record_destroy(&reader->rows);
    pt_status status =
        hash_marked(reader, marks, pt_max(train->set->inputs.shape.size[0], train->count), photo_hashes);
    free(marks);
    return status;
}

static pt_status read_set(pt_content_reader *reader, const pt_sample_set *set, uint64_t *photo_hashes,
                          uint64_t hashes[2]) {
    bool records_rows = reader->records_rows && set == &reader->dataset->train_set;
    for (int i = 0; i < set->photos.count && (records_rows || hashes[0] == 0) && !reader->is_cancelled; i++)
        PT_TRY(hash_photo(set->photos.items[i], &photo_hashes[i]));
    if (hashes[0] == 0 && set->kind == PT_PHOTO_ROWS)
        hashes[0] = XXH3_64bits(photo_hashes, (size_t)set->photos.count * sizeof(uint64_t));
    else if (hashes[0] == 0)
        PT_TRY(hash_array(reader, set, &set->inputs, &hashes[0]));
    if (hashes[1] == 0 && set->kind != PT_TEXT_ROWS) /* whose labels are its inputs */
        PT_TRY(hash_array(reader, set, &set->labels, &hashes[1]));
    return records_rows ? record_rows(reader, photo_hashes) : PT_OK;
}

static pt_status read_all(pt_content_reader *reader) {
    const pt_sample_set *sets[] = {&reader->dataset->train_set, &reader->dataset->test_set};
    for (int64_t i = 0; i < 2; i++) {
        uint64_t *photo_hashes;
        PT_NEW(photo_hashes, sets[i]->photos.count);
        pt_status status = read_set(reader, sets[i], photo_hashes, reader->content.hashes + 2 * i);
        free(photo_hashes);
        PT_TRY(status);
    }
    reader->content.is_known = true;
    return PT_OK;
}

static void *work(void *context) {
    pt_content_reader *reader = context;
    reader->status = read_all(reader);
    reader->has_ended = true;
    return NULL;
}

void pt_content_begin(pt_content_reader *reader, const pt_dataset *dataset, const pt_content *earlier,
                      bool records_rows) {
    const pt_sample_set *train = &dataset->train_set, *test = &dataset->test_set;
    *reader =
        (pt_content_reader){dataset,
                            {{train->inputs.storage.stamp ^ train->photo_stamp, train->labels.storage.stamp,
                              test->inputs.storage.stamp ^ test->photo_stamp, test->labels.storage.stamp}},
                            records_rows,
                            .status = PT_FAILED};
    for (int i = 0; i < PT_DATA_ARRAYS && earlier; i++)
        if (earlier->stamps[i] != 0 && earlier->stamps[i] == reader->content.stamps[i])
            reader->content.hashes[i] = earlier->hashes[i];
    reader->has_thread = pt_thread_start(&reader->thread, work, reader) == 0;
}

bool pt_content_await(pt_content_reader *reader, double seconds) {
    for (double start = pt_clock_wall(); reader->has_thread && !reader->has_ended; usleep(1000))
        if (pt_clock_wall() - start > seconds)
            return false;
    return true;
}

static void join(pt_content_reader *reader) {
    if (reader->has_thread)
        pthread_join(reader->thread, NULL);
    reader->has_thread = false;
}

pt_status pt_content_finish(pt_content_reader *reader) {
    join(reader);
    if (reader->status != PT_OK)
        reader->status = read_all(reader);
    return reader->status;
}

/* The first file of a set's inputs or labels that is mapped and has another stamp by now, or NULL. */
static const char *find_changed(const pt_sample_set *set, bool of_labels, uint64_t *stamps) {
    const pt_file *file = of_labels ? &set->labels.storage : &set->inputs.storage;
    const char *path = of_labels ? set->labels_path : set->path, *changed = NULL;
    if (file->mapped && !file->spill) {
        uint64_t stamp = pt_path_stamp(path, &(int64_t){0});
        *stamps += stamp;
        changed = stamp != file->stamp ? path : NULL;
    }
    for (int i = 0; i < set->shard_count; i++) {
        const char *own = find_changed(&set->shards[i], of_labels, stamps);
        changed = changed ? changed : own;
    }
    return changed;
}

pt_status pt_content_verify(pt_content_reader *reader) {
    for (int i = 0; i < PT_DATA_ARRAYS && reader->content.is_known; i++) {
        const pt_sample_set *set = i < 2 ? &reader->dataset->train_set : &reader->dataset->test_set;
        uint64_t stamps = 0;
        const char *changed = reader->content.hashes[i] != 0 ? find_changed(set, i % 2, &stamps) : NULL;
        uint64_t hash = reader->content.hashes[i];
        if (changed && stamps != reader->path_stamps[i])
            PT_TRY(hash_array(reader, set, i % 2 ? &set->labels : &set->inputs, &hash));
        if (hash != reader->content.hashes[i])
            return PT_FAIL("%s was changed during the run, so nothing more is saved; put it back as it was",
                           changed);
        reader->path_stamps[i] = stamps;
    }
    return PT_OK;
}

void pt_content_close(pt_content_reader *reader) {
    reader->is_cancelled = true;
    join(reader);
    pt_row_record_destroy(&reader->rows);
}
