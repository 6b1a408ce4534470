#include "launch/run/folder_lock.h"

#include "runtime/base/linux.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BEAT_MILLISECONDS = 2000, PAUSE_MICROSECONDS = 50000 };
/* The workers of a run that was just killed take a moment to go, and another host's beats to arrive. */
enum { PAUSES_FOR_AN_FLOCK = 80, PAUSES_FOR_A_PROCESS = 10, PAUSES_FOR_A_BEAT = 240 };

static pt_path path_of(const pt_folder_lock *lock) {
    return pt_path_in(lock->folder, ".lock");
}

/* It is opened anew each time, which makes NFS ask its server. */
static pt_status read_start(const char *path, pt_phrase *text) {
    pt_file file = {0};
    pt_status status = pt_file_read_start(path, sizeof text->text - 1, &file);
    *text = pt_phrase_of("%.*s", (int)file.size, file.size > 0 ? (const char *)file.bytes : "");
    pt_file_close(&file);
    return PT_AT(status, "can't read %s", path);
}

static json_int_t inode_of(int descriptor) {
    struct stat facts;
    return fstat(descriptor, &facts) == 0 ? (json_int_t)facts.st_ino : 0;
}

static pt_status refuse(const pt_folder_lock *lock, const pt_phrase *content) {
    json_t *holder = json_loads(content->text, JSON_DISABLE_EOF_CHECK, NULL);
    const char *host = json_string_value(json_object_get(holder, "host"));
    pt_phrase who = host ? pt_phrase_of(" (process %lld on %.80s)",
                                        json_integer_value(json_object_get(holder, "pid")), host)
                         : (pt_phrase){""};
    json_decref(holder);
    return PT_REFUSE("another run is writing to %s%s; wait for it, or choose another output.dir",
                     lock->folder, who.text);
}

typedef enum { GONE, RUNNING, OUT_OF_SIGHT } holder_state;

/* A lock in a copy of a folder names the original's holder. */
static holder_state look_for_holder(const pt_folder_lock *lock, const pt_phrase *content) {
    json_t *holder = json_loads(content->text, JSON_DISABLE_EOF_CHECK, NULL);
    const char *system;
    json_int_t process, start, inode;
    holder_state state = GONE;
    if (json_unpack(holder, "{s:s, s:I, s:I, s:I}", "system", &system, "pid", &process, "start", &start,
                    "inode", &inode) == 0)
        state = !*system || start == 0 || strcmp(system, pt_linux_system_id().text) != 0 ? OUT_OF_SIGHT
                : (json_int_t)pt_linux_process_start(process) == start && inode == inode_of(lock->descriptor)
                    ? RUNNING
                    : GONE;
    if (lock->launcher != 0 && json_integer_value(json_object_get(holder, "launcher")) == lock->launcher)
        state = GONE;
    json_decref(holder);
    return state;
}

static pt_status await_holder(const pt_folder_lock *lock) {
    pt_phrase first, now;
    PT_TRY(read_start(path_of(lock).text, &first));
    for (int pauses = 0, unlocked_pauses = 0;; pauses++, usleep(PAUSE_MICROSECONDS)) {
        bool is_locked = flock(lock->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
        PT_TRY(read_start(path_of(lock).text, &now));
        holder_state state = is_locked ? RUNNING : look_for_holder(lock, &now);
        if (is_locked          ? pauses >= PAUSES_FOR_AN_FLOCK
            : state == RUNNING ? unlocked_pauses++ == PAUSES_FOR_A_PROCESS
                               : state == OUT_OF_SIGHT && strcmp(first.text, now.text) != 0)
            return refuse(lock, &now);
        if (state == GONE || pauses == PAUSES_FOR_A_BEAT)
            return PT_OK;
    }
}

/* It writes only behind the holder's line, so it can't undo a takeover. */
static void *beat(void *context) {
    const pt_folder_lock *lock = context;
    for (long beats = 1; poll(&(struct pollfd){lock->wake[0], POLLIN}, 1, BEAT_MILLISECONDS) <= 0; beats++) {
        pt_phrase count = pt_phrase_of("%12ld\n", beats);
        if (pt_folder_lock_check(lock) == PT_OK &&
            pwrite(lock->descriptor, count.text, strlen(count.text), (off_t)strlen(lock->holder.text)) > 0)
            fdatasync(lock->descriptor);
    }
    return NULL;
}

static pt_status refuse_folder(const char *folder) {
    return PT_REFUSE("can't write to the folder %s: %s; choose another with output.dir", folder,
                     strerror(errno));
}

static pt_status sign(pt_folder_lock *lock) {
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    json_t *holder = json_pack("{s:o?, s:i, s:I, s:s, s:I}", "host", json_string(host), "pid", (int)getpid(),
                               "start", (json_int_t)pt_linux_process_start(getpid()), "system",
                               pt_linux_system_id().text, "inode", inode_of(lock->descriptor));
    if (lock->launcher != 0)
        json_object_set_new(holder, "launcher", json_integer(lock->launcher));
    pt_phrase line = {""};
    json_dumpb(holder, line.text, sizeof line.text - 32, JSON_COMPACT);
    json_decref(holder);
    pt_phrase_append(&line, "\n");
    lock->holder = line;
    if (ftruncate(lock->descriptor, 0) != 0 ||
        pwrite(lock->descriptor, line.text, strlen(line.text), 0) != (ssize_t)strlen(line.text) ||
        fdatasync(lock->descriptor) != 0 || pipe2(lock->wake, O_CLOEXEC) != 0)
        return refuse_folder(lock->folder);
    sigset_t all, before; /* signals are for the program's own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&lock->thread, NULL, beat, lock);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    lock->has_thread = error == 0;
    return error == 0 ? PT_OK
                      : PT_FAIL("can't start a thread to keep %s locked: %s", lock->folder, strerror(error));
}

pt_status pt_folder_lock_take(pt_folder_lock *lock, const char *folder, int64_t launcher) {
    *lock = (pt_folder_lock){.descriptor = -1, .launcher = launcher, .wake = {-1, -1}};
    PT_TRY(pt_text_set(&lock->folder, "%s", folder));
    lock->descriptor = open(path_of(lock).text, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (lock->descriptor < 0 || access(folder, W_OK) != 0)
        return refuse_folder(folder);
    struct stat facts;
    lock->last_change =
        fstat(lock->descriptor, &facts) == 0 ? facts.st_mtim : (struct timespec){.tv_nsec = UTIME_OMIT};
    PT_TRY(await_holder(lock));
    return sign(lock);
}

pt_status pt_folder_lock_check(const pt_folder_lock *lock) {
    struct stat held, named;
    bool is_there = fstat(lock->descriptor, &held) == 0 && stat(path_of(lock).text, &named) == 0;
    if (!is_there && errno != ENOENT && errno != ESTALE)
        return PT_FAIL("can't read %s: %s", path_of(lock).text, strerror(errno));
    if (!is_there || held.st_ino != named.st_ino)
        return PT_FAIL("%s was moved or removed during the run, and may now be another run's", lock->folder);
    pt_phrase content;
    if (read_start(path_of(lock).text, &content) != PT_OK)
        return PT_FAILED;
    return strncmp(content.text, lock->holder.text, strlen(lock->holder.text)) == 0
               ? PT_OK
               : PT_FAIL("another run has taken %s over, so this one leaves it alone", lock->folder);
}

bool pt_folder_lock_is_held_by(const char *folder, const pt_phrase *holder) {
    pt_phrase content;
    return read_start(pt_path_in(folder, ".lock").text, &content) == PT_OK &&
           strncmp(content.text, holder->text, strlen(holder->text)) == 0;
}

void pt_folder_lock_release(pt_folder_lock *lock) {
    if (!lock->folder)
        return;
    if (lock->has_thread && write(lock->wake[1], "", 1) == 1)
        pthread_join(lock->thread, NULL);
    for (int end = 0; end < 2; end++)
        if (lock->wake[end] >= 0)
            close(lock->wake[end]);
    pt_phrase content = {""};
    size_t length = strlen(lock->holder.text);
    if (length > 0 && pread(lock->descriptor, content.text, length, 0) > 0 &&
        strcmp(content.text, lock->holder.text) == 0 && ftruncate(lock->descriptor, 0) == 0) {
        futimens(lock->descriptor, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, lock->last_change});
        fdatasync(lock->descriptor);
    }
    if (lock->descriptor >= 0)
        close(lock->descriptor);
    free(lock->folder);
    *lock = (pt_folder_lock){0};
}
