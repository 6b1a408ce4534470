#include "runtime/io/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define BUFFER_BYTES (64 * PT_KIB)
#define EVICTED_BYTES (2 * PT_MIB)

/* The stream's own error flag wouldn't keep the reason. */
static ssize_t write_through(void *cookie, const char *bytes, size_t size) {
    pt_atomic_file *atomic = cookie;
    XXH3_64bits_update(atomic->hash, bytes, size);
    atomic->digest.bytes += (int64_t)size;
    atomic->error = atomic->error ? atomic->error : pt_write_all(atomic->descriptor, bytes, size);
    return (ssize_t)size;
}

static int close_descriptor(void *cookie) {
    return close(((pt_atomic_file *)cookie)->descriptor);
}

/* Who may use a file that was removed to make way for its successor. */
typedef struct retired {
    struct retired *next;
    struct stat facts;
    char path[];
} retired;

static retired *_Atomic retirements;

pt_status pt_file_retire(const char *path) {
    retired *entry = calloc(1, sizeof *entry + strlen(path) + 1);
    PT_TRY_ALLOCATION(entry);
    if (stat(path, &entry->facts) == 0) {
        memcpy(entry->path, path, strlen(path) + 1);
        entry->next = retirements;
        while (!atomic_compare_exchange_weak(&retirements, &entry->next, entry))
            continue;
    } else {
        int error = errno;
        free(entry);
        if (error != ENOENT)
            return PT_REFUSE("can't remove %s: %s", path, strerror(error));
    }
    return unlink(path) == 0 || errno == ENOENT ? PT_OK
                                                : PT_REFUSE("can't remove %s: %s", path, strerror(errno));
}

pt_path pt_path_behind_links(const char *path) {
    enum { MOST_LINKS = 40 };
    pt_path found, target;
    snprintf(found.text, sizeof found.text, "%s", path);
    for (ssize_t links = 0, length;
         links < MOST_LINKS && (length = readlink(found.text, target.text, sizeof target.text)) > 0;
         links++) {
        const char *slash = strrchr(found.text, '/');
        size_t kept = target.text[0] == '/' || !slash ? 0 : (size_t)(slash + 1 - found.text);
        snprintf(found.text + kept, sizeof found.text - kept, "%.*s", (int)length, target.text);
    }
    return found;
}

/* `old->st_mode` stays 0 where there is none. */
static pt_status find_predecessor(const char *path, struct stat *old) {
    if (stat(path, old) == 0)
        return S_ISREG(old->st_mode)
                   ? PT_OK
                   : PT_FAIL("it is %s", S_ISDIR(old->st_mode) ? "a folder" : "not a plain file");
    if (errno != ENOENT)
        return PT_FAIL("%s", strerror(errno));
    const retired *entry = retirements;
    while (entry && strcmp(entry->path, path) != 0)
        entry = entry->next;
    *old = entry ? entry->facts : (struct stat){0};
    return PT_OK;
}

/* Another group than the old one gets no more rights than everybody has. */
static void take_on_rights(int descriptor, const struct stat *old) {
    mode_t mode = old->st_mode & 0777;
    if (fchown(descriptor, old->st_uid, old->st_gid) != 0 && fchown(descriptor, (uid_t)-1, old->st_gid) != 0)
        mode &= ~(mode_t)S_IRWXG | (mode & S_IRWXO) << 3;
    fchmod(descriptor, mode); /* where that fails, it stays private */
}

static pt_status create(pt_atomic_file *atomic) {
    struct stat old;
    PT_TRY(find_predecessor(atomic->path, &old));
    PT_TRY(pt_text_set(&atomic->temporary_path, "%s.%d.partial", atomic->path, (int)getpid()));
    atomic->descriptor =
        open(atomic->temporary_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, old.st_mode ? 0600 : 0666);
    if (atomic->descriptor < 0)
        return PT_FAIL("%s", strerror(errno));
    if (old.st_mode)
        take_on_rights(atomic->descriptor, &old);
    return PT_OK;
}

pt_status pt_atomic_file_open(pt_atomic_file *atomic, const char *path) {
    PT_TRY(pt_text_set(&atomic->path, "%s", path));
    PT_TRY_AT(create(atomic), "can't write %s", path);
    atomic->hash = XXH3_createState();
    if (atomic->hash)
        atomic->stream = fopencookie(
            atomic, "w", (cookie_io_functions_t){.write = write_through, .close = close_descriptor});
    if (!atomic->stream) {
        close(atomic->descriptor);
        return PT_FAIL("out of host memory");
    }
    XXH3_64bits_reset(atomic->hash);
    return PT_OK;
}

pt_status pt_atomic_file_commit(pt_atomic_file *atomic) {
    fflush(atomic->stream);
    if (atomic->error == 0 &&
        (fsync(atomic->descriptor) != 0 || pt_rename(atomic->temporary_path, atomic->path) != 0))
        atomic->error = errno;
    if (atomic->error != 0)
        return PT_FAIL("can't write %s: %s", atomic->path, strerror(atomic->error));
    atomic->digest.checksum = XXH3_64bits_digest(atomic->hash);
    pt_status status = pt_folder_sync(dirname(atomic->temporary_path));
    free(atomic->temporary_path);
    atomic->temporary_path = NULL;
    return status;
}

void pt_atomic_file_close(pt_atomic_file *atomic) {
    if (atomic->stream)
        fclose(atomic->stream);
    if (atomic->temporary_path)
        unlink(atomic->temporary_path);
    XXH3_freeState(atomic->hash);
    free(atomic->temporary_path);
    free(atomic->path);
    *atomic = (pt_atomic_file){0};
}

bool pt_atomic_file_is_leftover(const char *name, const char *of) {
    if (strncmp(name, of, strlen(of)) != 0 || name[strlen(of)] != '.')
        return false;
    const char *process = name + strlen(of) + 1;
    size_t digits = strspn(process, "0123456789");
    return digits > 0 && strcmp(process + digits, ".partial") == 0;
}

static pt_status status_of(int error) {
    return error == 0        ? PT_OK
           : error == ENOENT ? PT_FAIL("%s", strerror(error))
                             : PT_REFUSE("%s", strerror(error));
}

static pt_status digest_file(const char *path, bool evicts, pt_digest *digest) {
    FILE *file = fopen(path, "re");
    if (!file)
        return status_of(errno);
    XXH3_state_t *hash = XXH3_createState();
    *digest = (pt_digest){0};
    int error = ENOMEM;
    if (hash) {
        char buffer[BUFFER_BYTES];
        XXH3_64bits_reset(hash);
        for (size_t size; (size = fread(buffer, 1, sizeof buffer, file)) > 0;
             digest->bytes += (int64_t)size) {
            XXH3_64bits_update(hash, buffer, size);
            if (evicts && digest->bytes % EVICTED_BYTES == 0)
                posix_fadvise(fileno(file), 0, pt_max(digest->bytes, 1), POSIX_FADV_DONTNEED);
        }
        digest->checksum = XXH3_64bits_digest(hash);
        error = ferror(file) ? errno : 0;
    }
    XXH3_freeState(hash);
    fclose(file);
    return status_of(error);
}

pt_status pt_digest_of_file(const char *path, pt_digest *digest) {
    return digest_file(path, false, digest);
}

pt_status pt_digest_of_cold_file(const char *path, pt_digest *digest) {
    return digest_file(path, true, digest);
}

static pt_status copy(FILE *from, const char *to, pt_atomic_file *atomic) {
    PT_TRY(pt_atomic_file_open(atomic, to));
    char piece[64 << 10];
    while (!feof(from) && !ferror(from))
        fwrite(piece, 1, fread(piece, 1, sizeof piece, from), atomic->stream);
    return ferror(from) ? PT_FAIL("can't read what was to become %s", to) : pt_atomic_file_commit(atomic);
}

pt_status pt_file_copy(const char *from, const char *to) {
    FILE *stream = fopen(from, "re");
    if (!stream)
        return PT_FAIL("can't read %s: %s", from, strerror(errno));
    pt_atomic_file atomic = {0};
    pt_status status = copy(stream, to, &atomic);
    pt_atomic_file_close(&atomic);
    fclose(stream);
    return status;
}
