#include "runtime/io/spill.h"

#include "runtime/base/linux.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

/* Locks on two bytes of the file: its writer holds one alone, and all its users share the other. The system
 * drops them when a process dies, so whatever can be locked is left over. */
enum { WRITING, USING };
enum { WHOLE = S_IXUSR }; /* the mode's sign that the writer has finished */

struct pt_spill {
    int descriptor;
    pt_path path;
};

static atomic_int open_spills;

static void remove_if_unused(const char *path) {
    int descriptor = open(path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0)
        return;
    struct stat facts;
    if (pt_linux_lock_byte(descriptor, F_WRLCK, USING, false) && fstat(descriptor, &facts) == 0 &&
        facts.st_nlink > 0)
        unlink(path);
    close(descriptor);
}

/* Nobody else may write to it, or they would choose our data. */
static bool prepare_folder(pt_path *folder) {
    const char *temporary = getenv("TMPDIR");
    *folder = pt_path_in(temporary && *temporary ? temporary : "/tmp",
                         pt_phrase_of("ptrain-data-%ld", (long)geteuid()).text);
    struct stat facts;
    if ((mkdir(folder->text, S_IRWXU) != 0 && errno != EEXIST) || lstat(folder->text, &facts) != 0)
        return false;
    errno = EPERM;
    if (!S_ISDIR(facts.st_mode) || facts.st_uid != geteuid() || (facts.st_mode & (S_IWGRP | S_IWOTH)))
        return false;
    pt_words names = {0};
    if (open_spills == 0) /* or each of a thousand shards would look at all the others */
        pt_folder_list(folder->text, &names);
    for (int i = 0; i < names.count; i++)
        remove_if_unused(pt_path_in(folder->text, names.items[i]).text);
    pt_words_destroy(&names);
    return true;
}

static bool join(struct pt_spill *spill) {
    for (struct stat facts;; close(spill->descriptor)) { /* it may be removed between opening and locking */
        spill->descriptor = open(spill->path.text, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
        if (spill->descriptor < 0 || !pt_linux_lock_byte(spill->descriptor, F_RDLCK, USING, true) ||
            fstat(spill->descriptor, &facts) != 0)
            return false;
        if (facts.st_nlink > 0)
            return true;
    }
}

static pt_status refuse(const pt_path *path) {
    return PT_REFUSE("can't keep the unpacked data in %s: %s; %s", path->text, strerror(errno),
                     errno == EMFILE ? "raise ulimit -n, or join some shards"
                                     : "set TMPDIR to a folder with room");
}

static pt_status write_unless_whole(const struct pt_spill *spill, pt_spill_writer *write, void *context) {
    struct stat facts;
    if (fstat(spill->descriptor, &facts) == 0 && (facts.st_mode & WHOLE))
        return PT_OK;
    FILE *stream = fopen(spill->path.text, "we");
    if (!stream)
        return refuse(&spill->path);
    char buffer[64 << 10];
    setvbuf(stream, buffer, _IOFBF, sizeof buffer);
    pt_status status = write(context, stream);
    bool has_failed = ferror(stream);
    has_failed |= fclose(stream) != 0;
    return has_failed || (status == PT_OK && fchmod(spill->descriptor, S_IRUSR | S_IWUSR | WHOLE) != 0)
               ? refuse(&spill->path)
               : status;
}

static pt_status map(struct pt_spill *spill, pt_spill_writer *write, void *context, pt_file *file) {
    struct stat facts;
    if (!join(spill) || !pt_linux_lock_byte(spill->descriptor, F_WRLCK, WRITING, true))
        return refuse(&spill->path);
    pt_status status = write_unless_whole(spill, write, context);
    pt_linux_lock_byte(spill->descriptor, F_UNLCK, WRITING, false);
    PT_TRY(status);
    if (fstat(spill->descriptor, &facts) != 0)
        return refuse(&spill->path);
    void *bytes = facts.st_size > 0
                      ? mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, spill->descriptor, 0)
                      : NULL;
    if (bytes == MAP_FAILED)
        return refuse(&spill->path);
    *file = (pt_file){bytes, facts.st_size, bytes != NULL,          file->stamp,
                      spill, file->release, .has_descriptor = true, spill->descriptor};
    return PT_OK;
}

static pt_status write_to_heap(pt_spill_writer *write, void *context, pt_file *file) {
    char *bytes = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&bytes, &size);
    PT_TRY_ALLOCATION(stream);
    pt_status status = write(context, stream);
    bool has_failed = ferror(stream);
    has_failed |= fclose(stream) != 0;
    *file = (pt_file){.bytes = (unsigned char *)bytes, .size = (int64_t)size};
    return has_failed ? PT_REFUSE("out of host memory") : status;
}

uint64_t pt_spill_key(uint64_t stamp, const char *recipe, uint64_t other_stamp) {
    uint64_t parts[] = {stamp, XXH3_64bits(recipe, strlen(recipe)), other_stamp,
                        XXH3_64bits(PTRAIN_VERSION, sizeof PTRAIN_VERSION)};
    return stamp == 0 ? 0 : XXH3_64bits(parts, sizeof parts);
}

static void release(struct pt_spill *spill) {
    if (spill->descriptor >= 0)
        close(spill->descriptor);
    remove_if_unused(spill->path.text);
    free(spill);
    open_spills--;
}

pt_status pt_spill(uint64_t key, pt_spill_writer *write, void *context, pt_file *file) {
    pt_path folder;
    *file = (pt_file){.stamp = key, .release = release};
    if (key == 0)
        return write_to_heap(write, context, file);
    if (!prepare_folder(&folder))
        return refuse(&folder);
    PT_NEW(file->spill, 1);
    open_spills++;
    file->spill->path = pt_path_in(folder.text, pt_phrase_of("%016" PRIx64, key).text);
    return map(file->spill, write, context, file);
}

/* On the heap too it has its stamp, by which what is made of it and of larger files is shared. */
pt_status pt_spill_if(bool is_large, uint64_t key, pt_spill_writer *write, void *context, pt_file *file) {
    pt_status status = pt_spill(is_large ? key : 0, write, context, file);
    file->stamp = key;
    return status;
}

pt_status pt_spill_replace(pt_file *file, const char *recipe, pt_spill_writer *write, void *context) {
    pt_file old = *file;
    pt_status status = pt_spill_if(old.size > PT_TINY_FILE, pt_spill_key(old.stamp, recipe, 0), write,
                                   context ? context : &old, file);
    pt_file_close(&old);
    return status;
}

void pt_spill_write_notes(FILE *stream, const void *notes, int64_t bytes) {
    fwrite(notes, 1, (size_t)bytes, stream);
    fwrite(&bytes, sizeof bytes, 1, stream);
}

const void *pt_spill_take_notes(pt_file *file) {
    int64_t bytes;
    memcpy(&bytes, file->bytes + file->size - sizeof bytes, sizeof bytes);
    file->note_bytes = bytes + (int64_t)sizeof bytes;
    file->size -= file->note_bytes;
    return file->bytes + file->size;
}
