/* Fetching a file over HTTP. */
#pragma once

#include "runtime/io/draft.h"

/* Writes the answer to `url` into the draft's stream. The caller checks it, and commits it or not. */
pt_status pt_download(const char *url, pt_draft *draft);
