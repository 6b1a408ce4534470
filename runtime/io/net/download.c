#include "runtime/io/net/download.h"

#include "runtime/io/net/cache.h"

#include <ctype.h>
#define CURL_DISABLE_DEPRECATION /* the newer way to name protocols needs 7.85 */
#include <curl/curl.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MOST_REDIRECTS = 10, MOST_ATTEMPTS = 5, MOST_HEADERS = 1000 };
enum { CONNECTING_SECONDS = 20, USUAL_PATIENCE = 60, LONGEST_PAUSE = 300 };

typedef struct {
    const pt_http_request *request;
    const char *enough;
    pt_answer *answer;
    pt_atomic_file *atomic; /* NULL if only headers are wanted */
    CURL *curl;
    struct curl_slist *authorization;

    int64_t kept;     /* bytes in the atomic file */
    int64_t received; /* of this answer's body */
    bool is_too_large, has_enough;
    char detail[CURL_ERROR_SIZE];
} transfer;

/* A name without a password may be a token. A password may hold any character, so it ends at the last @. */
pt_path pt_url_without_password(const char *text) {
    const char *scheme = strstr(text, "://"), *at = strrchr(text, '@'),
               *user = scheme && scheme < at ? scheme + 3 : text;
    const char *colon = at ? memchr(user, ':', (size_t)(at - user)) : NULL;
    pt_path shown;
    snprintf(shown.text, sizeof shown.text, "%.*s%s%s", at ? (int)((colon ? colon + 1 : user) - text) : 0,
             text, at ? "****" : "", at ? at : text);
    return shown;
}

const char *pt_answer_header(const pt_answer *answer, const char *name) {
    size_t length = strlen(name);
    for (int i = answer->headers.count - 1; i >= 0; i--) {
        const char *line = answer->headers.items[i];
        if (strncasecmp(line, name, length) == 0 && line[length] == ':')
            return line + length + 1 + strspn(line + length + 1, " \t");
    }
    return "";
}

void pt_answer_destroy(pt_answer *answer) {
    pt_words_destroy(&answer->headers);
    *answer = (pt_answer){0};
}

static size_t take_header(char *line, size_t one, size_t size, void *context) {
    transfer *transfer = context;
    pt_words *headers = &transfer->answer->headers;
    if (headers->count >= MOST_HEADERS || pt_words_add(headers, line, size) != PT_OK)
        return 0;
    bool is_last = !*pt_text_trim(headers->items[headers->count - 1]);
    transfer->has_enough =
        is_last && transfer->enough && *pt_answer_header(transfer->answer, transfer->enough);
    return transfer->has_enough ? 0 : size;
}

static size_t take_body(char *bytes, size_t one, size_t size, void *context) {
    transfer *transfer = context;
    long status = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
    if (status >= 300) /* a page about a redirect or an error */
        return size;
    /* A server that can't resume starts over, with bytes that we have. */
    int64_t known = status == 200 ? pt_min(transfer->kept - transfer->received, (int64_t)size) : 0;
    transfer->received += (int64_t)size;
    transfer->kept += (int64_t)size - known;
    transfer->is_too_large =
        transfer->request->most_bytes > 0 && transfer->kept > transfer->request->most_bytes;
    if (transfer->is_too_large)
        return 0;
    fwrite(bytes + known, 1, size - (size_t)known, transfer->atomic->stream);
    return transfer->atomic->error == 0 ? size : 0;
}

/* libcurl reads none of the variables by which its own program and Python's clients find certificates. */
static void choose_certificates(CURL *curl) {
    const char *bundle =
        pt_variable("REQUESTS_CA_BUNDLE", pt_variable("SSL_CERT_FILE", pt_variable("CURL_CA_BUNDLE", NULL)));
    if (pt_variable("SSL_CERT_DIR", NULL))
        curl_easy_setopt(curl, CURLOPT_CAPATH, pt_variable("SSL_CERT_DIR", NULL));
    if (bundle)
        curl_easy_setopt(curl, pt_is_folder(bundle) ? CURLOPT_CAPATH : CURLOPT_CAINFO, bundle);
}

static pt_status authorize(transfer *transfer) {
    char *header = NULL;
    PT_TRY(pt_text_set(&header, "Authorization: Bearer %s", transfer->request->token));
    transfer->authorization = curl_slist_append(NULL, header);
    free(header);
    return transfer->authorization ? PT_OK : PT_FAIL("out of host memory");
}

static pt_status open_transfer(transfer *transfer) {
    CURL *curl = transfer->curl = curl_easy_init();
    if (!curl)
        return PT_FAIL("libcurl can't start");
    long patience = transfer->request->patience;
    curl_easy_setopt(curl, CURLOPT_NOBODY, transfer->atomic ? 0L : 1L);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->detail);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "ptrain/" PTRAIN_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, patience > 0 ? patience : (long)CONNECTING_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, patience > 0 ? patience : (long)USUAL_PATIENCE);
    curl_easy_setopt(curl, CURLOPT_URL, transfer->request->url);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L); /* which keeps the token from any other origin */
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MOST_REDIRECTS);
    bool is_secure = strncasecmp(transfer->request->url, "https:", strlen("https:")) == 0;
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS,
                     (long)(CURLPROTO_HTTPS | (is_secure ? 0 : CURLPROTO_HTTP)));
    choose_certificates(curl);
    return transfer->request->token ? authorize(transfer) : PT_OK;
}

static void close_transfer(transfer *transfer) {
    curl_easy_cleanup(transfer->curl);
    curl_slist_free_all(transfer->authorization);
}

static pt_status ask_once(transfer *transfer) {
    pt_phrase rest = pt_phrase_of("%" PRId64 "-", transfer->kept);
    curl_easy_setopt(transfer->curl, CURLOPT_HTTPHEADER, transfer->authorization);
    curl_easy_setopt(transfer->curl, CURLOPT_RANGE, transfer->kept > 0 ? rest.text : NULL);
    transfer->received = transfer->has_enough = 0;
    CURLcode result = curl_easy_perform(transfer->curl);
    if (transfer->is_too_large)
        return PT_REFUSE("the server sends more than the %s expected",
                         pt_text_bytes(transfer->request->most_bytes).text);
    if (result != CURLE_OK && !transfer->has_enough)
        return PT_REFUSE("%s", transfer->detail[0] ? pt_url_without_password(transfer->detail).text
                                                   : curl_easy_strerror(result));
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &transfer->answer->status);
    return PT_OK;
}

/* Seconds: by Retry-After or the hub's RateLimit, or else doubling. */
static long pause_after(const transfer *transfer, int attempt) {
    const char *asked = pt_answer_header(transfer->answer, "Retry-After"),
               *limit = pt_answer_header(transfer->answer, "RateLimit");
    if (*asked)
        return isdigit((unsigned char)*asked) ? strtol(asked, NULL, 10)
                                              : (long)pt_max(curl_getdate(asked, NULL) - time(NULL), 1);
    if (transfer->answer->status == 429 && strstr(limit, ";t="))
        return (long)pt_max(strtol(strstr(limit, ";t=") + 3, NULL, 10), 1);
    return 1L << (attempt - 1);
}

static pt_status ask(transfer *transfer) {
    for (int attempt = 1;; attempt++) {
        pt_answer_destroy(transfer->answer);
        PT_TRY(ask_once(transfer));
        long status = transfer->answer->status, pause = pause_after(transfer, attempt);
        bool may_pass = status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
        if (!may_pass || attempt == MOST_ATTEMPTS || pause > LONGEST_PAUSE)
            return PT_OK;
        pt_notify(transfer->request->listener,
                  "the server answers with HTTP status %ld; asking again in %ld s", status, pause);
        sleep((unsigned)pause);
    }
}

static pt_status receive(transfer *transfer) {
    pt_atomic_file *atomic = transfer->atomic;
    for (int attempt = 1;; attempt++) {
        int64_t kept_before = transfer->kept;
        pt_status status = ask(transfer);
        fflush(atomic->stream);
        if (atomic->error != 0)
            return PT_FAIL("can't write %s: %s", atomic->path, strerror(atomic->error));
        if (status == PT_OK && transfer->answer->status >= 300)
            return PT_REFUSE("the server answers with HTTP status %ld", transfer->answer->status);
        if (status != PT_REFUSED || transfer->is_too_large || transfer->kept == kept_before ||
            attempt == MOST_ATTEMPTS)
            return status;
    }
}

pt_status pt_download(const pt_http_request *request, pt_atomic_file *atomic) {
    pt_answer answer = {0};
    transfer transfer = {.request = request, .answer = &answer, .atomic = atomic};
    pt_status status = open_transfer(&transfer);
    if (status == PT_OK)
        status = receive(&transfer);
    close_transfer(&transfer);
    pt_answer_destroy(&answer);
    return status;
}

pt_status pt_download_headers(const pt_http_request *request, const char *enough, pt_answer *answer) {
    transfer transfer = {.request = request, .enough = enough, .answer = answer};
    pt_status status = open_transfer(&transfer);
    if (status == PT_OK)
        status = ask(&transfer);
    close_transfer(&transfer);
    return status;
}

pt_phrase pt_url_escape(const char *text) {
    char *escaped = curl_easy_escape(NULL, text, 0);
    pt_phrase phrase = pt_phrase_of("%s", escaped ? escaped : "");
    curl_free(escaped);
    return phrase;
}

/* Unlike curl_easy_perform, this can leave a connection, or a name's lookup, at once. */
static CURLcode perform_until(CURL *curl, const atomic_bool *is_cancelled) {
    enum { POLLING_MILLISECONDS = 10 };
    CURLM *all = curl_multi_init();
    curl_multi_add_handle(all, curl);
    for (int running = 1; !*is_cancelled && curl_multi_perform(all, &running) == CURLM_OK && running;)
        curl_multi_poll(all, NULL, 0, POLLING_MILLISECONDS, NULL);
    const CURLMsg *end = curl_multi_info_read(all, &(int){0});
    CURLcode result = end ? end->data.result : CURLE_OPERATION_TIMEDOUT;
    curl_multi_remove_handle(all, curl);
    curl_multi_cleanup(all);
    return result;
}

static pt_status ask_api(transfer *transfer, const pt_api_call *call, const char *body, FILE *answer) {
    PT_TRY(open_transfer(transfer));
    CURL *curl = transfer->curl;
    transfer->authorization = curl_slist_append(transfer->authorization, "Content-Type: application/json");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, transfer->authorization);
    curl_easy_setopt(curl, CURLOPT_NOBODY, 0L);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 0L);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, NULL);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, answer);
    curl_easy_setopt(curl, CURLOPT_USERNAME, call->user);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, call->password);
    if (body)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
    CURLcode result = perform_until(curl, call->is_cancelled);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &transfer->answer->status);
    return result == CURLE_OK
               ? PT_OK
               : PT_REFUSE("%s", transfer->detail[0] ? transfer->detail : curl_easy_strerror(result));
}

pt_status pt_api_ask(const pt_api_call *call, const json_t *body, long *status, json_t **answer) {
    enum { LONGEST_ANSWER = 1 << 20 };
    char *sent = body ? json_dumps(body, JSON_COMPACT) : NULL, *received = calloc(LONGEST_ANSWER + 1, 1);
    FILE *stream = received && (sent || !body) ? fmemopen(received, LONGEST_ANSWER, "w") : NULL;
    pt_answer headers = {0};
    transfer transfer = {.request = &call->request, .answer = &headers};
    pt_status outcome = stream ? ask_api(&transfer, call, sent, stream) : PT_FAIL("out of host memory");
    close_transfer(&transfer);
    if (stream)
        fclose(stream);
    *status = headers.status;
    *answer = outcome == PT_OK ? json_loads(received, 0, NULL) : NULL;
    pt_answer_destroy(&headers);
    free(sent);
    free(received);
    return outcome;
}
