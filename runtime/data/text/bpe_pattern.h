/* Cuts text into words as GPT-2 does. No token reaches across two of them. */
#pragma once

#include "runtime/base/text.h"

typedef enum {
    PT_BPE_WORD,
    PT_BPE_WORD_AFTER_SPACE, /* what would follow in the first word, if a space stood before the text */
    PT_BPE_SPACES,           /* white space, of which there may be none */
    PT_BPE_PATTERNS,
} pt_bpe_pattern_kind;

typedef struct {
    struct pcre2_real_code_8 *codes[PT_BPE_PATTERNS];
    struct pcre2_real_match_data_8 *match;
} pt_bpe_pattern;

pt_status pt_bpe_pattern_init(pt_bpe_pattern *pattern);
pt_status pt_bpe_pattern_check_text(pt_bpe_pattern *pattern, const char *text, int64_t size); /* for UTF-8 */
/* The length of what a checked text starts with. Only a word needs a text that isn't empty. */
pt_status pt_bpe_pattern_measure(pt_bpe_pattern *pattern, pt_bpe_pattern_kind kind, const char *text,
                                 int64_t size, int64_t *length);
void pt_bpe_pattern_destroy(pt_bpe_pattern *pattern);
