/* Recursive descent, with Jinja's precedences. A function that fails returns NULL, and so does each that is
 * given NULL. */
#include "runtime/io/jinja/parser.h"

#include "runtime/base/text.h"
#include <string.h>

typedef pt_jinja_node node;

typedef struct parser {
    pt_jinja *template;
    const pt_jinja_token *next;
    int depth, loops;
} parser;

#define FAIL(...) (pt_error_set(__VA_ARGS__), NULL)

static const char *spelling_of(const pt_jinja_token *token) {
    return token->kind == PT_JINJA_NAME || token->kind == PT_JINJA_SIGN ? json_string_value(token->value)
                                                                        : "";
}

/* `words` stand between spaces. */
static bool is_among(const pt_jinja_token *token, const char *words) {
    return pt_word_is_among(spelling_of(token), words);
}

static bool sees(const parser *parser, const char *word) {
    return strcmp(spelling_of(parser->next), word) == 0;
}

static bool takes(parser *parser, const char *word) {
    bool is_there = sees(parser, word);
    parser->next += is_there;
    return is_there;
}

static node *refuse_token(const parser *parser, const char *wanted) {
    return FAIL("%s should stand before %s%.40s", wanted,
                parser->next->kind == PT_JINJA_END ? "the end"
                : *spelling_of(parser->next)       ? ""
                                                   : "this value",
                spelling_of(parser->next));
}

/* Gives `result` if the word comes next. */
static node *followed_by(parser *parser, node *result, const char *word) {
    return !result || takes(parser, word) ? result : refuse_token(parser, word);
}

static node *make(parser *parser, pt_jinja_kind kind, const char *name) {
    node *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL("out of host memory");
    *made = (node){kind, parser->next->line, name, .older = parser->template->newest};
    return parser->template->newest = made;
}

static node *adopt(node *parent, node *child) {
    if (!parent || !child)
        return NULL;
    *(parent->last ? &parent->last->next : &parent->first) = child;
    parent->last = child;
    return parent;
}

static node *wrap(parser *parser, pt_jinja_kind kind, const char *name, node *child) {
    return child ? adopt(make(parser, kind, name), child) : NULL;
}

/* Adds what `read` finds next. */
static node *with(parser *parser, node *parent, node *(*read)(struct parser *)) {
    return parent ? adopt(parent, read(parser)) : NULL;
}

static node *constant(parser *parser, json_t *value) {
    node *made = make(parser, PT_JINJA_CONSTANT, NULL);
    if (made)
        made->value = value;
    return made;
}

static node *read_named(parser *parser, pt_jinja_kind kind) {
    return parser->next->kind == PT_JINJA_NAME ? make(parser, kind, spelling_of(parser->next++))
                                               : refuse_token(parser, "a name");
}

static node *nested(parser *parser, node *(*read)(struct parser *)) {
    node *result = ++parser->depth > PT_JINJA_DEEPEST
                       ? FAIL("it is nested more than %d deep", PT_JINJA_DEEPEST)
                       : read(parser);
    parser->depth--;
    return result;
}

static node *read_choice(parser *parser);

static node *read_expression(parser *parser) {
    return nested(parser, read_choice);
}

/* Items between commas, up to the closing bracket. */
static node *with_items(parser *parser, node *parent, node *(*read)(struct parser *), const char *closing) {
    while (parent && !takes(parser, closing)) {
        parent = with(parser, parent, read);
        if (parent && parent->kind == PT_JINJA_DICT)
            parent = with(parser, followed_by(parser, parent, ":"), read);
        if (!sees(parser, closing))
            parent = followed_by(parser, parent, ",");
    }
    return parent;
}

static node *read_argument(parser *parser) {
    if (parser->next->kind != PT_JINJA_NAME || !is_among(parser->next + 1, " = "))
        return read_expression(parser);
    return with(parser, followed_by(parser, read_named(parser, PT_JINJA_KEYWORD), "="), read_expression);
}

/* One thing, or with commas a list of them. */
static node *read_tuple_of(parser *parser, node *(*read)(struct parser *)) {
    node *result = read(parser);
    if (result && sees(parser, ","))
        result = wrap(parser, PT_JINJA_LIST, NULL, result);
    while (result && takes(parser, ",") && !is_among(parser->next, " ) }} %} in = "))
        result = with(parser, result, read);
    return result;
}

static node *read_tuple(parser *parser) {
    return read_tuple_of(parser, read_expression);
}

static node *read_primary(parser *parser) {
    if (parser->next->kind == PT_JINJA_LITERAL) {
        node *result = constant(parser, parser->next++->value);
        while (result && json_is_string(parser->next[-1].value) && parser->next->kind == PT_JINJA_LITERAL &&
               json_is_string(parser->next->value))
            result =
                adopt(wrap(parser, PT_JINJA_OPERATOR, "~", result), constant(parser, parser->next++->value));
        return result;
    }
    if (is_among(parser->next, " true True false False none None ")) {
        char initial = *spelling_of(parser->next++);
        return constant(parser, strchr("nN", initial) ? json_null() : json_boolean(strchr("tT", initial)));
    }
    if (takes(parser, "["))
        return with_items(parser, make(parser, PT_JINJA_LIST, NULL), read_expression, "]");
    if (takes(parser, "{"))
        return with_items(parser, make(parser, PT_JINJA_DICT, NULL), read_expression, "}");
    if (takes(parser, "("))
        return takes(parser, ")") ? make(parser, PT_JINJA_LIST, NULL)
                                  : followed_by(parser, read_tuple(parser), ")");
    return parser->next->kind == PT_JINJA_NAME ? read_named(parser, PT_JINJA_VARIABLE)
                                               : refuse_token(parser, "a value");
}

static node *read_bound(parser *parser) {
    return is_among(parser->next, " : ] ") ? constant(parser, json_null()) : read_expression(parser);
}

static node *read_subscript(parser *parser, node *object) {
    node *result = with(parser, wrap(parser, PT_JINJA_ITEM, NULL, object),
                        sees(parser, ":") ? read_bound : read_expression);
    if (result && takes(parser, ":")) {
        result->kind = PT_JINJA_SLICE;
        result = with(parser, result, read_bound);
        takes(parser, ":");
        result = with(parser, result, read_bound);
    }
    return followed_by(parser, result, "]");
}

static node *read_postfix(parser *parser) {
    node *result = read_primary(parser);
    while (result && is_among(parser->next, " . [ ( "))
        if (takes(parser, "[")) {
            result = read_subscript(parser, result);
        } else if (takes(parser, ".")) {
            result = parser->next->kind == PT_JINJA_LITERAL
                         ? with(parser, wrap(parser, PT_JINJA_ITEM, NULL, result), read_primary)
                         : adopt(read_named(parser, PT_JINJA_ATTRIBUTE), result);
        } else if (result->kind == PT_JINJA_VARIABLE || result->kind == PT_JINJA_ATTRIBUTE) {
            result->kind = result->kind == PT_JINJA_VARIABLE ? PT_JINJA_FUNCTION : PT_JINJA_METHOD;
            result = with_items(parser, followed_by(parser, result, "("), read_argument, ")");
        } else {
            return FAIL("only a function or a method can be called");
        }
    return result;
}

static node *read_signed(parser *parser) {
    if (!is_among(parser->next, " - + "))
        return read_postfix(parser);
    node *difference = make(parser, PT_JINJA_OPERATOR, spelling_of(parser->next++));
    return adopt(adopt(difference, constant(parser, json_false())),
                 nested(parser, read_signed)); /* False is 0 */
}

/* A test's one argument needs no brackets. */
static node *read_test(parser *parser, node *subject) {
    bool is_negated = takes(parser, "not");
    node *test = adopt(read_named(parser, PT_JINJA_TEST), subject);
    bool has_argument = parser->next->kind == PT_JINJA_LITERAL || is_among(parser->next, " [ { ") ||
                        (parser->next->kind == PT_JINJA_NAME && !is_among(parser->next, " else or and "));
    test = takes(parser, "(") ? with_items(parser, test, read_argument, ")")
           : has_argument     ? with(parser, test, read_postfix)
                              : test;
    return is_negated ? wrap(parser, PT_JINJA_OPERATOR, "not", test) : test;
}

static node *with_filters(parser *parser, node *result) {
    while (result && is_among(parser->next, " | is "))
        if (takes(parser, "is")) {
            result = read_test(parser, result);
        } else {
            result =
                adopt(followed_by(parser, result, "|") ? read_named(parser, PT_JINJA_FILTER) : NULL, result);
            result = takes(parser, "(") ? with_items(parser, result, read_argument, ")") : result;
        }
    return result;
}

enum { OR, AND, NOT, COMPARISON, SUM, JOINING, PRODUCT, LEVELS };

static node *read_level(parser *parser, int level);

static node *read_negation(parser *parser) {
    return takes(parser, "not") ? wrap(parser, PT_JINJA_OPERATOR, "not", nested(parser, read_negation))
                                : read_level(parser, COMPARISON);
}

static node *read_level(parser *parser, int level) {
    static const char *const operators[] = {
        [OR] = " or ",   [AND] = " and ",   [COMPARISON] = " == != < <= > >= in not ",
        [SUM] = " + - ", [JOINING] = " ~ ", [PRODUCT] = " * / // % "};
    if (level == NOT)
        return read_negation(parser);
    if (level == LEVELS)
        return with_filters(parser, read_signed(parser));
    node *result = read_level(parser, level + 1);
    for (int count = 0; result && is_among(parser->next, operators[level]); count++) {
        bool is_negated = takes(parser, "not");
        if (level == COMPARISON && (count > 0 || (is_negated && !sees(parser, "in"))))
            return FAIL("ptrain reads one comparison at a time");
        result = wrap(parser, PT_JINJA_OPERATOR, spelling_of(parser->next++), result);
        result = result ? adopt(result, read_level(parser, level + 1)) : NULL;
        result = is_negated ? wrap(parser, PT_JINJA_OPERATOR, "not", result) : result;
    }
    return result;
}

static node *read_condition(parser *parser) {
    return read_level(parser, OR);
}

static node *read_choice(parser *parser) {
    node *result = read_condition(parser);
    while (result && takes(parser, "if")) {
        result = adopt(wrap(parser, PT_JINJA_CHOICE, NULL, read_condition(parser)), result);
        result = takes(parser, "else") ? with(parser, result, read_expression) : result;
    }
    return result;
}

static node *read_statement(parser *parser);

/* Up to a tag that ends a block, at whose name it stops. */
static node *read_statements(parser *parser) {
    node *block = make(parser, PT_JINJA_BLOCK, NULL);
    while (block && parser->next->kind != PT_JINJA_END)
        if (parser->next->kind == PT_JINJA_TEXT)
            block = adopt(block, wrap(parser, PT_JINJA_PRINT, NULL, constant(parser, parser->next++->value)));
        else if (takes(parser, "{{"))
            block = adopt(block,
                          followed_by(parser, wrap(parser, PT_JINJA_PRINT, NULL, read_tuple(parser)), "}}"));
        else if (is_among(++parser->next, " elif else endif endfor endset endmacro endgeneration "))
            break;
        else
            block = followed_by(parser, adopt(block, nested(parser, read_statement)), "%}");
    return block;
}

static node *read_block(parser *parser) {
    return takes(parser, "%}") ? read_statements(parser) : refuse_token(parser, "%}");
}

/* No break or continue leads out of it. */
static node *read_closed_block(parser *parser) {
    int loops = parser->loops;
    parser->loops = 0;
    node *block = read_block(parser);
    parser->loops = loops;
    return block;
}

static node *read_if(parser *parser) {
    node *choice = with(parser, wrap(parser, PT_JINJA_CHOICE, NULL, read_condition(parser)), read_block);
    if (choice && takes(parser, "elif"))
        return adopt(choice, nested(parser, read_if));
    return followed_by(parser, takes(parser, "else") ? with(parser, choice, read_block) : choice, "endif");
}

static node *read_target(parser *parser) {
    node *name = read_named(parser, PT_JINJA_VARIABLE);
    return name && takes(parser, ".") ? adopt(read_named(parser, PT_JINJA_ATTRIBUTE), name) : name;
}

static node *read_for(parser *parser) {
    bool has_brackets = takes(parser, "(");
    node *loop = wrap(parser, PT_JINJA_FOR, NULL, read_tuple_of(parser, read_target));
    loop = with(parser, followed_by(parser, has_brackets ? followed_by(parser, loop, ")") : loop, "in"),
                read_condition);
    loop = takes(parser, "if") ? with(parser, loop, read_expression)
                               : adopt(loop, constant(parser, json_true()));
    parser->loops++;
    loop = with(parser, loop, read_block);
    parser->loops--;
    return followed_by(parser, takes(parser, "else") ? with(parser, loop, read_block) : loop, "endfor");
}

static node *read_set(parser *parser) {
    node *assignment = wrap(parser, PT_JINJA_SET, NULL, read_tuple_of(parser, read_target));
    if (!assignment || takes(parser, "="))
        return with(parser, assignment, read_tuple);
    return followed_by(
        parser, adopt(assignment, wrap(parser, PT_JINJA_CAPTURE, NULL, read_closed_block(parser))), "endset");
}

static node *read_parameter(parser *parser) {
    node *parameter = read_named(parser, PT_JINJA_KEYWORD);
    return parameter && takes(parser, "=") ? with(parser, parameter, read_expression) : parameter;
}

static node *read_statement(parser *parser) {
    if (takes(parser, "if"))
        return read_if(parser);
    if (takes(parser, "for"))
        return read_for(parser);
    if (takes(parser, "set"))
        return read_set(parser);
    if (takes(parser, "macro")) {
        node *macro = with_items(parser, followed_by(parser, read_named(parser, PT_JINJA_MACRO), "("),
                                 read_parameter, ")");
        return followed_by(parser, with(parser, macro, read_closed_block), "endmacro");
    }
    if (takes(parser, "generation")) /* which only marks its output */
        return followed_by(parser, read_closed_block(parser), "endgeneration");
    if (parser->loops > 0 && is_among(parser->next, " break continue "))
        return make(parser, *spelling_of(parser->next++) == 'b' ? PT_JINJA_BREAK : PT_JINJA_CONTINUE, NULL);
    return FAIL("ptrain doesn't render the tag '%.40s' here", spelling_of(parser->next));
}

pt_status pt_jinja_parse(const char *source, int64_t size, pt_jinja **template) {
    PT_NEW(*template, 1);
    PT_TRY(pt_jinja_lex(source, size, &(*template)->tokens));
    parser parser = {*template, (*template)->tokens.items};
    node *root = read_statements(&parser);
    if (root && parser.next->kind != PT_JINJA_END)
        root = FAIL("'%s' ends nothing", spelling_of(parser.next));
    (*template)->root = root;
    return PT_AT(root ? PT_OK : PT_REFUSED, "line %d", parser.next->line);
}

void pt_jinja_free(pt_jinja *template) {
    if (!template)
        return;
    for (node *next = template->newest, *older; next; next = older) {
        older = next->older;
        free(next);
    }
    pt_jinja_tokens_destroy(&template->tokens);
    free(template);
}
