#include "runtime/data/content.h"

#include "runtime/base/clock.h"
#include "runtime/base/thread.h"
#include "runtime/io/atomic_file.h"

#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

/* As floats, so that a file which is saved again in another type has the same rows. */
static uint64_t hash_values(const pt_array *array, int64_t row, uint64_t hash) {
    enum { TILE = 1024 };
    int64_t size = array->data ? pt_array_row_size(array) : 0;
    float values[TILE];
    for (int64_t first = 0; first < size; first += TILE) {
        int64_t count = pt_min(TILE, size - first);
        pt_array_read(array, (pt_range){row * size + first, count}, values);
        hash = XXH3_64bits_withSeed(values, (size_t)count * sizeof(float), hash);
    }
    return hash;
}

static pt_status hash_photo(const char *path, uint64_t *hash) {
    pt_digest digest;
    PT_TRY_AT(pt_digest_of_file(path, &digest), "%s", path);
    *hash = digest.checksum;
    return PT_OK;
}

pt_status pt_content_hash_row(const pt_dataset *dataset, int64_t row, const uint64_t *photo_hashes,
                              uint64_t *hash) {
    const pt_sample_set *set = &dataset->train_set;
    if (set->kind != PT_PHOTO_ROWS)
        *hash = hash_values(&set->inputs, row, 0);
    else if (photo_hashes)
        *hash = photo_hashes[row];
    else
        PT_TRY(hash_photo(set->photos.items[row], hash));
    if (dataset->schema.classes.count == 0) /* a new class would renumber the others */
        *hash = hash_values(&set->labels, row, *hash);
    return PT_OK;
}

static uint64_t hash_array(const pt_content_reader *reader, const pt_array *array) {
    int64_t bytes = array->data ? pt_shape_count(array->shape) * pt_type_size(array->type) : 0;
    uint64_t hash = 0;
    for (int64_t first = 0; first < bytes && !reader->is_cancelled; first += 4 * PT_MIB)
        hash = XXH3_64bits_withSeed(array->data + first, (size_t)pt_min(4 * PT_MIB, bytes - first), hash);
    return hash;
}

static pt_status record_rows(pt_content_reader *reader, const uint64_t *photo_hashes) {
    const pt_samples *train =
        reader->dataset->train_records.set ? &reader->dataset->train_records : &reader->dataset->train;
    pt_row_record_destroy(&reader->rows);
    for (int64_t place = 0; place < train->count && !reader->is_cancelled; place++) {
        uint64_t hash;
        PT_TRY(pt_content_hash_row(reader->dataset, pt_samples_row(train, place), photo_hashes, &hash));
        PT_TRY(pt_row_record_add(&reader->rows, hash));
    }
    pt_row_record_settle(&reader->rows);
    return PT_OK;
}

static pt_status read_set(pt_content_reader *reader, const pt_sample_set *set, uint64_t *photo_hashes,
                          uint64_t hashes[2]) {
    bool records_rows = reader->records_rows && set == &reader->dataset->train_set;
    for (int i = 0; i < set->photos.count && (records_rows || hashes[0] == 0) && !reader->is_cancelled; i++)
        PT_TRY(hash_photo(set->photos.items[i], &photo_hashes[i]));
    if (hashes[0] == 0)
        hashes[0] = set->kind == PT_PHOTO_ROWS
                        ? XXH3_64bits(photo_hashes, (size_t)set->photos.count * sizeof(uint64_t))
                        : hash_array(reader, &set->inputs);
    if (hashes[1] == 0 && set->kind != PT_TEXT_ROWS) /* whose labels are its inputs */
        hashes[1] = hash_array(reader, &set->labels);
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

pt_status pt_content_verify(pt_content_reader *reader) {
    for (int i = 0; i < PT_DATA_ARRAYS && reader->content.is_known; i++) {
        const pt_sample_set *set = i < 2 ? &reader->dataset->train_set : &reader->dataset->test_set;
        const pt_array *array = i % 2 ? &set->labels : &set->inputs;
        const char *path = i % 2 ? set->labels_path : set->path;
        if (!array->storage.mapped || array->storage.spill || reader->content.hashes[i] == 0)
            continue;
        uint64_t stamp = pt_path_stamp(path, &(int64_t){0});
        if (stamp != array->storage.stamp && stamp != reader->path_stamps[i] &&
            hash_array(reader, array) != reader->content.hashes[i])
            return PT_FAIL("%s was changed during the run, so nothing more is saved; put it back as it was",
                           path);
        reader->path_stamps[i] = stamp;
    }
    return PT_OK;
}

void pt_content_close(pt_content_reader *reader) {
    reader->is_cancelled = true;
    join(reader);
    pt_row_record_destroy(&reader->rows);
}
