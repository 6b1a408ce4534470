#include "runtime/io/download.h"

#include <curl/curl.h>

pt_status pt_download(const char *url, pt_draft *draft) {
    CURL *request = curl_easy_init();
    if (!request)
        return PT_FAIL("libcurl can't start");
    char detail[CURL_ERROR_SIZE] = "";
    curl_easy_setopt(request, CURLOPT_URL, url);
    curl_easy_setopt(request, CURLOPT_WRITEDATA, draft->stream);
    curl_easy_setopt(request, CURLOPT_ERRORBUFFER, detail);
    curl_easy_setopt(request, CURLOPT_USERAGENT, "ptrain/" PTRAIN_VERSION);
    curl_easy_setopt(request, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(request, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(request, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(request, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(request, CURLOPT_CONNECTTIMEOUT, 20L);
    curl_easy_setopt(request, CURLOPT_LOW_SPEED_LIMIT, 1L); /* give up after a minute without a byte */
    curl_easy_setopt(request, CURLOPT_LOW_SPEED_TIME, 60L);
    CURLcode result = curl_easy_perform(request);
    curl_easy_cleanup(request);
    if (result != CURLE_OK)
        return PT_REFUSE("%s", detail[0] ? detail : curl_easy_strerror(result));
    return fflush(draft->stream) == 0 ? PT_OK : PT_FAIL("can't write %s: the disk may be full", draft->path);
}
