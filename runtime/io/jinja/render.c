/* Walks the syntax tree. Statements are evaluated as expressions are: they give any value, or NULL where they
 * fail. */
#include "runtime/base/text.h"
#include "runtime/io/jinja/builtins.h"
#include "runtime/io/jinja/operators.h"
#include "runtime/io/jinja/printer.h"

#include <string.h>

typedef const pt_jinja_node tree;

typedef struct scope {
    json_t *variables;
    const struct scope *outer;
} scope;

enum { MOST_MACROS = 64, NODE_WORK = 32 };

typedef struct {
    const pt_jinja_input *input;
    pt_jinja_heap heap;
    pt_jinja_buffer *output, *whole; /* these differ within a macro, or the block of a `set` */
    const scope *scope, *top;
    tree *macros[MOST_MACROS];
    int macro_count, depth;
    tree *jump;      /* the break or continue that is under way */
    size_t watched;  /* the item after the last that was met */
    int failed_line; /* or 0 */
} renderer;

static json_t *evaluate(renderer *renderer, tree *node);

static tree *find_macro(const renderer *renderer, const char *name) {
    for (int i = renderer->macro_count - 1; i >= 0; i--)
        if (strcmp(renderer->macros[i]->name, name) == 0)
            return renderer->macros[i];
    return NULL;
}

/* A function is no value here, but it is defined. */
static json_t *read_variable(const renderer *renderer, const char *name) {
    for (const scope *scope = renderer->scope; scope; scope = scope->outer) {
        json_t *value = json_object_get(scope->variables, name);
        if (value)
            return value;
    }
    return find_macro(renderer, name) || pt_jinja_has_builtin(PT_JINJA_FUNCTION, name) ? json_true()
                                                                                       : pt_jinja_undefined;
}

static json_t *read_attribute(renderer *renderer, tree *node) {
    json_t *object = evaluate(renderer, node->first), *found = json_object_get(object, node->name);
    if (object == pt_jinja_undefined)
        return PT_JINJA_FAIL("an undefined value has no '%.40s'", node->name);
    if (found && pt_word_is_among(node->name, "items keys values get"))
        return PT_JINJA_FAIL("Python takes a dict's .%s for its method; write ['%s']", node->name,
                             node->name);
    return !object || found ? found : pt_jinja_undefined;
}

/* Puts the children's values into a list, and those of keywords into a dict. */
static json_t *evaluate_all(renderer *renderer, tree *parent, json_t **keywords) {
    pt_jinja_heap *heap = &renderer->heap;
    json_t *list = pt_jinja_keep(heap, json_array());
    for (tree *child = parent->first; child && list; child = child->next) {
        bool is_keyword = child->kind == PT_JINJA_KEYWORD && keywords;
        json_t *value = evaluate(renderer, is_keyword ? child->first : child);
        if (!value || (is_keyword && !*keywords && !(*keywords = pt_jinja_keep(heap, json_object()))))
            return NULL;
        if (is_keyword)
            json_object_set(*keywords, child->name, value);
        else
            list = pt_jinja_append(heap, list, value);
    }
    return list;
}

static json_t *make_dict(renderer *renderer, json_t *list) {
    json_t *dict = list ? pt_jinja_keep(&renderer->heap, json_object()) : NULL;
    for (size_t i = 0; i < json_array_size(list) && dict; i += 2) {
        json_t *key = json_array_get(list, i);
        if (!json_is_string(key))
            return PT_JINJA_FAIL("ptrain takes only strings as a dict's keys");
        json_object_setn(dict, json_string_value(key), json_string_length(key), json_array_get(list, i + 1));
        dict = pt_jinja_spend(&renderer->heap, 128 + (int64_t)json_string_length(key)) ? dict : NULL;
    }
    return dict;
}

static json_t *operate(renderer *renderer, tree *node) {
    json_t *first = evaluate(renderer, node->first);
    if (!first || strcmp(node->name, "not") == 0)
        return first ? json_boolean(!pt_jinja_is_true(first)) : NULL;
    if (strcmp(node->name, "and") == 0 || strcmp(node->name, "or") == 0)
        return pt_jinja_is_true(first) == (*node->name == 'o') ? first : evaluate(renderer, node->last);
    return pt_jinja_operate(&renderer->heap, node->name, first, evaluate(renderer, node->last));
}

/* Evaluates a node with these variables, whose scope lies within `outer`. */
static json_t *within(renderer *renderer, json_t *variables, const scope *outer, tree *node) {
    const scope own = {variables, outer}, *before = renderer->scope;
    renderer->scope = &own;
    json_t *result = variables ? evaluate(renderer, node) : NULL;
    renderer->scope = before;
    return result;
}

static json_t *capture(renderer *renderer, json_t *variables, const scope *outer, tree *block) {
    pt_jinja_buffer own = {0}, *before = renderer->output;
    renderer->output = &own;
    bool is_whole = within(renderer, variables, outer, block) != NULL;
    renderer->output = before;
    return pt_jinja_finish(&renderer->heap, &own, is_whole);
}

/* Frees a scope's variables, whose values are the heap's. */
static json_t *after_scope(json_t *variables, json_t *result) {
    json_decref(variables);
    return result;
}

static json_t *call_macro(renderer *renderer, tree *macro, json_t *arguments, json_t *keywords) {
    json_t *variables = json_object(), *value = json_true();
    size_t place = 0, unbound = json_array_size(arguments) + json_object_size(keywords);
    for (tree *parameter = macro->first; parameter != macro->last && value;
         parameter = parameter->next, place++) {
        value = place < json_array_size(arguments) ? json_array_get(arguments, place)
                                                   : json_object_get(keywords, parameter->name);
        unbound -= value != NULL;
        if (!value)
            value = parameter->first ? within(renderer, variables, renderer->top, parameter->first)
                                     : pt_jinja_undefined;
        json_object_set(variables, parameter->name, value);
        value = value && pt_jinja_spend(&renderer->heap, NODE_WORK) ? value : NULL;
    }
    if (value && unbound > 0)
        value = PT_JINJA_FAIL("the macro '%.40s' doesn't take these arguments", macro->name);
    return after_scope(variables, value ? capture(renderer, variables, renderer->top, macro->last) : NULL);
}

static json_t *call(renderer *renderer, tree *node) {
    json_t *keywords = NULL, *arguments = evaluate_all(renderer, node, &keywords);
    tree *macro = node->kind == PT_JINJA_FUNCTION ? find_macro(renderer, node->name) : NULL;
    return !arguments ? NULL
           : macro    ? call_macro(renderer, macro, arguments, keywords)
                      : pt_jinja_call(&renderer->heap, node->kind, node->name, arguments, keywords);
}

static json_t *set_attribute(renderer *renderer, tree *target, json_t *value) {
    json_t *object = read_variable(renderer, target->first->name), *all = renderer->heap.namespaces;
    for (size_t i = json_array_size(all); i > 0; i--) {
        if (!pt_jinja_spend(&renderer->heap, 4))
            return NULL;
        if (json_array_get(all, i - 1) == object)
            return json_object_set(object, target->name, value) == 0
                       ? value
                       : PT_JINJA_FAIL("a namespace can't hold itself");
    }
    return PT_JINJA_FAIL("only a namespace's attribute can be set");
}

static json_t *assign(renderer *renderer, json_t *variables, tree *target, json_t *value) {
    if (value && target->kind == PT_JINJA_ATTRIBUTE)
        return set_attribute(renderer, target, value);
    if (!value || target->kind == PT_JINJA_VARIABLE)
        return !value || json_object_set(variables, target->name, value) == 0
                   ? value
                   : PT_JINJA_FAIL("out of host memory");
    json_t *items = pt_jinja_items(&renderer->heap, value);
    size_t count = 0;
    tree *part = target->first;
    for (; part && count < json_array_size(items); part = part->next)
        if (!assign(renderer, variables, part, json_array_get(items, count++)))
            return NULL;
    return !items || (!part && count == json_array_size(items))
               ? items
               : PT_JINJA_FAIL("a value has more or fewer items than there are names for");
}

/* Loops mostly go through the watched list in its order. */
static void note_span(renderer *renderer, const json_t *item, pt_range span) {
    const json_t *watched = renderer->input->watched;
    size_t count = renderer->output == renderer->whole && span.count > 0 && json_is_object(item)
                       ? json_array_size(watched)
                       : 0;
    for (size_t tried = 0; tried < count; tried++) {
        size_t index = (renderer->watched + tried) % count;
        renderer->heap.work++;
        if (json_array_get(watched, index) != item)
            continue;
        if (span.count > renderer->input->spans[index].count)
            renderer->input->spans[index] = span;
        renderer->watched = index + 1;
        return;
    }
}

static json_t *describe_turn(pt_jinja_heap *heap, json_t *items, json_int_t index) {
    enum { TURN_WORK = 512 };
    json_int_t count = (json_int_t)json_array_size(items);
    if (!pt_jinja_spend(heap, TURN_WORK))
        return NULL;
    return pt_jinja_keep(heap,
                         json_pack("{s:I, s:I, s:I, s:I, s:I, s:b, s:b, s:O*, s:O*}", "index0", index,
                                   "index", index + 1, "revindex0", count - index - 1, "revindex",
                                   count - index, "length", count, "first", index == 0, "last",
                                   index == count - 1, "previtem", json_array_get(items, (size_t)index - 1),
                                   "nextitem", json_array_get(items, (size_t)index + 1)));
}

/* Evaluates a loop's condition, or with `loop` its block, for one item. */
static json_t *visit(renderer *renderer, tree *target, json_t *item, json_t *loop, tree *part) {
    json_t *variables = json_object();
    json_object_set(variables, "loop", loop); /* does nothing with NULL */
    return after_scope(variables, assign(renderer, variables, target, item)
                                      ? within(renderer, variables, renderer->scope, part)
                                      : NULL);
}

static json_t *run_loop(renderer *renderer, tree *loop) {
    pt_jinja_heap *heap = &renderer->heap;
    tree *target = loop->first, *condition = target->next->next, *block = condition->next;
    json_t *all = pt_jinja_items(heap, evaluate(renderer, target->next)),
           *items = all && condition->value != json_true() ? pt_jinja_keep(heap, json_array()) : all;
    for (size_t i = 0; i < json_array_size(all) && items && items != all; i++) {
        json_t *verdict = visit(renderer, target, json_array_get(all, i), NULL, condition);
        items = !verdict                    ? NULL
                : pt_jinja_is_true(verdict) ? pt_jinja_append(heap, items, json_array_get(all, i))
                                            : items;
    }
    if (items && json_array_size(items) == 0 && block->next)
        return evaluate(renderer, block->next);
    for (size_t i = 0; i < json_array_size(items); i++) {
        int64_t start = renderer->output->size;
        json_t *turn = describe_turn(heap, items, (json_int_t)i);
        if (!turn || !visit(renderer, target, json_array_get(items, i), turn, block))
            return NULL;
        note_span(renderer, json_array_get(items, i), (pt_range){start, renderer->output->size - start});
        bool breaks = renderer->jump && renderer->jump->kind == PT_JINJA_BREAK;
        renderer->jump = NULL;
        if (breaks)
            break;
    }
    return items;
}

static json_t *run_statement(renderer *renderer, tree *node) {
    json_t *value = json_true();
    switch (node->kind) {
    case PT_JINJA_BLOCK:
        for (tree *child = node->first; child && value && !renderer->jump; child = child->next)
            value = evaluate(renderer, child);
        return value;
    case PT_JINJA_PRINT:
        value = pt_jinja_str(&renderer->heap, evaluate(renderer, node->first));
        return value && pt_jinja_write(&renderer->heap, renderer->output, pt_jinja_slice_of(value)) ? value
                                                                                                    : NULL;
    case PT_JINJA_FOR:
        return run_loop(renderer, node);
    case PT_JINJA_SET:
        return assign(renderer, renderer->scope->variables, node->first, evaluate(renderer, node->last));
    case PT_JINJA_MACRO:
        if (renderer->macro_count == MOST_MACROS || renderer->scope != renderer->top)
            return PT_JINJA_FAIL("ptrain takes up to %d macros, and none within a loop or a macro",
                                 MOST_MACROS);
        renderer->macros[renderer->macro_count++] = node;
        return value;
    default:
        renderer->jump = node;
        return value;
    }
}

static json_t *dispatch(renderer *renderer, tree *node) {
    pt_jinja_heap *heap = &renderer->heap;
    json_t *value;
    switch (node->kind) {
    case PT_JINJA_CONSTANT:
        return node->value;
    case PT_JINJA_VARIABLE:
        return read_variable(renderer, node->name);
    case PT_JINJA_LIST:
        return evaluate_all(renderer, node, NULL);
    case PT_JINJA_DICT:
        return make_dict(renderer, evaluate_all(renderer, node, NULL));
    case PT_JINJA_ATTRIBUTE:
        return read_attribute(renderer, node);
    case PT_JINJA_ITEM:
        value = evaluate(renderer, node->first);
        return value ? pt_jinja_look_up(heap, value, evaluate(renderer, node->last)) : NULL;
    case PT_JINJA_SLICE:
        value = evaluate_all(renderer, node, NULL);
        return value ? pt_jinja_cut(heap, json_array_get(value, 0),
                                    (json_t *[]){json_array_get(value, 1), json_array_get(value, 2),
                                                 json_array_get(value, 3)})
                     : NULL;
    case PT_JINJA_OPERATOR:
        return operate(renderer, node);
    case PT_JINJA_CHOICE:
        value = evaluate(renderer, node->first);
        node = pt_jinja_is_true(value) ? node->first->next : node->first->next->next;
        return !value ? NULL : node ? evaluate(renderer, node) : pt_jinja_undefined;
    case PT_JINJA_FUNCTION:
    case PT_JINJA_METHOD:
    case PT_JINJA_FILTER:
    case PT_JINJA_TEST:
        return call(renderer, node);
    case PT_JINJA_CAPTURE:
        value = json_object();
        return after_scope(value, capture(renderer, value, renderer->scope, node->first));
    default:
        return run_statement(renderer, node);
    }
}

static json_t *evaluate(renderer *renderer, tree *node) {
    json_t *value = ++renderer->depth > 2 * PT_JINJA_DEEPEST     ? PT_JINJA_FAIL("it is nested too deeply")
                    : pt_jinja_spend(&renderer->heap, NODE_WORK) ? dispatch(renderer, node)
                                                                 : NULL;
    renderer->depth--;
    if (!value && renderer->failed_line == 0)
        renderer->failed_line = node->line;
    return value;
}

pt_status pt_jinja_render(const pt_jinja *template, const pt_jinja_input *input, json_t **text) {
    pt_jinja_buffer output = {0};
    scope given = {input->variables}, top = {json_object(), &given};
    renderer renderer = {input, .output = &output, .whole = &output, .scope = &top, .top = &top};
    pt_status status = pt_jinja_heap_open(&renderer.heap, &input->now);
    *text = json_incref(
        pt_jinja_finish(&renderer.heap, &output, status == PT_OK && evaluate(&renderer, template->root)));
    after_scope(top.variables, NULL);
    pt_jinja_heap_close(&renderer.heap);
    PT_TRY(status);
    return PT_AT(*text ? PT_OK : PT_REFUSED, "line %d", renderer.failed_line);
}
