/* A benchmark as JSON, and the folder that it leaves. These are for worker 0. */
#pragma once

#include "launch/bench/bench.h"

/* `command` is the line that ran it. */
json_t *pt_bench_document(const pt_bench *bench, const pt_words *verdict, const char *command);
/* Saves report.html and the machine's profile, in a new folder unless it has one, and puts that into the
 * document. */
pt_status pt_bench_save(pt_bench *bench, json_t *document, const pt_words *findings);
