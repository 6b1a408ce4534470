#include "runtime/io/jinja/lexer.h"

#include "runtime/io/jinja/strings.h"
#include "runtime/io/unicode.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <utf8proc.h>

typedef struct {
    pt_jinja_tokens *tokens;
    char *source, *scratch; /* the former with plain line ends */
    const char *next, *counted;
    int line; /* of `counted` */
} lexer;

static int line_of(lexer *lexer) {
    for (; lexer->counted < lexer->next; lexer->counted++)
        lexer->line += *lexer->counted == '\n';
    return lexer->line;
}

static pt_status add(lexer *lexer, pt_jinja_token_kind kind, json_t *value) {
    pt_jinja_tokens *tokens = lexer->tokens;
    PT_GROW(tokens->items, tokens->count);
    tokens->items[tokens->count++] = (pt_jinja_token){kind, line_of(lexer), value};
    return value ? PT_OK : PT_REFUSE("a number is too large");
}

static pt_status add_spelling(lexer *lexer, pt_jinja_token_kind kind, size_t length) {
    PT_TRY(add(lexer, kind, json_stringn_nocheck(lexer->next, length)));
    lexer->next += length;
    return PT_OK;
}

static void skip_spaces(lexer *lexer) {
    for (int size; (size = pt_jinja_space_at(lexer->next)) > 0;)
        lexer->next += size;
}

/* As Python has them. An unknown one keeps its backslash. */
static pt_status read_escape(lexer *lexer, char **to) {
    static const char letters[] = "abfnrtv\\'\"", meanings[] = "\a\b\f\n\r\t\v\\'\"";
    char letter = *lexer->next;
    const char *known = strchr(letters, letter);
    int digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (letter == '\0' || letter == 'N' || (letter >= '0' && letter <= '7'))
        return PT_REFUSE("a string has an escape that ptrain doesn't read");
    if (digits == 0) {
        if (letter != '\n')
            *(*to)++ = (char)(known ? meanings[known - letters] : '\\');
        lexer->next += known || letter == '\n';
        return PT_OK;
    }
    char number[9] = "";
    snprintf(number, sizeof number, "%.*s", digits, lexer->next + 1);
    unsigned long point = strtoul(number, NULL, 16);
    if ((int)strspn(number, "0123456789abcdefABCDEF") < digits || point > INT32_MAX ||
        !utf8proc_codepoint_valid((int32_t)point))
        return PT_REFUSE("a string has an escape that is no character");
    *to += utf8proc_encode_char((int32_t)point, (utf8proc_uint8_t *)*to);
    lexer->next += 1 + digits;
    return PT_OK;
}

static pt_status read_string(lexer *lexer) {
    char quote = *lexer->next++, *to = lexer->scratch;
    while (*lexer->next != quote) {
        if (*lexer->next == '\0')
            return PT_REFUSE("a string has no closing quote");
        if (*lexer->next++ == '\\')
            PT_TRY(read_escape(lexer, &to));
        else
            *to++ = lexer->next[-1];
    }
    lexer->next++;
    return add(lexer, PT_JINJA_LITERAL, json_stringn_nocheck(lexer->scratch, (size_t)(to - lexer->scratch)));
}

/* After a dot, as in pair.0.name, digits are an index. */
static pt_status read_number(lexer *lexer) {
    const char *start = lexer->next;
    char *end;
    errno = 0;
    long long whole = strtoll(start, &end, 10);
    bool is_real =
        start[-1] != '.' && ((*end == '.' && isdigit((unsigned char)end[1])) || *end == 'e' || *end == 'E');
    json_t *value = is_real ? json_real(strtod(start, &end)) : errno == 0 ? json_integer(whole) : NULL;
    lexer->next = end;
    return add(lexer, PT_JINJA_LITERAL, value);
}

static pt_status read_token(lexer *lexer, int *open_brackets) {
    static const char pairs[][3] = {"==", "!=", "<=", ">=", "//", "**"};
    unsigned char first = (unsigned char)*lexer->next;
    size_t length = 0;
    if (first == '\0')
        return PT_REFUSE("a tag isn't closed");
    if (first == '"' || first == '\'')
        return read_string(lexer);
    if (isdigit(first))
        return read_number(lexer);
    while (isalnum((unsigned char)lexer->next[length]) || lexer->next[length] == '_')
        length++;
    if (length > 0)
        return add_spelling(lexer, PT_JINJA_NAME, length);
    for (int i = 0; i < PT_LENGTH(pairs); i++)
        if (strncmp(lexer->next, pairs[i], 2) == 0)
            return add_spelling(lexer, PT_JINJA_SIGN, 2);
    *open_brackets += (strchr("([{", first) != NULL) - (strchr(")]}", first) != NULL);
    return strchr("+-*/%~<>=()[]{}.,:|", first) ? add_spelling(lexer, PT_JINJA_SIGN, 1)
                                                : PT_REFUSE("a tag has a character that means nothing there");
}

/* `control` is the sign before a tag's closing mark. */
static void trim_after_tag(lexer *lexer, char control, bool is_block) {
    if (control == '-')
        skip_spaces(lexer);
    else if (control != '+' && is_block && *lexer->next == '\n')
        lexer->next++;
}

static pt_status read_tag(lexer *lexer) {
    bool is_block = lexer->next[1] == '%';
    PT_TRY(add_spelling(lexer, PT_JINJA_SIGN, 2));
    lexer->next += *lexer->next == '-' || *lexer->next == '+';
    for (int open_brackets = 0;;) {
        skip_spaces(lexer);
        char control = *lexer->next;
        int skipped = control == '-' || (is_block && control == '+');
        if (open_brackets <= 0 && strncmp(lexer->next + skipped, is_block ? "%}" : "}}", 2) == 0) {
            lexer->next += skipped;
            PT_TRY(add_spelling(lexer, PT_JINJA_SIGN, 2));
            trim_after_tag(lexer, control, is_block);
            return PT_OK;
        }
        PT_TRY(read_token(lexer, &open_brackets));
    }
}

static pt_status skip_comment(lexer *lexer) {
    const char *inside = lexer->next + 2 + (lexer->next[2] == '-' || lexer->next[2] == '+'),
               *end = strstr(inside, "#}");
    if (!end)
        return PT_REFUSE("a comment isn't closed");
    lexer->next = end + 2;
    trim_after_tag(lexer, (char)(end > inside ? end[-1] : ' '), true);
    return PT_OK;
}

/* The text before a tag, less the white space that the tag takes. */
static int64_t kept_before(const lexer *lexer, const char *tag) {
    int64_t length = tag - lexer->next;
    if (*tag == '\0' || tag[2] == '+' || (tag[2] != '-' && tag[1] == '{'))
        return length;
    int64_t trimmed = pt_jinja_strip((pt_jinja_slice){lexer->next, length}, NULL, false, true).size;
    if (tag[2] == '-')
        return trimmed;
    const char *line = tag;
    while (line > lexer->next + trimmed && line[-1] != '\n')
        line--;
    return line == lexer->source || line[-1] == '\n' ? line - lexer->next : length;
}

static pt_status read_all(lexer *lexer) {
    while (*lexer->next) {
        const char *tag = lexer->next;
        while (*tag && !(tag[0] == '{' && tag[1] && strchr("{%#", tag[1])))
            tag++;
        PT_TRY(add_spelling(lexer, PT_JINJA_TEXT, (size_t)kept_before(lexer, tag)));
        lexer->next = tag;
        if (*tag)
            PT_TRY(tag[1] == '#' ? skip_comment(lexer) : read_tag(lexer));
    }
    return add_spelling(lexer, PT_JINJA_END, 0);
}

/* Jinja ends every line in a line feed, and drops the last. */
static pt_status take_source(lexer *lexer, const char *source, int64_t size) {
    if (size > PT_JINJA_MOST_SOURCE)
        return PT_REFUSE("it is larger than %s", pt_text_bytes(PT_JINJA_MOST_SOURCE).text);
    if (size > 0 && (pt_unicode_valid_bytes(source, size) < size || memchr(source, '\0', (size_t)size)))
        return PT_REFUSE("it isn't text in UTF-8");
    PT_NEW(lexer->source, size + 1);
    PT_NEW(lexer->scratch, size + 1);
    char *to = lexer->source;
    for (int64_t i = 0; i < size; i++)
        if (source[i] != '\n' || i == 0 || source[i - 1] != '\r')
            *to++ = (char)(source[i] == '\r' ? '\n' : source[i]);
    if (to > lexer->source && to[-1] == '\n')
        to[-1] = '\0';
    lexer->next = lexer->counted = lexer->source;
    return PT_OK;
}

pt_status pt_jinja_lex(const char *source, int64_t size, pt_jinja_tokens *tokens) {
    lexer lexer = {tokens, .line = 1};
    pt_status status = take_source(&lexer, source, size);
    if (status == PT_OK)
        status = PT_AT(read_all(&lexer), "line %d", line_of(&lexer));
    free(lexer.source);
    free(lexer.scratch);
    return status;
}

void pt_jinja_tokens_destroy(pt_jinja_tokens *tokens) {
    for (int i = 0; i < tokens->count; i++)
        json_decref(tokens->items[i].value);
    free(tokens->items);
    *tokens = (pt_jinja_tokens){0};
}
