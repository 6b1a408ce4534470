#include "runtime/io/file.h"

#include "runtime/base/linux.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

/* Doubles a full heap buffer. */
static pt_status make_room(pt_file *file, int64_t *capacity) {
    if (file->size < *capacity)
        return PT_OK;
    *capacity = pt_max(2 * *capacity, 64 * PT_KIB);
    void *grown = realloc((void *)file->bytes, (size_t)*capacity);
    if (!grown)
        return PT_REFUSE("out of host memory after reading %s of it", pt_text_bytes(file->size).text);
    file->bytes = grown;
    return PT_OK;
}

static pt_status read_stream(int descriptor, int64_t most_bytes, pt_file *file) {
    for (int64_t capacity = 0; file->size <= most_bytes;) {
        PT_TRY(make_room(file, &capacity));
        ssize_t count = read(descriptor, (void *)(file->bytes + file->size), (size_t)(capacity - file->size));
        if (count == 0)
            return PT_OK;
        if (count < 0 && errno != EINTR)
            return PT_REFUSE("%s", strerror(errno));
        file->size += pt_max(count, 0);
    }
    return PT_OK;
}

static uint64_t stamp_of(const struct stat *facts) {
    int64_t parts[] = {(int64_t)facts->st_dev, (int64_t)facts->st_ino, facts->st_size, facts->st_ctim.tv_sec,
                       facts->st_ctim.tv_nsec};
    return XXH3_64bits(parts, sizeof parts);
}

static pt_status read_descriptor(int descriptor, int64_t most_bytes, pt_file *file) {
    struct stat facts;
    if (fstat(descriptor, &facts) != 0)
        return PT_REFUSE("%s", strerror(errno));
    if (S_ISDIR(facts.st_mode))
        return PT_REFUSE("it is a folder, not a file");
    if (!S_ISREG(facts.st_mode) || facts.st_size == 0)
        return read_stream(descriptor, most_bytes, file);
    void *bytes = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (bytes == MAP_FAILED)
        return PT_REFUSE("can't map it into memory: %s", strerror(errno));
    *file = (pt_file){.bytes = bytes,
                      .size = facts.st_size,
                      .mapped = true,
                      .stamp = stamp_of(&facts),
                      .has_descriptor = descriptor < sysconf(_SC_OPEN_MAX) / 2,
                      descriptor};
    return PT_OK;
}

pt_status pt_file_read_up_to(const char *path, int64_t most_bytes, pt_file *file) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return PT_REFUSE("%s", errno == ENOENT ? "no such file" : strerror(errno));
    pt_status status = read_descriptor(descriptor, most_bytes, file);
    if (!file->has_descriptor)
        close(descriptor);
    PT_TRY(status);
    return file->size <= most_bytes ? PT_OK
                                    : PT_REFUSE("it is too large: the limit for such a file is %s",
                                                pt_text_bytes(most_bytes).text);
}

pt_status pt_file_read(const char *path, pt_file *file) {
    return pt_file_read_up_to(path, INT64_MAX, file);
}

pt_status pt_file_read_start(const char *path, int64_t bytes, pt_file *file) {
    unsigned char *start;
    PT_NEW(start, bytes);
    file->bytes = start;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t count = descriptor < 0 ? -1 : pread(descriptor, start, (size_t)bytes, 0);
    int error = count < 0 && errno != ESPIPE ? errno : 0;
    if (descriptor >= 0)
        close(descriptor);
    file->size = pt_max(count, 0);
    return error == 0 ? PT_OK : PT_REFUSE("%s", strerror(error));
}

void pt_file_close(pt_file *file) {
    if (file->mapped)
        munmap((void *)file->bytes, (size_t)(file->size + file->note_bytes));
    else
        free((void *)file->bytes);
    if (file->spill)
        file->release(file->spill);
    else if (file->has_descriptor)
        close(file->descriptor);
    *file = (pt_file){0};
}

pt_status pt_file_read_json(const char *path, json_t **document) {
    pt_file file = {0};
    *document = NULL;
    if (!pt_file_exists(path))
        return PT_OK;
    json_error_t error;
    pt_status status = pt_file_read(path, &file);
    int mark = file.size >= 3 && memcmp(file.bytes, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    if (status == PT_OK && !(*document = json_loadb((const char *)file.bytes + mark,
                                                    (size_t)(file.size - mark), JSON_ALLOW_NUL, &error)))
        status = PT_REFUSE("it is damaged: %s", error.text);
    pt_file_close(&file);
    return PT_AT(status, "%s", path);
}

static bool means_absence(int error) {
    return error == ENOENT || error == ENOTDIR || error == ENAMETOOLONG || error == ELOOP || error == EACCES;
}

pt_status pt_path_look(const char *path, pt_path_kind *kind) {
    struct stat facts;
    bool is_there = stat(path, &facts) == 0;
    *kind = !is_there ? PT_ABSENT : S_ISDIR(facts.st_mode) ? PT_FOLDER : PT_FILE;
    return is_there || (means_absence(errno) && errno != EACCES)
               ? PT_OK
               : PT_REFUSE("can't read %s: %s", path, strerror(errno));
}

bool pt_file_exists(const char *path) {
    return access(path, F_OK) == 0 || !means_absence(errno);
}

bool pt_is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

bool pt_is_same_file(const char *a, const char *b) {
    struct stat first, second;
    if (stat(a, &first) != 0 || stat(b, &second) != 0)
        return !means_absence(errno);
    return first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

uint64_t pt_path_stamp(const char *path, int64_t *bytes) {
    struct stat facts;
    bool is_there = stat(path, &facts) == 0;
    *bytes = is_there ? facts.st_size : 0;
    return is_there ? stamp_of(&facts) : 0;
}

int pt_rename(const char *from, const char *to) {
    struct stat before, after;
    if (lstat(from, &before) != 0)
        return -1;
    if (rename(from, to) == 0)
        return 0;
    int error = errno;
    bool was_done = lstat(to, &after) == 0 && after.st_dev == before.st_dev && after.st_ino == before.st_ino;
    errno = error;
    return was_done ? 0 : -1;
}

int pt_write_all(int descriptor, const char *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(descriptor, bytes + done, size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){descriptor, POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

void pt_descriptors_fill_standard(void) {
    int descriptor;
    do
        descriptor = open("/dev/null", O_RDWR);
    while (descriptor >= 0 && descriptor <= STDERR_FILENO);
    if (descriptor >= 0)
        close(descriptor);
}

bool pt_path_has_suffix(const char *path, const char *suffix) {
    return strlen(path) >= strlen(suffix) && strcasecmp(path + strlen(path) - strlen(suffix), suffix) == 0;
}

pt_status pt_folder_create(const char *path) {
    char partial[PATH_MAX];
    if (snprintf(partial, sizeof partial, "%s/", path) >= (int)sizeof partial)
        return PT_REFUSE("can't create the folder %.200s...: its name is too long", path);
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        struct stat facts;
        int error = mkdir(partial, 0777) == 0 ? 0 : errno;
        if (error != 0 && (stat(partial, &facts) != 0 || !S_ISDIR(facts.st_mode)))
            return PT_REFUSE("can't create the folder %s: %s", partial,
                             error == EEXIST ? "a file has that name" : strerror(error));
        *slash = '/';
    }
    return PT_OK;
}

pt_status pt_path_resolve(const char *folder, const char *path, char **absolute) {
    const char *home = getenv("HOME");
    if (strncmp(path, "~/", 2) == 0 && home)
        return pt_text_set(absolute, "%s%s", home, path + 1);
    if (path[0] == '/')
        return pt_text_set(absolute, "%s", path);
    char resolved[PATH_MAX];
    if (!realpath(folder ? folder : ".", resolved))
        return PT_REFUSE("can't find the folder that %s is relative to: %s", path, strerror(errno));
    return pt_text_set(absolute, "%s/%s", strcmp(resolved, "/") == 0 ? "" : resolved,
                       path + (strncmp(path, "./", 2) == 0 ? 2 : 0));
}

pt_status pt_folder_sync(const char *path) {
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int error = descriptor < 0 || fsync(descriptor) != 0 ? errno : 0;
    if (descriptor >= 0)
        close(descriptor);
    /* Some file systems can't sync a folder, and some folders may be written but not read. */
    return error == 0 || error == EINVAL || error == EACCES
               ? PT_OK
               : PT_FAIL("can't sync %s: %s", path, strerror(error));
}

pt_status pt_folder_list(const char *path, pt_words *names) {
    DIR *folder = opendir(path);
    if (!folder)
        return errno == ENOENT ? PT_OK : PT_REFUSE("can't read the folder %s: %s", path, strerror(errno));
    pt_status status = PT_OK;
    for (bool has_more = true; has_more && status == PT_OK;) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        has_more = entry != NULL;
        if (!entry && errno != 0)
            status = PT_REFUSE("can't read the folder %s: %s", path, strerror(errno));
        else if (entry && strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            status = pt_words_append(names, entry->d_name);
    }
    closedir(folder);
    return status;
}

pt_path pt_path_in(const char *folder, const char *name) {
    pt_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

bool pt_file_holds(const pt_file *file, const void *address) {
    return (uintptr_t)address - (uintptr_t)file->bytes < (uintptr_t)file->size;
}

/* What can't be read is taken from the mapping, which then fails as it does for any reader. */
void pt_file_read_part(const pt_file *file, int64_t offset, int64_t bytes, void *to) {
    int64_t done = file->has_descriptor ? pt_max(pread(file->descriptor, to, (size_t)bytes, offset), 0) : 0;
    memcpy((char *)to + done, file->bytes + offset + done, (size_t)(bytes - done));
    if (done < bytes)
        pt_file_evict(file);
}

void pt_file_evict(const pt_file *file) {
    if (file->mapped)
        pt_linux_evict_pages(file->bytes, file->size);
}

void pt_file_pass(const pt_file *file, const void *place, int64_t *evicted) {
    int64_t done = ((const unsigned char *)place - file->bytes) / (4 * PT_MIB) * (4 * PT_MIB);
    if (!file->mapped || done <= *evicted)
        return;
    pt_linux_evict_pages(file->bytes + *evicted, done - *evicted);
    *evicted = done;
}

bool pt_file_has_byte(const pt_file *file, char byte) {
    for (int64_t done = 0, evicted = 0; done < file->size; done += PT_MIB) {
        if (memchr(file->bytes + done, byte, (size_t)pt_min(file->size - done, PT_MIB)))
            return true;
        pt_file_pass(file, file->bytes + done, &evicted);
    }
    return false;
}
