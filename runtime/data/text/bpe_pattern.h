/* A tokenizer's regular expressions, which are written for Oniguruma and run by PCRE2. */
#pragma once

#include "runtime/base/text.h"

typedef struct {
    struct pcre2_real_code_8 *code;
    struct pcre2_real_match_data_8 *match;
    bool is_fork;
} pt_bpe_pattern;

/* Refuses one that the two libraries would read differently, or that can match nothing. */
pt_status pt_bpe_pattern_compile(pt_bpe_pattern *pattern, const char *source, bool is_literal);
/* The first match from `start` on, in valid UTF-8. Where there is none, it is empty and at the end. */
pt_status pt_bpe_pattern_find(const pt_bpe_pattern *pattern, const char *text, int64_t size, int64_t start,
                              pt_range *found);
/* For another thread. It borrows the compiled code. */
pt_status pt_bpe_pattern_fork(const pt_bpe_pattern *pattern, pt_bpe_pattern *fork);
void pt_bpe_pattern_destroy(pt_bpe_pattern *pattern);
