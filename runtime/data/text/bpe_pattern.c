#include "runtime/data/text/bpe_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <stdio.h>
#include <string.h>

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

static const struct {
    const char *escape, *members;
    bool is_negated;
} classes[] = {{"\\p{L}", LETTERS},       {"\\p{N}", NUMBERS},       {"\\s", SPACES},
               {"\\P{L}", LETTERS, true}, {"\\P{N}", NUMBERS, true}, {"\\S", SPACES, true}};

/* Writes the escape at `*source`, and moves on. */
static pt_status translate_escape(const char **source, bool is_in_class, FILE *stream) {
    for (int i = 0; i < PT_LENGTH(classes); i++)
        if (strncmp(*source, classes[i].escape, strlen(classes[i].escape)) == 0 &&
            !(is_in_class && classes[i].is_negated)) {
            fprintf(stream, "%s%s%s",
                    is_in_class             ? ""
                    : classes[i].is_negated ? "[^"
                                            : "[",
                    classes[i].members, is_in_class ? "" : "]");
            *source += strlen(classes[i].escape);
            return PT_OK;
        }
    unsigned char letter = (unsigned char)(*source)[1];
    if (letter == '\0' || (isalnum(letter) && !strchr("pPdDSrntfx", letter)))
        return PT_REFUSE("ptrain doesn't compute \\%c", isalnum(letter) ? letter : ' ');
    size_t length =
        (*source)[2] == '{' && isalpha(letter) && strchr(*source, '}') ? strcspn(*source, "}") + 1 : 2;
    fwrite(*source, 1, length, stream);
    *source += length;
    return PT_OK;
}

static pt_status translate(const char *source, FILE *stream) {
    for (bool is_in_class = false; *source;) {
        if (*source == '\\') {
            PT_TRY(translate_escape(&source, is_in_class, stream));
            continue;
        }
        if (is_in_class ? *source == '[' || strncmp(source, "&&", 2) == 0
                        : strncmp(source, "}+", 2) == 0 || strncmp(source, "{,", 2) == 0 ||
                              strncmp(source, "(*", 2) == 0)
            return PT_REFUSE("ptrain doesn't compute its '%c%c'", source[0],
                             isascii(source[1]) ? source[1] : ' ');
        is_in_class = *source == '[' || (is_in_class && *source != ']');
        fputc(*source++, stream);
    }
    return PT_OK;
}

static pt_status refuse_error(int error) {
    PCRE2_UCHAR detail[256];
    pcre2_get_error_message(error, detail, sizeof detail);
    return PT_REFUSE("PCRE2 says: %s", (const char *)detail);
}

static pt_status compile(pt_bpe_pattern *pattern, const char *source, uint32_t options) {
    int error;
    pattern->code = pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED, PCRE2_UTF | options, &error,
                                  &(PCRE2_SIZE){0}, NULL);
    if (!pattern->code)
        return refuse_error(error);
    uint32_t may_be_empty;
    pcre2_pattern_info(pattern->code, PCRE2_INFO_MATCHEMPTY, &may_be_empty);
    if (may_be_empty)
        return PT_REFUSE("it can match an empty text");
    pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE); /* where it can't, PCRE2 interprets */
    pattern->match = pcre2_match_data_create(1, NULL);
    return pattern->match ? PT_OK : PT_FAIL("out of host memory");
}

pt_status pt_bpe_pattern_compile(pt_bpe_pattern *pattern, const char *source, bool is_literal) {
    char *translated = NULL;
    FILE *stream = open_memstream(&translated, &(size_t){0});
    PT_TRY_ALLOCATION(stream);
    pt_status status = is_literal ? PT_OK : translate(source, stream);
    fclose(stream);
    if (status == PT_OK)
        status = is_literal ? compile(pattern, source, PCRE2_LITERAL)
                            : compile(pattern, translated, PCRE2_UCP | PCRE2_MULTILINE);
    free(translated);
    return PT_AT(status, "its pattern '%.100s'", source);
}

pt_status pt_bpe_pattern_find(const pt_bpe_pattern *pattern, const char *text, int64_t size, int64_t start,
                              pt_range *found) {
    int result = pcre2_match(pattern->code, (PCRE2_SPTR)text, (PCRE2_SIZE)size, (PCRE2_SIZE)start,
                             PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, pattern->match, NULL);
    const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(pattern->match);
    *found = result < 0 ? (pt_range){size, 0} : (pt_range){(int64_t)ends[0], (int64_t)(ends[1] - ends[0])};
    return result >= PCRE2_ERROR_NOMATCH ? PT_OK : refuse_error(result);
}

pt_status pt_bpe_pattern_fork(const pt_bpe_pattern *pattern, pt_bpe_pattern *fork) {
    *fork = (pt_bpe_pattern){pattern->code, pcre2_match_data_create(1, NULL), true};
    return fork->match ? PT_OK : PT_FAIL("out of host memory");
}

void pt_bpe_pattern_destroy(pt_bpe_pattern *pattern) {
    if (!pattern->is_fork)
        pcre2_code_free(pattern->code);
    pcre2_match_data_free(pattern->match);
    *pattern = (pt_bpe_pattern){0};
}
