#include "runtime/data/builtin/publication.h"

#include "runtime/io/formats/tar.h"
#include "runtime/io/gzip.h"
#include "runtime/io/net/cache.h"
#include "runtime/io/net/checksum.h"
#include "runtime/io/net/download.h"

#include <string.h>

/* The search for one file. It has succeeded once `is_found`. */
typedef struct {
    const pt_publication *publication;
    int index;
    const pt_listener *listener;
    pt_file *file;
    bool is_found;
    pt_path cache;
    pt_words system_folders, folders; /* the latter are all that may hold a copy, but for the cache */
    pt_cache_lock lock;
    pt_atomic_file atomic;
    pt_file archive;
} search;

static pt_status add_folder(search *search, const char *path) {
    return pt_is_folder(path) ? pt_words_append(&search->folders, path) : PT_OK;
}

static pt_status add_with_subfolders(search *search, const char *path) {
    const pt_publication *publication = search->publication;
    for (int i = 0; i < PT_LENGTH(publication->folders) && publication->folders[i]; i++)
        PT_TRY(add_folder(search, pt_path_in(path, publication->folders[i]).text));
    return add_folder(search, path);
}

static pt_status list_folders(search *search) {
    const char *own = pt_variable("PTRAIN_DATA", NULL), *name = search->publication->name;
    if (own) {
        PT_TRY(add_with_subfolders(search, pt_path_in(own, name).text));
        PT_TRY(add_with_subfolders(search, own));
    }
    pt_words *system = &search->system_folders;
    PT_TRY(pt_words_split(system, pt_variable("XDG_DATA_DIRS", "/usr/local/share:/usr/share"), ":"));
    for (int i = 0; i < system->count; i++)
        PT_TRY(add_with_subfolders(
            search, pt_path_in(system->items[i], pt_phrase_of("datasets/%s", name).text).text));
    return PT_OK;
}

/* A namesake's file is not what we look for, but nothing is wrong with it. */
static pt_status read_checked(search *search, const char *path) {
    const pt_publication *publication = search->publication, *namesake = publication->namesake;
    pt_file_close(search->file);
    PT_TRY(pt_gzip_read(path, search->file));
    pt_phrase checksum;
    PT_TRY(pt_checksum_of_bytes(search->file->bytes, search->file->size, &checksum));
    search->is_found = strcmp(checksum.text, publication->files[search->index].checksum) == 0;
    if (search->is_found || (namesake && strcmp(checksum.text, namesake->files[search->index].checksum) == 0))
        return PT_OK;
    return PT_REFUSE("it has the wrong checksum");
}

static bool is_file(const char *path) {
    return pt_file_exists(path) && !pt_is_folder(path);
}

static pt_path path_of(const search *search, const char *folder, bool is_packed) {
    const char *name = search->publication->files[search->index].name;
    return pt_path_in(folder, pt_phrase_of("%s%s", name, is_packed ? ".gz" : "").text);
}

static pt_status blame_copy(const search *search, const char *path, pt_status status) {
    if (status != PT_REFUSED)
        return status;
    return PT_REFUSE("this copy of %s is damaged: %s: %s; replace or remove it", search->publication->name,
                     path, pt_error_message());
}

static pt_status find_installed(search *search) {
    for (int i = 0; i < search->folders.count; i++)
        for (int packed = 0; packed < 2 && !search->is_found; packed++) {
            pt_path path = path_of(search, search->folders.items[i], packed);
            if (is_file(path.text))
                PT_TRY(blame_copy(search, path.text, read_checked(search, path.text)));
        }
    return PT_OK;
}

/* What is damaged here is ours to replace. */
static bool find_cached(search *search) {
    for (int packed = 0; packed < 2 && !search->is_found; packed++) {
        pt_path path = path_of(search, search->cache.text, packed);
        if (is_file(path.text))
            read_checked(search, path.text);
    }
    return search->is_found;
}

static pt_status unpack_member(search *search, const pt_published_file *wanted) {
    pt_range member;
    PT_TRY(pt_tar_find(&search->archive, wanted->name, &member));
    const unsigned char *bytes = search->archive.bytes + member.first;
    pt_phrase checksum;
    PT_TRY(pt_checksum_of_bytes(bytes, member.count, &checksum));
    if (strcmp(checksum.text, wanted->checksum) != 0)
        return PT_REFUSE("its %s has the wrong checksum", wanted->name);
    return pt_cache_store(pt_path_in(search->cache.text, wanted->name).text, bytes, member.count);
}

/* Into the cache, so that later runs needn't. */
static pt_status unpack(search *search, const char *path) {
    const pt_published_file *files = search->publication->files;
    pt_file_close(&search->archive);
    PT_TRY(pt_gzip_read(path, &search->archive));
    for (int i = 0; i < PT_MOST_PUBLISHED_FILES && files[i].name; i++)
        PT_TRY(unpack_member(search, &files[i]));
    return read_checked(search, path_of(search, search->cache.text, false).text);
}

static pt_status unpack_present_archive(search *search) {
    const char *name = search->publication->archive.name;
    PT_TRY(add_folder(search, search->cache.text)); /* messages ask users to put it there */
    for (int i = 0; name && i < search->folders.count && !search->is_found; i++) {
        pt_path path = pt_path_in(search->folders.items[i], name);
        if (!is_file(path.text))
            continue;
        pt_notify(search->listener, "unpacking %s into %s", path.text, search->cache.text);
        PT_TRY(blame_copy(search, path.text, unpack(search, path.text)));
    }
    return PT_OK;
}

static pt_phrase name_at_source(const pt_publication *publication, int index) {
    return publication->archive.name ? pt_phrase_of("%s", publication->archive.name)
                                     : pt_phrase_of("%s.gz", publication->files[index].name);
}

static pt_status download_from(search *search, const char *url, const char *name) {
    const pt_publication *publication = search->publication;
    pt_atomic_file *atomic = &search->atomic;
    pt_atomic_file_close(atomic);
    PT_TRY(pt_atomic_file_open(atomic, pt_path_in(search->cache.text, name).text));
    PT_TRY(pt_download(
        &(pt_http_request){.url = url, .most_bytes = publication->most_bytes, .listener = search->listener},
        atomic));
    if (publication->archive.name) {
        PT_TRY(pt_checksum_verify(atomic->temporary_path, publication->archive.checksum));
        return unpack(search, atomic->temporary_path);
    }
    PT_TRY(read_checked(search, atomic->temporary_path));
    return search->is_found ? pt_atomic_file_commit(atomic) : PT_REFUSE("it has the wrong checksum");
}

static pt_status refuse_with_remedies(const search *search, const char *reasons) {
    const pt_publication *publication = search->publication;
    pt_phrase names = name_at_source(publication, 0);
    for (int i = 1; !publication->archive.name && i < PT_MOST_PUBLISHED_FILES && publication->files[i].name;
         i++)
        pt_phrase_append(&names, ", %s", name_at_source(publication, i).text);
    return PT_REFUSE(
        "can't download %s: %s. Run `ptrain fetch CONFIG` on a machine with a network, and copy its "
        "~/.cache/ptrain/%s to %s unless they share it. Or put %s from %s/ there, or in the "
        "folder that PTRAIN_DATA names%s%s",
        publication->name, reasons, publication->name, search->cache.text, names.text,
        publication->sources[0], publication->other_remedy ? ". " : "",
        publication->other_remedy ? publication->other_remedy : "");
}

static pt_status download(search *search) {
    const pt_publication *publication = search->publication;
    const char *mirror = pt_variable("PTRAIN_MIRROR", NULL);
    pt_phrase name = name_at_source(publication, search->index), reasons = {""};
    for (int i = 0; i < (mirror ? 1 : PT_LENGTH(publication->sources)) && publication->sources[i]; i++) {
        pt_path url = mirror ? pt_path_in(pt_path_in(mirror, publication->name).text, name.text)
                             : pt_path_in(publication->sources[i], name.text);
        pt_notify(search->listener, "downloading %s", pt_url_without_password(url.text).text);
        pt_status status = download_from(search, url.text, name.text);
        if (status != PT_REFUSED)
            return status;
        pt_phrase_append(&reasons, "%s%s: %s", i > 0 ? "; " : "", pt_url_without_password(url.text).text,
                         pt_error_message());
    }
    pt_status status = refuse_with_remedies(search, reasons.text);
    pt_cache_lock_note_failure(&search->lock);
    return status;
}

/* Workers take turns, so that the first downloads and the others find the file. */
static pt_status fill_cache(search *search) {
    const char *name = search->publication->name;
    if (pt_folder_create(search->cache.text) != PT_OK)
        return PT_REFUSE("%s needs a cache: %s; set XDG_CACHE_HOME to a folder that you may write to", name,
                         pt_error_message());
    pt_cache_lock_take(&search->lock, pt_cache_folder(pt_phrase_of("ptrain/%s.lock", name).text).text);
    if (search->lock.follows_failure)
        return PT_REFUSED;
    pt_cache_sweep(&search->lock, search->cache.text);
    if (find_cached(search))
        return PT_OK;
    PT_TRY(unpack_present_archive(search));
    return search->is_found ? PT_OK : download(search);
}

static pt_status obtain(search *search) {
    PT_TRY(list_folders(search));
    PT_TRY(find_installed(search));
    return find_cached(search) ? PT_OK : fill_cache(search);
}

pt_status pt_publication_read(const pt_publication *publication, int index, const pt_listener *listener,
                              pt_file *file) {
    search search = {.publication = publication,
                     .index = index,
                     .listener = listener,
                     .file = file,
                     .cache = pt_cache_folder(pt_phrase_of("ptrain/%s", publication->name).text)};
    pt_status status = obtain(&search);
    pt_file_close(&search.archive);
    pt_atomic_file_close(&search.atomic);
    pt_cache_lock_release(&search.lock);
    pt_words_destroy(&search.system_folders);
    pt_words_destroy(&search.folders);
    return status;
}
