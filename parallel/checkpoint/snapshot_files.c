/* A snapshot's parts on their way into the files. */
#include "parallel/checkpoint/snapshot.h"

#include "models/state_dict.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum { BUFFER_COUNT = 64 << 10, SPAN_BYTES = 4096, MOST_SYNCS = 64 };

static pt_status create_file(const pt_snapshot *snapshot, int file, const char *path, FILE *stream) {
    const pt_state_tensors *tensors = &snapshot->tensors[file];
    if (stream)
        PT_TRY(
            pt_safetensors_write_header(stream, tensors->headers, tensors->names.count,
                                        file == PT_WEIGHTS_FILE ? snapshot->executor->spec.metadata : NULL));
    bool is_done =
        stream && fflush(stream) == 0 && !ferror(stream) &&
        ftruncate(fileno(stream), ftello(stream) + snapshot->file_counts[file] * (off_t)sizeof(float)) == 0;
    return is_done ? PT_OK : PT_FAIL("can't write %s: %s", path, strerror(errno));
}

pt_status pt_snapshot_create_files(const pt_snapshot *snapshot, const char *folder) {
    for (int file = 0; file < PT_STATE_FILES; file++) {
        pt_path path = pt_path_in(folder, pt_state_file_names[file]);
        FILE *stream = fopen(path.text, "we");
        pt_status status = create_file(snapshot, file, path.text, stream);
        if (stream && fclose(stream) != 0 && status == PT_OK)
            status = PT_FAIL("can't write %s: %s", path.text, strerror(errno));
        PT_TRY(status);
    }
    return PT_OK;
}

/* It joins runs of elements that follow each other in the file. */
typedef struct {
    int descriptor, error;
    int64_t header_bytes;
    float *buffer;
    pt_range buffered; /* of the file's elements */
    pt_written_span last;
    int64_t cached_bytes, most_cached_bytes;
} writer;

/* The same few pages then serve again and again, and the data that training reads stay cached. */
static void sync_and_evict(writer *writer) {
    if (writer->error == 0 && fsync(writer->descriptor) != 0)
        writer->error = errno;
    posix_fadvise(writer->descriptor, 0, 0, POSIX_FADV_DONTNEED);
    writer->cached_bytes = 0;
}

static void write_at(writer *writer, pt_range elements, const float *values) {
    int64_t offset = writer->header_bytes + elements.first * (int64_t)sizeof(float),
            bytes = elements.count * (int64_t)sizeof(float);
    if (bytes == 0 || writer->error != 0)
        return;
    writer->last = (pt_written_span){offset, pt_min(bytes, SPAN_BYTES),
                                     XXH3_64bits(values, (size_t)pt_min(bytes, SPAN_BYTES))};
    if (lseek(writer->descriptor, offset, SEEK_SET) < 0)
        writer->error = errno;
    for (int64_t done = 0, some; done < bytes && writer->error == 0; done += some) {
        some = pt_min(bytes - done, writer->most_cached_bytes - writer->cached_bytes);
        writer->error = pt_write_all(writer->descriptor, (const char *)values + done, (size_t)some);
        writer->cached_bytes += some;
        if (writer->cached_bytes == writer->most_cached_bytes)
            sync_and_evict(writer);
    }
}

/* Room in the buffer for a run of no more than its size. */
static float *make_room(writer *writer, pt_range elements) {
    pt_range *held = &writer->buffered;
    if (elements.first != held->first + held->count || held->count + elements.count > BUFFER_COUNT) {
        write_at(writer, *held, writer->buffer);
        *held = (pt_range){elements.first, 0};
    }
    held->count += elements.count;
    return writer->buffer + held->count - elements.count;
}

static void write_in_order(writer *writer, const pt_snapshot_part *part, const float *values) {
    for (int64_t done = 0; done < part->own.count;) {
        pt_range run = pt_parameter_run(part->parameter, part->slice, part->own.first + done);
        run = (pt_range){part->start + run.first, pt_min(run.count, part->own.count - done)};
        if (run.count > BUFFER_COUNT / 4)
            write_at(writer, run, values + done);
        else
            memcpy(make_room(writer, run), values + done, (size_t)run.count * sizeof(float));
        done += run.count;
    }
}

/* The part is some rows of a stack of matrices, the first and last perhaps cut, and each column of it lies
 * together in the file, but where the slice's rows don't in the whole tensor. */
static void write_transposed(writer *writer, const pt_snapshot_part *part, const float *values) {
    const pt_parameter *parameter = part->parameter;
    pt_transposition whole = pt_parameter_transposition(parameter);
    int64_t width = parameter->slicing.kind != PT_UNSLICED && parameter->sliced_dim == 1
                        ? pt_slicing_slice(&parameter->slicing, part->slice).count
                        : whole.columns,
            first = part->own.first, end = first + part->own.count;
    for (int64_t row = first / width, rows; row * width < end; row += rows) {
        pt_range run = pt_parameter_run(parameter, part->slice, row * width);
        int64_t whole_row = run.first / whole.columns;
        rows =
            pt_min(pt_min(whole.rows - whole_row % whole.rows, BUFFER_COUNT), pt_divide_up(end, width) - row);
        rows = width == whole.columns ? pt_min(rows, pt_max(run.count / width, 1)) : rows;
        for (int64_t column = 0; column < width; column++) {
            int64_t from = row + (row * width + column < first),
                    to = row + rows - ((row + rows - 1) * width + column >= end),
                    whole_column =
                        pt_parameter_run(parameter, part->slice, row * width + column).first % whole.columns;
            if (from >= to)
                continue;
            float *target = make_room(
                writer, (pt_range){part->start +
                                       (whole_row / whole.rows * whole.columns + whole_column) * whole.rows +
                                       whole_row % whole.rows + from - row,
                                   to - from});
            for (int64_t next = from; next < to; next++)
                *target++ = values[next * width + column - first];
        }
    }
}

static pt_status write_parts(const pt_snapshot *snapshot, pt_snapshot_source source, int file,
                             writer *writer) {
    const float *statistics = snapshot->statistics;
    for (int i = 0; i < snapshot->part_count && writer->error == 0; i++) {
        const pt_snapshot_part *part = &snapshot->parts[i];
        if (part->file != file)
            continue;
        const float *values = source == PT_FROM_COPY ? snapshot->copy + part->place
                              : part->parameter->is_statistic
                                  ? statistics
                                  : pt_snapshot_find_live(snapshot, part, &(bool){false});
        if (values == statistics)
            statistics += part->own.count;
        if (pt_floats_find_unsound(values, part->own.count) >= 0)
            return pt_fail_to_save_infinite(part->parameter->name);
        if (file != PT_OPTIMIZER_FILE && pt_parameter_is_reordered(part->parameter))
            write_transposed(writer, part, values);
        else
            write_in_order(writer, part, values);
    }
    write_at(writer, writer->buffered, writer->buffer);
    return PT_OK;
}

/* The header's length follows from the file's. A page that an NFS client has read, it may write back whole.
 */
static pt_status write_file(const pt_snapshot *snapshot, pt_snapshot_source source, int file,
                            writer *writer) {
    struct stat facts;
    if (writer->descriptor < 0 || fstat(writer->descriptor, &facts) != 0) {
        writer->error = errno;
        return PT_OK;
    }
    writer->header_bytes = facts.st_size - snapshot->file_counts[file] * (int64_t)sizeof(float);
    if (writer->header_bytes <= 0)
        return PT_FAIL("this host sees %s shorter than worker 0 has made it", pt_state_file_names[file]);
    PT_TRY(write_parts(snapshot, source, file, writer));
    sync_and_evict(writer);
    return PT_OK;
}

static pt_status write_files(const pt_snapshot *snapshot, pt_snapshot_source source, const char *folder,
                             float *buffer, pt_written_span last[PT_STATE_FILES]) {
    for (int file = 0; file < PT_STATE_FILES; file++) {
        pt_path path = pt_path_in(folder, pt_state_file_names[file]);
        writer writer = {open(path.text, O_WRONLY | O_CLOEXEC | O_NOFOLLOW), .buffer = buffer,
                         .most_cached_bytes =
                             pt_max(4 * PT_MIB, snapshot->count * (int64_t)sizeof(float) / MOST_SYNCS)};
        pt_status status = write_file(snapshot, source, file, &writer);
        if (writer.descriptor >= 0 && close(writer.descriptor) != 0 && writer.error == 0)
            writer.error = errno;
        PT_TRY(status);
        if (writer.error != 0)
            return PT_FAIL("can't write %s: %s", path.text, strerror(writer.error));
        last[file] = writer.last;
    }
    return PT_OK;
}

pt_status pt_snapshot_write(const pt_snapshot *snapshot, pt_snapshot_source source, const char *folder,
                            pt_written_span last[PT_STATE_FILES]) {
    float *buffer;
    PT_NEW(buffer, BUFFER_COUNT);
    pt_status status = write_files(snapshot, source, folder, buffer, last);
    free(buffer);
    return status;
}

pt_status pt_snapshot_check_written(const char *folder, const pt_written_span spans[PT_STATE_FILES]) {
    for (int file = 0; file < PT_STATE_FILES; file++) {
        pt_written_span span = spans[file];
        if (span.bytes <= 0)
            continue;
        pt_path path = pt_path_in(folder, pt_state_file_names[file]);
        char bytes[SPAN_BYTES];
        int descriptor = open(path.text, O_RDONLY | O_CLOEXEC);
        ssize_t size = descriptor < 0
                           ? -1
                           : pread(descriptor, bytes, (size_t)pt_min(span.bytes, SPAN_BYTES), span.offset);
        int error = errno;
        if (descriptor >= 0)
            close(descriptor);
        if (size < 0)
            return PT_FAIL("can't read %s: %s", path.text, strerror(error));
        if (XXH3_64bits(bytes, (size_t)size) != span.checksum)
            return PT_FAIL("%s has lost a worker's part, so its file system can't take several writers; set "
                           "output.async_save = false",
                           path.text);
    }
    return PT_OK;
}
