#include "runtime/data/text/bpe_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Hugging Face's tokenizers follow Unicode 16, and PCRE2 10.42 follows 14. These came in between. */
#define NEWER_LETTERS                                                                                        \
    "\\x{1C89}-\\x{1C8A}\\x{A7CB}-\\x{A7CD}\\x{A7DA}-\\x{A7DC}\\x{105C0}-\\x{105F3}\\x{10D4A}-\\x{10D65}"    \
    "\\x{10D6F}-\\x{10D85}\\x{10EC2}-\\x{10EC4}\\x{1123F}-\\x{11240}\\x{11380}-\\x{11389}\\x{1138B}"         \
    "\\x{1138E}\\x{11390}-\\x{113B5}\\x{113B7}\\x{113D1}\\x{113D3}\\x{11BC0}-\\x{11BE0}\\x{11F02}"           \
    "\\x{11F04}-\\x{11F10}\\x{11F12}-\\x{11F33}\\x{1342F}\\x{13441}-\\x{13446}\\x{13460}-\\x{143FA}"         \
    "\\x{16100}-\\x{1611D}\\x{16D40}-\\x{16D6C}\\x{18CFF}\\x{1B132}\\x{1B155}\\x{1DF25}-\\x{1DF2A}"          \
    "\\x{1E030}-\\x{1E06D}\\x{1E4D0}-\\x{1E4EB}\\x{1E5D0}-\\x{1E5ED}\\x{1E5F0}\\x{2B739}"                    \
    "\\x{2EBF0}-\\x{2EE5D}\\x{31350}-\\x{323AF}"
#define NEWER_NUMBERS                                                                                        \
    "\\x{10D40}-\\x{10D49}\\x{116D0}-\\x{116E3}\\x{11BF0}-\\x{11BF9}\\x{11F50}-\\x{11F59}"                   \
    "\\x{16130}-\\x{16139}\\x{16D70}-\\x{16D79}\\x{1CCF0}-\\x{1CCF9}\\x{1D2C0}-\\x{1D2D3}"                   \
    "\\x{1E4F0}-\\x{1E4F9}\\x{1E5F1}-\\x{1E5FA}"

#define LETTERS "\\p{L}" NEWER_LETTERS
#define NUMBERS "\\p{N}" NEWER_NUMBERS
#define SPACES "\\t-\\r\\x{85}\\p{Z}" /* PCRE2's \s has U+180E too */
#define RUN "(?:[" LETTERS "]++|[" NUMBERS "]++|[^" SPACES LETTERS NUMBERS "]++)"
#define NOT_BEFORE_A_WORD "(?![^" SPACES "])"

static const char *const sources[PT_BPE_PATTERNS] = {
    [PT_BPE_WORD] = "'(?:[stmd]|re|ve|ll)| ?" RUN "|[" SPACES "]+" NOT_BEFORE_A_WORD "|[" SPACES "]++",
    [PT_BPE_WORD_AFTER_SPACE] = RUN "|[" SPACES "]*" NOT_BEFORE_A_WORD,
    [PT_BPE_SPACES] = "[" SPACES "]*+",
};

static pt_status explain_failure(int error) {
    PCRE2_UCHAR detail[256];
    pcre2_get_error_message(error, detail, sizeof detail);
    return PT_FAIL("PCRE2 can't cut text into words: %s", (const char *)detail);
}

pt_status pt_bpe_pattern_init(pt_bpe_pattern *pattern) {
    for (int kind = 0; kind < PT_BPE_PATTERNS; kind++) {
        int error;
        pattern->codes[kind] = pcre2_compile((PCRE2_SPTR)sources[kind], PCRE2_ZERO_TERMINATED,
                                             PCRE2_UTF | PCRE2_ANCHORED, &error, &(PCRE2_SIZE){0}, NULL);
        if (!pattern->codes[kind])
            return explain_failure(error);
        pcre2_jit_compile(pattern->codes[kind], PCRE2_JIT_COMPLETE); /* where it can't, PCRE2 interprets */
    }
    pattern->match = pcre2_match_data_create(1, NULL);
    return pattern->match ? PT_OK : PT_FAIL("out of host memory");
}

static pt_status refuse_byte(const char *text, int64_t offset) {
    int64_t line = 1, line_start = 0;
    for (int64_t i = 0; i < offset; i++)
        if (text[i] == '\n') {
            line++;
            line_start = i + 1;
        }
    return PT_REFUSE("line %s isn't UTF-8 at its byte %s (0x%02X); convert the text, as with iconv -t UTF-8",
                     pt_text_number(line).text, pt_text_number(offset - line_start + 1).text,
                     (unsigned char)text[offset]);
}

/* Unless it is told not to, PCRE2 checks the whole text before any match. */
pt_status pt_bpe_pattern_check_text(pt_bpe_pattern *pattern, const char *text, int64_t size) {
    int result = pcre2_match(pattern->codes[PT_BPE_SPACES], (PCRE2_SPTR)text, (PCRE2_SIZE)size, 0, 0,
                             pattern->match, NULL);
    if (result <= PCRE2_ERROR_UTF8_ERR1 && result >= PCRE2_ERROR_UTF8_ERR21)
        return refuse_byte(text, (int64_t)pcre2_get_startchar(pattern->match));
    return result < 0 ? explain_failure(result) : PT_OK;
}

pt_status pt_bpe_pattern_measure(pt_bpe_pattern *pattern, pt_bpe_pattern_kind kind, const char *text,
                                 int64_t size, int64_t *length) {
    int result = pcre2_match(pattern->codes[kind], (PCRE2_SPTR)text, (PCRE2_SIZE)size, 0, PCRE2_NO_UTF_CHECK,
                             pattern->match, NULL);
    if (result < 0)
        return explain_failure(result);
    *length = (int64_t)pcre2_get_ovector_pointer(pattern->match)[1];
    return PT_OK;
}

void pt_bpe_pattern_destroy(pt_bpe_pattern *pattern) {
    for (int kind = 0; kind < PT_BPE_PATTERNS; kind++)
        pcre2_code_free(pattern->codes[kind]);
    pcre2_match_data_free(pattern->match);
    *pattern = (pt_bpe_pattern){0};
}
