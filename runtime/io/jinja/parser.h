/* A template's syntax tree. */
#pragma once

#include "runtime/io/jinja/lexer.h"

enum { PT_JINJA_DEEPEST = 200 };

/* The comments list a node's children. */
typedef enum {
    PT_JINJA_CONSTANT,
    PT_JINJA_VARIABLE,
    PT_JINJA_LIST,      /* items; a tuple too */
    PT_JINJA_DICT,      /* a key, its value, ... */
    PT_JINJA_ATTRIBUTE, /* object */
    PT_JINJA_ITEM,      /* object, key */
    PT_JINJA_SLICE,     /* object, start, stop, step */
    PT_JINJA_OPERATOR,  /* one or two operands */
    PT_JINJA_CHOICE,    /* condition, then, and perhaps else: as an expression or as a statement */
    PT_JINJA_FUNCTION,  /* arguments */
    PT_JINJA_METHOD,    /* object, arguments */
    PT_JINJA_FILTER,    /* likewise */
    PT_JINJA_TEST,      /* likewise */
    PT_JINJA_KEYWORD,   /* the argument's value */
    PT_JINJA_CAPTURE,   /* a block, whose output is its value */

    PT_JINJA_BLOCK, /* statements */
    PT_JINJA_PRINT, /* value */
    PT_JINJA_FOR,   /* target, items, condition, block, block if there are none */
    PT_JINJA_SET,   /* target, value */
    PT_JINJA_MACRO, /* parameters as keywords, which may lack a value; block */
    PT_JINJA_BREAK,
    PT_JINJA_CONTINUE,
} pt_jinja_kind;

typedef struct pt_jinja_node {
    pt_jinja_kind kind;
    int line;
    const char *name; /* of a variable, an attribute, an operator, or what is called */
    json_t *value;    /* of a constant */
    struct pt_jinja_node *first, *last, *next;
    struct pt_jinja_node *older; /* all nodes are chained, to be freed */
} pt_jinja_node;

struct pt_jinja {
    pt_jinja_tokens tokens; /* which own the names and values */
    pt_jinja_node *root, *newest;
};
