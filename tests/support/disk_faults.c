/* Preloaded into ptrain, to break one write, sync or rename within checkpoints/, or to fake a full disk.
 *
 * DISK_FAULT=error:N fails the Nth with ENOSPC, and DISK_FAULT=kill:N ends the process there.
 * DISK_FREE=BYTES. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool strikes(const char *call, const char *path) {
    static long seen;
    const char *fault = getenv("DISK_FAULT");
    if (!fault || !strstr(path, "/checkpoints") || ++seen != strtol(strchr(fault, ':') + 1, NULL, 10))
        return false;
    dprintf(STDERR_FILENO, "struck %s\n", call);
    if (fault[0] == 'k')
        raise(SIGKILL);
    errno = ENOSPC;
    return true;
}

static bool strikes_descriptor(const char *call, int descriptor) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && strikes(call, path);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
ssize_t write(int descriptor, const void *bytes, size_t size) {
    return strikes_descriptor("write", descriptor) ? -1 : syscall(SYS_write, descriptor, bytes, size);
}

int fsync(int descriptor) {
    return strikes_descriptor("sync", descriptor) ? -1 : (int)syscall(SYS_fsync, descriptor);
}

int rename(const char *from, const char *to) {
    return strikes("rename", to) ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int statvfs(const char *path, struct statvfs *disk) {
    const char *text = getenv("DISK_FREE");
    fsblkcnt_t bytes = text ? strtoul(text, NULL, 10) : 1UL << 40;
    *disk = (struct statvfs){.f_frsize = 1, .f_blocks = 1UL << 40, .f_bfree = bytes, .f_bavail = bytes};
    return 0;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
