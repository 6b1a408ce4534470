/* Fetching a file over HTTP. A server that is busy or failing is asked again, a few times and when it says.
 * Messages leave naming the address to the caller. */
#pragma once

#include "runtime/base/notice.h"
#include "runtime/io/atomic_file.h"
#include <stdatomic.h>

typedef struct {
    const char *url;
    const char *token;  /* or NULL. It goes to the scheme, host and port of `url` only, even if redirected */
    int64_t most_bytes; /* or 0 for no limit */
    long patience;      /* seconds without a byte before giving up, or 0 for the usual */
    const pt_listener *listener; /* hears of pauses; or NULL */
} pt_http_request;

/* Writes the answer into the file, resuming a few times where the connection is cut. The caller checks and
 * commits it. PT_REFUSED is the server's or the network's fault, PT_FAILED the disk's. */
pt_status pt_download(const pt_http_request *request, pt_atomic_file *atomic);

pt_path pt_url_without_password(const char *text); /* for a message */

typedef struct {
    long status;
    pt_words headers; /* "Name: value", of every answer on the way */
} pt_answer;

/* Asks for the headers only, and follows redirects until an answer has the header `enough`. Any status
 * counts as an answer. */
pt_status pt_download_headers(const pt_http_request *request, const char *enough, pt_answer *answer);
const char *pt_answer_header(const pt_answer *answer, const char *name); /* the latest, or "" */
void pt_answer_destroy(pt_answer *answer);

/* One request to a JSON API: a POST, or without a body a GET. It follows no redirect, and gives up when
 * `is_cancelled` is set. Any status counts as an answer; `*answer` is NULL unless that is JSON. */
typedef struct {
    pt_http_request request;
    const char *user, *password; /* for basic authentication; or NULL */
    const atomic_bool *is_cancelled;
} pt_api_call;

pt_status pt_api_ask(const pt_api_call *call, const struct json_t *body, long *status,
                     struct json_t **answer);
pt_phrase pt_url_escape(const char *text); /* for a query */
