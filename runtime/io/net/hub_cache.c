#include "runtime/io/net/hub_cache.h"

#include "runtime/io/net/checksum.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LONGEST_NAME = 200 };

/* As Python's expandvars: what names no variable stays as it is. */
pt_path pt_hub_expand(const char *text) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    pt_path path = {""};
    for (size_t length; *text; text += length) {
        size_t brace = strncmp(text, "${", 2) == 0, name = strspn(text + 1 + brace, letters),
               used = strlen(path.text);
        bool is_variable = *text == '$' && (!brace || text[2 + name] == '}');
        const char *value =
            is_variable ? getenv(pt_phrase_of("%.*s", (int)name, text + 1 + brace).text) : NULL;
        length = value ? 1 + name + 2 * brace : 1;
        snprintf(path.text + used, sizeof path.text - used, "%.*s", value ? (int)strlen(value) : 1,
                 value ? value : text);
    }
    return path;
}

pt_path pt_hub_home(void) {
    pt_path home = pt_cache_folder("huggingface");
    if (pt_variable("HF_HOME", NULL))
        snprintf(home.text, sizeof home.text, "%s", pt_variable("HF_HOME", ""));
    return home;
}

bool pt_hub_is_plain_name(const char *text) {
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    size_t length = strlen(text);
    return length > 0 && length <= LONGEST_NAME && strspn(text, allowed) == length && text[0] != '.';
}

static bool is_plain_path(const char *text, int most_parts) {
    for (const char *part = text; most_parts-- > 0 && strlen(text) <= LONGEST_NAME; part++) {
        size_t length = strcspn(part, "/");
        if (!pt_hub_is_plain_name(pt_phrase_of("%.*s", (int)length, part).text))
            return false;
        part += length;
        if (!*part)
            return true;
    }
    return false;
}

/* The hub's oldest models also answer to a name without an owner. */
static pt_status parse_name(pt_hub_model *model, const char *text) {
    size_t length = strcspn(text, "@");
    model->name = pt_phrase_of("%.*s", (int)length, text);
    model->revision = pt_phrase_of("%s", text[length] ? text + length + 1 : "main");
    if (!is_plain_path(model->name.text, 2) || strstr(model->name.text, "--"))
        return PT_REFUSE("this is not a model's name; write hf:OWNER/NAME or hf:OWNER/NAME@REVISION, as in "
                         "hf:distilbert/distilgpt2");
    if (!is_plain_path(model->revision.text, LONGEST_NAME))
        return PT_REFUSE("'%s' is not a revision; after the @, write a branch, a tag or a commit's hash",
                         model->revision.text);
    return PT_OK;
}

static pt_status place(pt_hub_model *model) {
    pt_path usual = pt_path_in(pt_hub_home().text, "hub");
    char *root = NULL;
    PT_TRY(pt_path_resolve(NULL, pt_hub_expand(pt_variable("HF_HUB_CACHE", usual.text)).text, &root));
    const char *name = model->name.text, *slash = strchr(name, '/');
    pt_phrase folder = slash ? pt_phrase_of("models--%.*s--%s", (int)(slash - name), name, slash + 1)
                             : pt_phrase_of("models--%s", name);
    model->folder = pt_path_in(root, folder.text);
    model->locks = pt_path_in(pt_path_in(root, ".locks").text, folder.text);
    free(root);
    return PT_OK;
}

static pt_path path_in(const pt_hub_model *model, const char *subfolder, const char *name) {
    return pt_path_in(pt_path_in(model->folder.text, subfolder).text, name);
}

bool pt_hub_is_pinned(const pt_hub_model *model) {
    return pt_checksum_is_valid(model->revision.text, PT_GIT_HASH_DIGITS);
}

/* A damaged reference is as good as none. */
static pt_phrase read_commit(const pt_hub_model *model) {
    pt_file file = {0};
    pt_phrase content = {""};
    if (pt_file_read_up_to(path_in(model, "refs", model->revision.text).text, 256, &file) == PT_OK &&
        file.size > 0)
        memcpy(content.text, file.bytes, (size_t)file.size);
    pt_file_close(&file);
    const char *commit = pt_text_trim(content.text);
    return pt_phrase_of("%s", pt_checksum_is_valid(commit, PT_GIT_HASH_DIGITS) ? commit : "");
}

pt_status pt_hub_model_open(pt_hub_model *model, const char *text) {
    PT_TRY(parse_name(model, text));
    PT_TRY(place(model));
    model->commit = pt_hub_is_pinned(model) ? model->revision : read_commit(model);
    return PT_OK;
}

pt_path pt_hub_snapshot(const pt_hub_model *model) {
    return path_in(model, "snapshots", model->commit.text);
}

pt_path pt_hub_blob(const pt_hub_model *model, const char *hash) {
    return path_in(model, "blobs", hash);
}

bool pt_hub_has(const pt_hub_model *model, const char *file) {
    return model->commit.text[0] && pt_file_exists(pt_path_in(pt_hub_snapshot(model).text, file).text);
}

bool pt_hub_lacks(const pt_hub_model *model, const char *file) {
    return model->commit.text[0] &&
           pt_file_exists(pt_path_in(path_in(model, ".no_exist", model->commit.text).text, file).text);
}

pt_status pt_hub_lock(const pt_hub_model *model, pt_cache_lock *lock) {
    pt_path blobs = pt_path_in(model->folder.text, "blobs");
    if (pt_folder_create(blobs.text) != PT_OK || pt_folder_create(model->locks.text) != PT_OK ||
        pt_folder_create(pt_hub_snapshot(model).text) != PT_OK)
        return PT_REFUSE("%s; set HF_HUB_CACHE to a folder that you may write to", pt_error_message());
    pt_cache_lock_take(lock, pt_path_in(model->locks.text, "ptrain.lock").text);
    pt_cache_sweep(lock, blobs.text);
    return PT_OK;
}

void pt_hub_lock_blob(const pt_hub_model *model, const char *hash, pt_cache_lock *lock) {
    pt_cache_lock_take(lock, pt_path_in(model->locks.text, pt_phrase_of("%s.lock", hash).text).text);
}

pt_status pt_hub_link(const pt_hub_model *model, const char *file, const char *hash) {
    if (pt_hub_has(model, file))
        return PT_OK;
    pt_path link = pt_path_in(pt_hub_snapshot(model).text, file);
    unlink(link.text); /* it may lead to a blob that was removed */
    if (symlink(pt_phrase_of("../../blobs/%s", hash).text, link.text) == 0 || errno == EEXIST)
        return PT_OK;
    /* Where the file system has no links, the other clients too keep the content in the snapshot. */
    if (pt_rename(pt_hub_blob(model, hash).text, link.text) != 0)
        return PT_FAIL("can't write %s: %s", link.text, strerror(errno));
    return PT_OK;
}

pt_status pt_hub_record_lack(const pt_hub_model *model, const char *file) {
    pt_path folder = path_in(model, ".no_exist", model->commit.text), path = pt_path_in(folder.text, file);
    PT_TRY(pt_folder_create(folder.text));
    int descriptor = open(path.text, O_RDONLY | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return PT_FAIL("can't write %s: %s", path.text, strerror(errno));
    close(descriptor);
    return PT_OK;
}

pt_status pt_hub_record_commit(const pt_hub_model *model, const pt_cache_lock *lock) {
    if (pt_hub_is_pinned(model) || strcmp(read_commit(model).text, model->commit.text) == 0)
        return PT_OK;
    pt_path path = path_in(model, "refs", model->revision.text), copy = path;
    const char *folder = dirname(copy.text);
    PT_TRY(pt_folder_create(folder));
    pt_cache_sweep(lock, folder);
    return pt_cache_store(path.text, model->commit.text, PT_GIT_HASH_DIGITS);
}
