#include "runtime/io/formats/weights_source.h"

#include "runtime/base/linux.h"

#include <jansson.h>
#include <string.h>

static pt_status add_file(pt_weights_source *source, const char *path) {
    PT_GROW(source->files, source->file_count);
    pt_safetensors *file = &source->files[source->file_count++], *all = &source->all;
    *file = (pt_safetensors){0};
    PT_TRY(pt_safetensors_open(file, path));
    for (int i = 0; i < file->count; i++) {
        if (source->file_count > 1 && pt_safetensors_find(all, file->tensors[i].name))
            return PT_REFUSE("%s: its tensor %s is in another of the model's files too", path,
                             file->tensors[i].name);
        PT_GROW(all->tensors, all->count);
        all->tensors[all->count++] = file->tensors[i];
        PT_TRY(pt_safetensors_index(all, file->tensors[i].name, all->count - 1));
    }
    return PT_OK;
}

/* `*path` is the index's, and then each shard's. */
static pt_status add_shards(pt_weights_source *source, const char *folder, json_t *index, json_t *seen,
                            char **path) {
    json_t *map = json_object_get(index, "weight_map"), *entry;
    const char *tensor;
    if (!json_is_object(map))
        return PT_REFUSE("%s: it is damaged: it has no weight_map", *path);
    json_object_foreach (map, tensor, entry) {
        const char *name = json_string_value(entry);
        if (!name || strchr(name, '/'))
            return PT_REFUSE("%s: its index puts %s in no file of this folder", folder, tensor);
        if (json_object_get(seen, name))
            continue;
        json_object_set_new(seen, name, json_true());
        PT_TRY(pt_text_set(path, "%s/%s", folder, name));
        PT_TRY(add_file(source, *path));
    }
    return PT_OK;
}

static bool has(const char *folder, const char *name) {
    return pt_file_exists(pt_path_in(folder, name).text);
}

static bool has_model(const char *folder) {
    return has(folder, PT_WEIGHTS_NAME) || has(folder, PT_WEIGHTS_INDEX_NAME);
}

bool pt_weights_are_at(const char *path) {
    return pt_is_folder(path) ? has_model(path) || has(path, PT_ADAPTER_NAME) : pt_file_exists(path);
}

static pt_status add_folder(pt_weights_source *source, const char *folder, char **path) {
    if (has(folder, PT_ADAPTER_NAME))
        return has_model(folder) ? PT_REFUSE("%s: this folder has both a model and " PT_ADAPTER_NAME
                                             "; name the file that is meant",
                                             folder)
                                 : add_file(source, pt_path_in(folder, PT_ADAPTER_NAME).text);
    if (has(folder, PT_WEIGHTS_NAME))
        return add_file(source, pt_path_in(folder, PT_WEIGHTS_NAME).text);
    if (!has_model(folder))
        return PT_REFUSE("%s: this folder has neither " PT_WEIGHTS_NAME " nor " PT_WEIGHTS_INDEX_NAME "%s",
                         folder,
                         has(folder, "pytorch_model.bin")
                             ? "; load its pytorch_model.bin in PyTorch, and save it with safetensors"
                         : has(folder, "checkpoints") ? ": its run hasn't ended. --resume ends it, and "
                                                        "--weights takes one of its checkpoints/step-N"
                                                      : "");
    PT_TRY(pt_text_set(path, "%s/" PT_WEIGHTS_INDEX_NAME, folder));
    json_t *index;
    PT_TRY(pt_file_read_json(*path, &index));
    json_t *seen = json_object();
    pt_status status = add_shards(source, folder, index, seen, path);
    json_decref(index);
    json_decref(seen);
    return status;
}

static bool all_start_with(const pt_words *names, size_t offset, const char *prefix) {
    for (int i = 0; i < names->count; i++)
        if (strncmp(names->items[i] + offset, prefix, strlen(prefix)) != 0)
            return false;
    return names->count > 0;
}

/* Any part of a model may have been compiled, but only the whole of it wrapped. */
static pt_status unwrap_names(pt_weights_source *source) {
    static const char compiled[] = "_orig_mod.", wrapped[] = "module.";
    pt_safetensors *all = &source->all;
    pt_words *names = &source->plain_names;
    for (int i = 0; i < all->count; i++) {
        PT_TRY(pt_words_append(names, all->tensors[i].name));
        for (char *part; (part = strstr(names->items[i], compiled));)
            memmove(part, part + strlen(compiled), strlen(part) - strlen(compiled) + 1);
    }
    size_t start = 0;
    while (all_start_with(names, start, wrapped))
        start += strlen(wrapped);
    for (int i = 0; i < all->count; i++) {
        all->tensors[i].name = names->items[i] + start;
        PT_TRY(pt_safetensors_index(all, all->tensors[i].name, i));
    }
    return PT_OK;
}

pt_status pt_weights_source_open(pt_weights_source *source, const char *path) {
    char *scratch = NULL;
    pt_status status = pt_is_folder(path) ? add_folder(source, path, &scratch) : add_file(source, path);
    free(scratch);
    PT_TRY(status);
    return unwrap_names(source);
}

void pt_weights_source_close(pt_weights_source *source) {
    for (int i = 0; i < source->file_count; i++)
        pt_safetensors_close(&source->files[i]);
    free(source->files);
    pt_safetensors_close(&source->all);
    pt_words_destroy(&source->plain_names);
    *source = (pt_weights_source){0};
}

void pt_weights_source_evict(const pt_weights_source *source, const pt_array *array) {
    for (int i = 0; i < source->file_count; i++) {
        const pt_file *file = &source->files[i].file;
        if (file->mapped && (uintptr_t)array->data - (uintptr_t)file->bytes < (uintptr_t)file->size)
            pt_linux_evict_pages(array->data, pt_array_bytes(array));
    }
}
