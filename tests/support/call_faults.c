/* Preloaded into ptrain, to make the file system misbehave within the current folder.
 *
 * CALL_FAULT=N fails the Nth call with EIO, and says so. CALL_FAULT=local_locks lets every flock succeed, and
 * CALL_FAULT=repeated_renames fails every rename once it is done, as NFS may. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static const char *fault(void) {
    const char *text = getenv("CALL_FAULT");
    return text ? text : "";
}

static bool strikes(const char *call, const char *path) {
    static atomic_long seen;
    char here[4096];
    bool is_here = path[0] != '/' || (getcwd(here, sizeof here) && strncmp(path, here, strlen(here)) == 0);
    if (!is_here || ++seen != strtol(fault(), NULL, 10))
        return false;
    dprintf(STDERR_FILENO, "struck %s %s\n", call, path);
    errno = EIO;
    return true;
}

static bool strikes_open_file(const char *call, int descriptor) {
    char link[64], path[4096] = "";
    int error = errno;
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    bool has_path = syscall(SYS_readlinkat, AT_FDCWD, link, path, sizeof path - 1) > 0 && path[0] == '/';
    errno = error;
    return has_path && strikes(call, path);
}

#define BY_PATH(type, name, failure, parameters, ...)                                                        \
    type name parameters {                                                                                   \
        return strikes(#name, path) ? (failure) : REAL(name)(__VA_ARGS__);                                   \
    }
#define BY_DESCRIPTOR(type, name, parameters, ...)                                                           \
    type name parameters {                                                                                   \
        return strikes_open_file(#name, descriptor) ? -1 : REAL(name)(__VA_ARGS__);                          \
    }

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
/* clang-format off */
BY_PATH(FILE *, fopen, NULL, (const char *path, const char *mode), path, mode)
BY_PATH(DIR *, opendir, NULL, (const char *path), path)
BY_PATH(int, access, -1, (const char *path, int mode), path, mode)
BY_PATH(int, unlink, -1, (const char *path), path)
BY_PATH(int, rmdir, -1, (const char *path), path)
BY_PATH(int, mkdir, -1, (const char *path, mode_t mode), path, mode)
BY_PATH(ssize_t, readlink, -1, (const char *path, char *target, size_t size), path, target, size)
BY_PATH(int, linkat, -1, (int a, const char *from, int b, const char *path, int flags), a, from, b, path, flags)
BY_DESCRIPTOR(ssize_t, read, (int descriptor, void *bytes, size_t size), descriptor, bytes, size)
BY_DESCRIPTOR(ssize_t, pread, (int descriptor, void *bytes, size_t size, off_t at), descriptor, bytes, size, at)
BY_DESCRIPTOR(ssize_t, write, (int descriptor, const void *bytes, size_t size), descriptor, bytes, size)
BY_DESCRIPTOR(ssize_t, pwrite, (int descriptor, const void *bytes, size_t size, off_t at), descriptor, bytes, size, at)
BY_DESCRIPTOR(int, ftruncate, (int descriptor, off_t size), descriptor, size)
#if __GLIBC_PREREQ(2, 33) /* before which these are no functions of their own */
BY_PATH(int, stat, -1, (const char *path, struct stat *facts), path, facts)
BY_PATH(int, lstat, -1, (const char *path, struct stat *facts), path, facts)
BY_DESCRIPTOR(int, fstat, (int descriptor, struct stat *facts), descriptor, facts)
#endif
/* clang-format on */

/* No test cuts the power, so these needn't take the disk's time. */
int fsync(int descriptor) {
    return strikes_open_file("fsync", descriptor) ? -1 : 0;
}

int fdatasync(int descriptor) {
    return strikes_open_file("fdatasync", descriptor) ? -1 : 0;
}

int open(const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    int mode = flags & O_CREAT ? va_arg(arguments, int) : 0;
    va_end(arguments);
    return strikes("open", path) ? -1 : openat(AT_FDCWD, path, flags, mode);
}

struct dirent *readdir(DIR *folder) {
    return strikes_open_file("readdir", dirfd(folder)) ? NULL : REAL(readdir)(folder);
}

int rename(const char *from, const char *to) {
    if (strikes("rename", to) || renameat(AT_FDCWD, from, AT_FDCWD, to) != 0)
        return -1;
    errno = ENOENT;
    return strcmp(fault(), "repeated_renames") == 0 ? -1 : 0;
}

int flock(int descriptor, int manner) {
    return strcmp(fault(), "local_locks") == 0      ? 0
           : strikes_open_file("flock", descriptor) ? -1
                                                    : REAL(flock)(descriptor, manner);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
