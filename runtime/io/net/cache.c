#include "runtime/io/net/cache.h"

#include "runtime/io/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { ABANDONED_SECONDS = 24 * 60 * 60 };

/* What a lock's file holds, if anything. */
typedef struct {
    uint64_t failures;
    char message[PT_MESSAGE_SIZE];
} failure_note;

const char *pt_variable(const char *variable, const char *fallback) {
    const char *value = getenv(variable);
    return value && *value ? value : fallback;
}

pt_path pt_cache_folder(const char *name) {
    pt_path usual = pt_path_in(pt_variable("HOME", "."), ".cache");
    return pt_path_in(pt_variable("XDG_CACHE_HOME", usual.text), name);
}

static failure_note read_note(const pt_cache_lock *lock) {
    failure_note note;
    if (pread(fileno(lock->file), &note, sizeof note, 0) != (ssize_t)sizeof note)
        return (failure_note){0};
    note.message[sizeof note.message - 1] = '\0';
    return note;
}

/* NFS locks only files that are open for writing; another user's lock may only be readable. */
static FILE *open_lock(const char *path) {
    int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (descriptor < 0)
        descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "r");
    if (descriptor >= 0 && !file)
        close(descriptor);
    return file;
}

static bool wait_for(FILE *file) {
    while (flock(fileno(file), LOCK_EX) != 0)
        if (errno != EINTR)
            return false;
    return true;
}

static bool was_removed(FILE *file) {
    struct stat facts;
    return fstat(fileno(file), &facts) == 0 && facts.st_nlink == 0;
}

void pt_cache_lock_take(pt_cache_lock *lock, const char *path) {
    do { /* some of Python's locks remove their file as they let go */
        pt_cache_lock_release(lock);
        lock->file = open_lock(path);
        if (!lock->file)
            return;
        uint64_t earlier_failures = read_note(lock).failures;
        lock->is_held = wait_for(lock->file);
        failure_note note = read_note(lock);
        lock->follows_failure = note.failures > earlier_failures;
        if (lock->follows_failure)
            pt_error_set("%s", note.message);
    } while (lock->is_held && was_removed(lock->file));
}

void pt_cache_lock_note_failure(pt_cache_lock *lock) {
    if (!lock->is_held)
        return;
    failure_note note = {.failures = read_note(lock).failures + 1};
    snprintf(note.message, sizeof note.message, "%s", pt_error_message());
    ssize_t written = pwrite(fileno(lock->file), &note, sizeof note, 0);
    (void)written; /* without the note, the others find out for themselves */
}

void pt_cache_lock_release(pt_cache_lock *lock) {
    if (lock->file)
        fclose(lock->file);
    *lock = (pt_cache_lock){0};
}

static bool is_abandoned(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && time(NULL) - facts.st_mtime > ABANDONED_SECONDS;
}

void pt_cache_sweep(const pt_cache_lock *lock, const char *folder) {
    pt_words names = {0};
    pt_folder_list(folder, &names);
    for (int i = 0; i < names.count; i++) {
        pt_path path = pt_path_in(folder, names.items[i]);
        if (fnmatch("*.[0-9]*.partial", names.items[i], 0) == 0 && (lock->is_held || is_abandoned(path.text)))
            unlink(path.text);
    }
    pt_words_destroy(&names);
}

pt_status pt_cache_store(const char *path, const void *bytes, int64_t size) {
    pt_atomic_file atomic = {0};
    pt_status status = pt_atomic_file_open(&atomic, path);
    if (status == PT_OK) {
        fwrite(bytes, 1, (size_t)size, atomic.stream);
        status = pt_atomic_file_commit(&atomic);
    }
    pt_atomic_file_close(&atomic);
    return status;
}
