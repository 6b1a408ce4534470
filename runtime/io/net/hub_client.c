#include "runtime/io/net/hub_client.h"

#include "runtime/io/net/checksum.h"
#include "runtime/io/net/download.h"

#include <ctype.h>
#include <string.h>

enum { ASKING_SECONDS = 10, MOST_SECONDS = 24 * 60 * 60 };

static bool is_on(const char *value) {
    bool is_true;
    return pt_parse_boolean(value, &is_true) == PT_OK && is_true;
}

static long seconds_in(const char *variable, long usual) {
    long seconds = strtol(pt_variable(variable, "0"), NULL, 10);
    return seconds > 0 ? pt_min(seconds, MOST_SECONDS) : usual;
}

static pt_status refuse_with_remedy(const pt_hub_model *model) {
    return PT_REFUSE(
        "%s. Run `ptrain fetch CONFIG` on a machine with a network, and copy the model's folder in "
        "its cache to %s unless they share it",
        pt_error_message(), model->folder.text);
}

/* A line break in it would start a header of its own. */
static pt_status set_token(pt_hub_client *client, const char *text, int64_t length) {
    PT_TRY(pt_text_set(&client->token, "%.*s", (int)length, text));
    const char *token = pt_text_trim(client->token);
    for (const char *letter = token; *letter; letter++)
        if (!isgraph((unsigned char)*letter))
            return PT_REFUSE("this is not a token, which is one word; `hf auth login` stores a new one");
    return pt_text_set(&client->token, "%s", token);
}

/* Public models need no token, so a file that can't be read is as good as none. */
static pt_status read_token(pt_hub_client *client, const char *path) {
    pt_file file = {0};
    pt_status status = pt_file_read_up_to(path, 64 * PT_KIB, &file) == PT_OK && file.size > 0
                           ? set_token(client, (const char *)file.bytes, file.size)
                           : PT_OK;
    pt_file_close(&file);
    return PT_AT(status, "%s", path);
}

static pt_status find_token(pt_hub_client *client) {
    if (is_on(pt_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", "0")))
        return PT_OK;
    const char *token = pt_variable("HF_TOKEN", NULL);
    if (token) {
        PT_TRY_AT(set_token(client, token, (int64_t)strlen(token)), "HF_TOKEN");
        return PT_OK;
    }
    pt_path usual = pt_path_in(pt_hub_home().text, "token");
    char *path = NULL;
    PT_TRY(pt_path_resolve(NULL, pt_hub_expand(pt_variable("HF_TOKEN_PATH", usual.text)).text, &path));
    pt_status status = read_token(client, path);
    free(path);
    return status;
}

const char *pt_hub_offline_variable(void) {
    const char *variable = pt_variable("HF_HUB_OFFLINE", NULL) ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    return is_on(pt_variable(variable, "0")) ? variable : NULL;
}

pt_status pt_hub_client_open(pt_hub_client *client, const pt_hub_model *model, const pt_listener *listener) {
    const char *offline = pt_hub_offline_variable();
    if (offline) {
        pt_error_set("the cache lacks some of its files, and %s forbids downloading them", offline);
        return refuse_with_remedy(model);
    }
    PT_TRY(pt_text_set(&client->endpoint, "%s", pt_variable("HF_ENDPOINT", "https://huggingface.co")));
    for (size_t length = strlen(client->endpoint); length > 0 && client->endpoint[length - 1] == '/';
         length--)
        client->endpoint[length - 1] = '\0';
    PT_TRY(pt_text_set(&client->shown_endpoint, "%s", pt_url_without_password(client->endpoint).text));
    client->listener = listener;
    client->asking_patience = seconds_in("HF_HUB_ETAG_TIMEOUT", ASKING_SECONDS);
    client->download_patience = seconds_in("HF_HUB_DOWNLOAD_TIMEOUT", 0);
    return find_token(client);
}

void pt_hub_client_close(pt_hub_client *client) {
    free(client->endpoint);
    free(client->shown_endpoint);
    free(client->token);
    *client = (pt_hub_client){0};
}

static const char *token_of(const pt_hub_client *client) {
    return client->token && *client->token ? client->token : NULL;
}

static pt_path url_of(const pt_hub_client *client, const pt_hub_model *model, const char *file) {
    pt_phrase revision = {""};
    for (const char *letter = model->commit.text[0] ? model->commit.text : model->revision.text; *letter;
         letter++)
        pt_phrase_append(&revision, *letter == '/' ? "%%%02X" : "%c", *letter);
    pt_path folder =
        pt_path_in(client->endpoint, pt_phrase_of("%s/resolve/%s", model->name.text, revision.text).text);
    return pt_path_in(folder.text, file);
}

static bool has_error(const pt_answer *answer, const char *code) {
    return strcmp(pt_answer_header(answer, "X-Error-Code"), code) == 0;
}

/* Mirrors give no error codes, so from them a 404 for the first file may mean any of three things. */
static bool means_no_such_file(const pt_hub_model *model, const pt_answer *answer) {
    return answer->status == 404 &&
           (has_error(answer, "EntryNotFound") || (has_error(answer, "") && model->commit.text[0]));
}

static pt_status explain(const pt_hub_client *client, const pt_hub_model *model, const char *file,
                         const pt_answer *answer) {
    const char *token_advice = token_of(client) ? "check that your token is valid and may read it"
                                                : "set HF_TOKEN or run `hf auth login`";
    if (has_error(answer, "GatedRepo"))
        return PT_REFUSE("the model is gated: accept its terms at %s/%s, and %s", client->shown_endpoint,
                         model->name.text, token_advice);
    if (has_error(answer, "RevisionNotFound"))
        return PT_REFUSE("the model has no revision '%s'; see %s/%s for its branches and tags",
                         model->revision.text, client->shown_endpoint, model->name.text);
    if (answer->status == 401 || answer->status == 403 || answer->status == 404)
        return PT_REFUSE("%s has no such model or revision, or won't show it (HTTP status %ld for %s); check "
                         "the name, and if "
                         "it is private, %s",
                         client->shown_endpoint, answer->status, file, token_advice);
    return PT_REFUSE("%s answers with HTTP status %ld for %s; try again later", client->shown_endpoint,
                     answer->status, file);
}

static pt_phrase without_quotes(const char *tag) {
    tag += strncmp(tag, "W/", 2) == 0 ? 2 : 0;
    tag += *tag == '"';
    return pt_phrase_of("%.*s", (int)strcspn(tag, "\""), tag);
}

/* A large file is a redirect, whose own ETag and length are those of the redirect. */
static pt_status read_facts(const pt_answer *answer, pt_hub_file *facts) {
    const char *linked = pt_answer_header(answer, "X-Linked-ETag");
    facts->exists = true;
    facts->commit = pt_phrase_of("%s", pt_answer_header(answer, "X-Repo-Commit"));
    facts->hash = without_quotes(*linked ? linked : pt_answer_header(answer, "ETag"));
    facts->size =
        pt_max(strtoll(pt_answer_header(answer, *linked ? "X-Linked-Size" : "Content-Length"), NULL, 10), 0);
    if (!pt_checksum_is_valid(facts->commit.text, PT_GIT_HASH_DIGITS))
        return PT_REFUSE("the answer names no valid commit");
    if (!pt_checksum_is_valid(facts->hash.text, PT_GIT_HASH_DIGITS) &&
        !pt_checksum_is_valid(facts->hash.text, PT_SHA256_DIGITS))
        return PT_REFUSE("the answer's ETag is no checksum");
    return PT_OK;
}

static pt_status ask(const pt_hub_client *client, const pt_hub_model *model, const char *file,
                     pt_answer *answer, pt_hub_file *facts) {
    pt_path url = url_of(client, model, file);
    pt_http_request request = {.url = url.text,
                               .token = token_of(client),
                               .patience = client->asking_patience,
                               .listener = client->listener};
    pt_status status = pt_download_headers(&request, "X-Linked-ETag", answer);
    if (status != PT_OK) {
        pt_error_prefix("can't reach %s", client->shown_endpoint);
        return status == PT_REFUSED ? refuse_with_remedy(model) : status;
    }
    if (answer->status >= 400)
        return means_no_such_file(model, answer) ? PT_OK : explain(client, model, file, answer);
    if (read_facts(answer, facts) != PT_OK)
        return PT_REFUSE("%s: %s, so it isn't a hub's; check HF_ENDPOINT and any proxy",
                         pt_url_without_password(url.text).text, pt_error_message());
    return PT_OK;
}

pt_status pt_hub_ask(const pt_hub_client *client, const pt_hub_model *model, const char *file,
                     pt_hub_file *facts) {
    pt_answer answer = {0};
    *facts = (pt_hub_file){0};
    pt_status status = ask(client, model, file, &answer, facts);
    pt_answer_destroy(&answer);
    return status;
}

pt_status pt_hub_download(const pt_hub_client *client, const pt_hub_model *model, const char *file,
                          const pt_hub_file *facts, pt_atomic_file *atomic) {
    pt_path url = url_of(client, model, file);
    pt_http_request request = {.url = url.text,
                               .token = token_of(client),
                               .most_bytes = facts->size,
                               .patience = client->download_patience,
                               .listener = client->listener};
    pt_status status = pt_download(&request, atomic);
    if (status == PT_OK)
        status = pt_checksum_verify(atomic->temporary_path, facts->hash.text);
    if (status == PT_REFUSED)
        return PT_REFUSE("can't download %s: %s; try again, or run `ptrain fetch CONFIG` on a better network",
                         pt_url_without_password(url.text).text, pt_error_message());
    return PT_AT(status, "%s", file);
}
