#include "runtime/data/catalog.h"

#include "runtime/io/download.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>
#include <xxhash.h>

enum { FILES = 4 };

/* Checksums are XXH3-128 of the unpacked content, since distributions pack the same files anew. */
typedef struct {
    const char *name, *debian_package;
    const char *sources[2];
    struct {
        const char *name, *checksum;
    } files[FILES]; /* training inputs and labels, then the test's; each may end in .gz */
} catalog_entry;

static const catalog_entry fashion_mnist = {
    .name = "fashion-mnist",
    .debian_package = "dataset-fashion-mnist",
    .sources = {"https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
                "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"},
    .files = {{"train-images-idx3-ubyte", "e5a664e2905b9295ca72265d7c26283b"},
              {"train-labels-idx1-ubyte", "48a2c630b815ef5a775518db990ebf87"},
              {"t10k-images-idx3-ubyte", "00620a3fbea59460a60baf710224b311"},
              {"t10k-labels-idx1-ubyte", "ca8383985fa2cbc620515cb4512a5b03"}},
};

static const char *setting(const char *variable, const char *fallback) {
    const char *value = getenv(variable);
    return value && *value ? value : fallback;
}

static pt_status load_checked(const char *path, const char *checksum, pt_array *array) {
    PT_TRY(pt_array_load(path, array));
    XXH128_hash_t hash = XXH3_128bits(array->storage.bytes, (size_t)array->storage.size);
    if (strcmp(pt_phrase_of("%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64).text, checksum) != 0)
        return PT_REFUSE("%s: its checksum is wrong", path);
    return PT_OK;
}

/* Leaves `*path` NULL if the folder holds the file neither packed nor unpacked. */
static pt_status find_in(const char *folder, const char *subfolder, const char *file, char **path) {
    for (int packed = 0; packed < 2; packed++) {
        PT_TRY(pt_text_set(path, "%s/%s%s%s%s", folder, subfolder, *subfolder ? "/" : "", file,
                           packed ? ".gz" : ""));
        if (pt_file_exists(*path))
            return PT_OK;
    }
    free(*path);
    *path = NULL;
    return PT_OK;
}

/* What a search holds on the heap. */
typedef struct {
    pt_words system_folders;
    char *cache, *path, *url;
    pt_draft draft;
    int lock;
} search;

static pt_status find_installed(search *search, const catalog_entry *entry, const char *file) {
    const char *own = setting("PTRAIN_DATA", NULL);
    if (own)
        PT_TRY(find_in(own, entry->name, file, &search->path));
    if (own && !search->path)
        PT_TRY(find_in(own, "", file, &search->path));
    PT_TRY(pt_words_split(&search->system_folders, setting("XDG_DATA_DIRS", "/usr/local/share:/usr/share"),
                          ":"));
    for (int i = 0; i < search->system_folders.count && !search->path; i++)
        PT_TRY(find_in(search->system_folders.items[i], pt_phrase_of("datasets/%s", entry->name).text, file,
                       &search->path));
    return PT_OK;
}

static pt_status download_from(search *search, const char *checksum, pt_array *array) {
    pt_draft_close(&search->draft);
    pt_array_close(array);
    PT_TRY(pt_draft_open(&search->draft, search->path));
    PT_TRY_AT(pt_download(search->url, &search->draft), "%s", search->url);
    if (load_checked(search->draft.temporary_path, checksum, array) != PT_OK)
        return PT_REFUSE("%s: what arrived has the wrong checksum", search->url);
    return pt_draft_commit(&search->draft);
}

static pt_status download(search *search, const catalog_entry *entry, int file, const pt_listener *listener,
                          pt_array *array) {
    const char *mirror = setting("PTRAIN_MIRROR", NULL), *name = entry->files[file].name;
    PT_TRY(pt_text_set(&search->path, "%s/%s.gz", search->cache, name));
    pt_status status = PT_REFUSED;
    for (int i = 0; i < (mirror ? 1 : PT_LENGTH(entry->sources)) && status == PT_REFUSED; i++) {
        PT_TRY(mirror ? pt_text_set(&search->url, "%s/%s/%s.gz", mirror, entry->name, name)
                      : pt_text_set(&search->url, "%s/%s.gz", entry->sources[i], name));
        pt_notify(listener, "downloading %s", search->url);
        status = download_from(search, entry->files[file].checksum, array);
    }
    if (status == PT_REFUSED)
        return PT_REFUSE("can't download %s: %s. Install Debian's %s, or put its files in the folder that "
                         "PTRAIN_DATA names",
                         entry->name, pt_error_message(), entry->debian_package);
    return status;
}

/* Workers take turns, so that the first downloads and the others find the file. */
static pt_status lock_cache(search *search) {
    PT_TRY(pt_folder_create(search->cache));
    search->lock = open(search->cache, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* Where the file system has no locks, each worker downloads a copy, and the last one's stays. */
    while (search->lock >= 0 && flock(search->lock, LOCK_EX) != 0 && errno == EINTR)
        continue;
    return PT_OK;
}

static pt_status obtain(search *search, const catalog_entry *entry, int file, const pt_listener *listener,
                        pt_array *array) {
    const char *name = entry->files[file].name, *checksum = entry->files[file].checksum;
    PT_TRY(find_installed(search, entry, name));
    if (search->path) {
        PT_TRY_AT(load_checked(search->path, checksum, array), "this copy of %s is damaged", entry->name);
        return PT_OK;
    }
    const char *caches = setting("XDG_CACHE_HOME", NULL);
    PT_TRY(pt_text_set(&search->cache, "%s%s/ptrain/%s", caches ? caches : setting("HOME", "."),
                       caches ? "" : "/.cache", entry->name));
    PT_TRY(find_in(search->cache, "", name, &search->path));
    if (search->path && load_checked(search->path, checksum, array) == PT_OK)
        return PT_OK;

    pt_array_close(array);
    PT_TRY(lock_cache(search));
    PT_TRY(find_in(search->cache, "", name, &search->path));
    if (search->path && load_checked(search->path, checksum, array) == PT_OK)
        return PT_OK;
    return download(search, entry, file, listener, array);
}

static pt_status load_entry(const catalog_entry *entry, pt_dataset *dataset, const pt_listener *listener) {
    pt_array *arrays[FILES] = {&dataset->train_inputs, &dataset->train_labels, &dataset->test_inputs,
                               &dataset->test_labels};
    for (int file = 0; file < FILES; file++) {
        search search = {.lock = -1};
        pt_status status = obtain(&search, entry, file, listener, arrays[file]);
        pt_draft_close(&search.draft);
        if (search.lock >= 0)
            close(search.lock);
        pt_words_destroy(&search.system_folders);
        free(search.cache);
        free(search.path);
        free(search.url);
        PT_TRY(status);
    }
    return PT_OK;
}

pt_status pt_catalog_load_fashion_mnist(pt_dataset *dataset, const pt_listener *listener) {
    dataset->shape = pt_data_source_shape(PT_FASHION_MNIST);
    return load_entry(&fashion_mnist, dataset, listener);
}
