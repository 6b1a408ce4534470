#include "runtime/io/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#define BUFFER_BYTES (64 * PT_KIB)

/* The stream's own error flag wouldn't keep the reason. */
static ssize_t write_through(void *cookie, const char *bytes, size_t size) {
    pt_draft *draft = cookie;
    XXH3_64bits_update(draft->hash, bytes, size);
    draft->digest.bytes += (int64_t)size;
    for (size_t done = 0; done < size && draft->error == 0;) {
        ssize_t written = write(draft->descriptor, bytes + done, size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            draft->error = errno;
    }
    return (ssize_t)size;
}

static int close_descriptor(void *cookie) {
    return close(((pt_draft *)cookie)->descriptor);
}

pt_status pt_draft_open(pt_draft *draft, const char *path) {
    PT_TRY(pt_text_set(&draft->path, "%s", path));
    PT_TRY(pt_text_set(&draft->temporary_path, "%s.%d.partial", path, (int)getpid()));
    draft->descriptor = open(draft->temporary_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (draft->descriptor < 0)
        return PT_FAIL("can't write %s: %s", path, strerror(errno));
    draft->hash = XXH3_createState();
    if (draft->hash)
        draft->stream = fopencookie(
            draft, "w", (cookie_io_functions_t){.write = write_through, .close = close_descriptor});
    if (!draft->stream) {
        close(draft->descriptor);
        return PT_FAIL("out of host memory");
    }
    XXH3_64bits_reset(draft->hash);
    return PT_OK;
}

pt_status pt_draft_commit(pt_draft *draft) {
    fflush(draft->stream);
    if (draft->error == 0 &&
        (fsync(draft->descriptor) != 0 || rename(draft->temporary_path, draft->path) != 0))
        draft->error = errno;
    if (draft->error != 0)
        return PT_FAIL("can't write %s: %s", draft->path, strerror(draft->error));
    draft->digest.checksum = XXH3_64bits_digest(draft->hash);
    pt_status status = pt_folder_sync(dirname(draft->temporary_path));
    free(draft->temporary_path);
    draft->temporary_path = NULL;
    return status;
}

void pt_draft_close(pt_draft *draft) {
    if (draft->stream)
        fclose(draft->stream);
    if (draft->temporary_path)
        unlink(draft->temporary_path);
    XXH3_freeState(draft->hash);
    free(draft->temporary_path);
    free(draft->path);
    *draft = (pt_draft){0};
}

bool pt_draft_is_leftover(const char *name, const char *of) {
    if (strncmp(name, of, strlen(of)) != 0 || name[strlen(of)] != '.')
        return false;
    const char *process = name + strlen(of) + 1;
    size_t digits = strspn(process, "0123456789");
    return digits > 0 && strcmp(process + digits, ".partial") == 0;
}

static pt_status status_of(int error) {
    return error == 0                        ? PT_OK
           : error == ENOENT || error == EIO ? PT_FAIL("%s", strerror(error))
                                             : PT_REFUSE("%s", strerror(error));
}

pt_status pt_digest_of_file(const char *path, pt_digest *digest) {
    FILE *file = fopen(path, "re");
    if (!file)
        return status_of(errno);
    XXH3_state_t *hash = XXH3_createState();
    *digest = (pt_digest){0};
    int error = ENOMEM;
    if (hash) {
        char buffer[BUFFER_BYTES];
        XXH3_64bits_reset(hash);
        for (size_t size; (size = fread(buffer, 1, sizeof buffer, file)) > 0; digest->bytes += (int64_t)size)
            XXH3_64bits_update(hash, buffer, size);
        digest->checksum = XXH3_64bits_digest(hash);
        error = ferror(file) ? errno : 0;
    }
    XXH3_freeState(hash);
    fclose(file);
    return status_of(error);
}

static pt_status copy(FILE *from, const char *to, pt_draft *draft) {
    PT_TRY(pt_draft_open(draft, to));
    char piece[64 << 10];
    while (!feof(from) && !ferror(from))
        fwrite(piece, 1, fread(piece, 1, sizeof piece, from), draft->stream);
    return ferror(from) ? PT_FAIL("can't read what was to become %s", to) : pt_draft_commit(draft);
}

pt_status pt_file_copy(const char *from, const char *to) {
    FILE *stream = fopen(from, "re");
    if (!stream)
        return PT_FAIL("can't read %s: %s", from, strerror(errno));
    pt_draft draft = {0};
    pt_status status = copy(stream, to, &draft);
    pt_draft_close(&draft);
    fclose(stream);
    return status;
}
