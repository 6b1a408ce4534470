#include "runtime/io/file.h"

#include "runtime/io/gzip.h"
#include "runtime/io/spill.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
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
        return PT_FAIL("out of host memory after reading %s of it", pt_text_bytes(file->size).text);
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
    if (S_ISREG(facts.st_mode) && facts.st_size > 0) {
        void *bytes = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
        if (bytes != MAP_FAILED) {
            *file =
                (pt_file){.bytes = bytes, .size = facts.st_size, .mapped = true, .stamp = stamp_of(&facts)};
            return PT_OK;
        }
    }
    return read_stream(descriptor, most_bytes, file);
}

pt_status pt_file_read_up_to(const char *path, int64_t most_bytes, pt_file *file) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return PT_REFUSE("%s", errno == ENOENT ? "no such file" : strerror(errno));
    pt_status status = read_descriptor(descriptor, most_bytes, file);
    close(descriptor);
    PT_TRY(status);
    if (pt_gzip_recognise(file))
        PT_TRY(pt_gzip_unpack(file));
    return file->size <= most_bytes ? PT_OK
                                    : PT_REFUSE("it is too large: the limit for such a file is %s",
                                                pt_text_bytes(most_bytes).text);
}

pt_status pt_file_read(const char *path, pt_file *file) {
    return pt_file_read_up_to(path, INT64_MAX, file);
}

void pt_file_close(pt_file *file) {
    if (file->mapped)
        munmap((void *)file->bytes, (size_t)file->size);
    else
        free((void *)file->bytes);
    pt_spill_release(file->spill);
    *file = (pt_file){0};
}

bool pt_is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

bool pt_is_same_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool pt_path_has_suffix(const char *path, const char *suffix) {
    return strlen(path) >= strlen(suffix) && strcasecmp(path + strlen(path) - strlen(suffix), suffix) == 0;
}

bool pt_file_exists(const char *path) {
    return access(path, F_OK) == 0;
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
    for (struct dirent *entry; status == PT_OK && (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            status = pt_words_add(names, entry->d_name, strlen(entry->d_name));
    closedir(folder);
    return status;
}

pt_path pt_path_in(const char *folder, const char *name) {
    pt_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}
