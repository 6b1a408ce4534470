#include "runtime/io/net/hub.h"

#include "runtime/io/formats/weights_source.h"
#include "runtime/io/net/checksum.h"
#include "runtime/io/net/hub_client.h"

#include <jansson.h>
#include <string.h>

#define PREFIX "hf:"
#define CONFIG "config.json"
#define PROCESSOR "preprocessor_config.json"
#define WEIGHTS PT_WEIGHTS_NAME
#define INDEX PT_WEIGHTS_INDEX_NAME

/* In this order, a snapshot that seems to have a tokenizer has all of it, even while it is being filled. */
static const char *const extra_files[] = {"generation_config.json", "chat_template.jinja",
                                          "special_tokens_map.json", "added_tokens.json"};
static const char *const tokenizer_files[] = {"tokenizer_config.json", "tokenizer.json", "vocab.json",
                                              "merges.txt"};

typedef struct {
    pt_hub_model model;
    const pt_hub_request *request;
    pt_hub_client client;
    pt_cache_lock lock, blob_lock;
    pt_atomic_file atomic;
    pt_words shards;
} fetch;

bool pt_hub_is_name(const char *text) {
    return strncmp(text, PREFIX, strlen(PREFIX)) == 0;
}

bool pt_hub_is_same_model(const char *name, const char *other) {
    size_t length = strcspn(name, "@");
    return pt_hub_is_name(name) && strcspn(other, "@") == length && strncmp(name, other, length) == 0;
}

const char *pt_hub_commit_in(const char *name) {
    const char *at = strchr(name, '@');
    return at && pt_checksum_is_valid(at + 1, PT_GIT_HASH_DIGITS) ? at + 1 : NULL;
}

static pt_status add_shards(json_t *weight_map, pt_words *shards) {
    if (json_object_size(weight_map) == 0)
        return PT_REFUSE("it has no weight_map");
    for (void *item = json_object_iter(weight_map); item; item = json_object_iter_next(weight_map, item)) {
        const char *shard = json_string_value(json_object_iter_value(item));
        if (!shard || !pt_hub_is_plain_name(shard) || !pt_path_has_suffix(shard, ".safetensors"))
            return PT_REFUSE("its weight_map names something other than a .safetensors file beside it");
        if (!pt_words_match(shards, shard))
            PT_TRY(pt_words_append(shards, shard));
    }
    return PT_OK;
}

static pt_status list_shards(fetch *fetch) {
    pt_path path = pt_path_in(pt_hub_snapshot(&fetch->model).text, INDEX);
    pt_words_destroy(&fetch->shards);
    json_error_t error;
    json_t *index = json_load_file(path.text, 0, &error);
    pt_status status = index ? add_shards(json_object_get(index, "weight_map"), &fetch->shards)
                             : PT_REFUSE("it isn't JSON (%s)", error.text);
    json_decref(index);
    return PT_AT(status, "%s", path.text);
}

static bool has_weights(fetch *fetch) {
    if (pt_hub_has(&fetch->model, WEIGHTS))
        return true;
    if (!pt_hub_has(&fetch->model, INDEX) || list_shards(fetch) != PT_OK)
        return false;
    for (int i = 0; i < fetch->shards.count; i++)
        if (!pt_hub_has(&fetch->model, fetch->shards.items[i]))
            return false;
    return true;
}

static bool config_has(const pt_hub_model *model, const char *key) {
    pt_file config = {0};
    bool has_one = pt_file_read(pt_path_in(pt_hub_snapshot(model).text, CONFIG).text, &config) == PT_OK &&
                   config.size > 0 && memmem(config.bytes, (size_t)config.size, key, strlen(key));
    pt_file_close(&config);
    return has_one;
}

static bool has_vocabulary(const pt_hub_model *model) {
    return config_has(model, "\"vocab_size\"");
}

/* transformers' models of images do, and timm's don't. */
static bool has_processor(const pt_hub_model *model) {
    return config_has(model, "\"model_type\"") && !has_vocabulary(model);
}

static bool may_miss_any(const pt_hub_model *model, const char *const *files, int count) {
    for (int i = 0; i < count; i++)
        if (!pt_hub_has(model, files[i]) && !pt_hub_lacks(model, files[i]))
            return true;
    return false;
}

static bool has_tokenizer(const pt_hub_model *model) {
    return pt_hub_has(model, "tokenizer.json") || pt_hub_has(model, "vocab.txt") ||
           (pt_hub_has(model, "vocab.json") && pt_hub_has(model, "merges.txt"));
}

/* A download of a whole model records no missing files, so images' models are told by their config. */
static bool may_miss_tokenizer(const pt_hub_model *model) {
    return !has_tokenizer(model) && has_vocabulary(model) &&
           may_miss_any(model, tokenizer_files, PT_LENGTH(tokenizer_files));
}

static bool may_miss_extras(const pt_hub_model *model) {
    return !pt_hub_offline_variable() &&
           (has_vocabulary(model)
                ? may_miss_any(model, extra_files, PT_LENGTH(extra_files))
                : has_processor(model) && may_miss_any(model, (const char *const[]){PROCESSOR}, 1));
}

/* The blob may be there from another commit, or from the client whose lock we waited for. */
static pt_status store(fetch *fetch, const char *file, const pt_hub_file *facts) {
    const pt_hub_model *model = &fetch->model;
    pt_path blob = pt_hub_blob(model, facts->hash.text);
    if (pt_checksum_verify(blob.text, facts->hash.text) != PT_OK) {
        pt_notify(fetch->request->listener, "downloading %s of %s%s", file, model->name.text,
                  facts->size > 0 ? pt_phrase_of(" (%s)", pt_text_bytes(facts->size).text).text : "");
        PT_TRY(pt_atomic_file_open(&fetch->atomic, blob.text));
        PT_TRY(pt_hub_download(&fetch->client, model, file, facts, &fetch->atomic));
        PT_TRY(pt_atomic_file_commit(&fetch->atomic));
    }
    return pt_hub_link(model, file, facts->hash.text);
}

/* Afterwards, the cache either has the file or knows that there is none. */
static pt_status obtain(fetch *fetch, const char *file) {
    const pt_hub_model *model = &fetch->model;
    if (pt_hub_has(model, file) || pt_hub_lacks(model, file))
        return PT_OK;
    pt_hub_file facts;
    PT_TRY(pt_hub_ask(&fetch->client, model, file, &facts));
    if (!facts.exists)
        return pt_hub_record_lack(model, file);
    if (strcmp(facts.commit.text, model->commit.text) != 0)
        return PT_REFUSE("%s offers %s of commit %s, not of %s; check HF_ENDPOINT",
                         fetch->client.shown_endpoint, file, facts.commit.text, model->commit.text);
    pt_hub_lock_blob(model, facts.hash.text, &fetch->blob_lock);
    pt_status status = store(fetch, file, &facts);
    pt_atomic_file_close(&fetch->atomic);
    pt_cache_lock_release(&fetch->blob_lock);
    return status;
}

static pt_status obtain_needed(fetch *fetch, const char *file) {
    PT_TRY(obtain(fetch, file));
    return pt_hub_has(&fetch->model, file) ? PT_OK : PT_REFUSE("the model is incomplete: it has no %s", file);
}

static pt_status obtain_weights(fetch *fetch) {
    PT_TRY(obtain(fetch, WEIGHTS));
    if (pt_hub_has(&fetch->model, WEIGHTS))
        return PT_OK;
    PT_TRY(obtain(fetch, INDEX));
    if (!pt_hub_has(&fetch->model, INDEX))
        return PT_REFUSE(
            "it has neither " WEIGHTS " nor " INDEX ", and ptrain reads only safetensors; choose a "
            "revision that has them, such as a pull request's (@refs/pr/N), or save the model with "
            "save_pretrained and name that folder");
    PT_TRY(list_shards(fetch));
    for (int i = 0; i < fetch->shards.count; i++)
        PT_TRY(obtain_needed(fetch, fetch->shards.items[i]));
    return PT_OK;
}

static pt_status obtain_tokenizer(fetch *fetch) {
    for (int i = 0; i < PT_LENGTH(extra_files) && has_vocabulary(&fetch->model); i++)
        PT_TRY(obtain(fetch, extra_files[i]));
    for (int i = 0; i < PT_LENGTH(tokenizer_files); i++)
        PT_TRY(obtain(fetch, tokenizer_files[i]));
    if (has_processor(&fetch->model))
        return obtain(fetch, PROCESSOR);
    return has_tokenizer(&fetch->model) || !has_vocabulary(&fetch->model) ? PT_OK
                                                                          : obtain(fetch, "vocab.txt");
}

static pt_status open_model(pt_hub_model *model, const char *name) {
    return pt_hub_is_name(name) ? pt_hub_model_open(model, name + strlen(PREFIX))
                                : PT_REFUSE("the name of a model on the hub starts with " PREFIX);
}

static void close_fetch(fetch *fetch) {
    pt_cache_lock_release(&fetch->lock);
    pt_hub_client_close(&fetch->client);
    pt_words_destroy(&fetch->shards);
}

static bool is_cached(fetch *fetch) {
    return pt_hub_has(&fetch->model, CONFIG) &&
           (fetch->request->skips_weights ? has_tokenizer(&fetch->model) : has_weights(fetch));
}

static pt_status ask_for_commit(fetch *fetch, pt_phrase *commit) {
    pt_hub_model model = fetch->model;
    pt_hub_file config;
    model.commit = (pt_phrase){""};
    PT_TRY(pt_hub_client_open(&fetch->client, &model, fetch->request->listener));
    PT_TRY(pt_hub_ask(&fetch->client, &model, CONFIG, &config));
    *commit = config.commit;
    return config.exists
               ? PT_OK
               : PT_REFUSE("it has no " CONFIG ", which models of transformers and timm have; download its "
                           "weights yourself, and name the file");
}

static pt_status find_commit(fetch *fetch, const char *name, pt_phrase *commit) {
    PT_TRY(open_model(&fetch->model, name));
    *commit = fetch->model.commit;
    bool has_copy = is_cached(fetch);
    if (has_copy && (pt_hub_is_pinned(&fetch->model) || pt_hub_offline_variable()))
        return PT_OK;
    pt_status status = ask_for_commit(fetch, commit);
    if (status != PT_REFUSED || !has_copy)
        return status;
    *commit = fetch->model.commit;
    const char *cause = pt_error_message(), *remedy = strstr(cause, ". Run ");
    pt_notify(fetch->request->listener, "using the cached commit %.7s of %s: %.*s", commit->text, name,
              (int)(remedy ? remedy - cause : (ptrdiff_t)strlen(cause)), cause);
    return PT_OK;
}

pt_status pt_hub_find_commit(const char *name, const pt_hub_request *request, pt_phrase *commit) {
    fetch fetch = {.request = request};
    pt_status status = find_commit(&fetch, name, commit);
    close_fetch(&fetch);
    return PT_AT(status, "%s", name);
}

static pt_status obtain_all(fetch *fetch) {
    PT_TRY(obtain_needed(fetch, CONFIG));
    const pt_hub_request *request = fetch->request;
    if (request->check && !has_weights(fetch))
        PT_TRY(request->check(request->context, pt_hub_snapshot(&fetch->model).text));
    if (!request->skips_weights)
        PT_TRY(obtain_weights(fetch));
    return obtain_tokenizer(fetch);
}

/* Whoever waited for the lock finds the files there, or why they aren't. */
static pt_status download(fetch *fetch) {
    PT_TRY(pt_hub_client_open(&fetch->client, &fetch->model, fetch->request->listener));
    PT_TRY(pt_hub_lock(&fetch->model, &fetch->lock));
    if (fetch->lock.follows_failure)
        return PT_REFUSED;
    pt_status status = obtain_all(fetch);
    if (status == PT_REFUSED)
        pt_cache_lock_note_failure(&fetch->lock);
    return status;
}

static pt_status fetch_model(fetch *fetch, const char *name, const char *commit) {
    pt_hub_model *model = &fetch->model;
    PT_TRY(open_model(model, name));
    bool has_moved =
        strcmp(model->commit.text, commit) != 0 && !(fetch->request->skips_weights && has_weights(fetch));
    model->commit = pt_phrase_of("%s", commit);
    bool has_copy = is_cached(fetch);
    pt_status status =
        has_copy && !may_miss_tokenizer(model) && !may_miss_extras(model) ? PT_OK : download(fetch);
    if (status != PT_OK && (!has_copy || (fetch->request->needs_tokenizer && may_miss_tokenizer(model))))
        return status;
    if (status != PT_OK && may_miss_tokenizer(model))
        pt_notify(fetch->request->listener, "the tokenizer of %s is missing: %s", name, pt_error_message());
    /* Last, so that it leads to a whole snapshot. A cache that is only read needn't learn of it. */
    if (has_moved && (fetch->lock.file || pt_hub_lock(model, &fetch->lock) == PT_OK))
        status = pt_hub_record_commit(model, &fetch->lock);
    return has_copy ? PT_OK : status;
}

pt_status pt_hub_fetch(const char *name, const char *commit, const pt_hub_request *request, char **folder) {
    fetch fetch = {.request = request};
    pt_status status = fetch_model(&fetch, name, commit);
    close_fetch(&fetch);
    PT_TRY_AT(status, "%s", name);
    return pt_text_set(folder, "%s", pt_hub_snapshot(&fetch.model).text);
}
