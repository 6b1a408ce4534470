#include "runtime/io/jinja/operators.h"

#include "runtime/io/jinja/parser.h"
#include "runtime/io/jinja/printer.h"

#include <math.h>
#include <string.h>

static bool is_number(const json_t *value) {
    return json_is_number(value) || json_is_boolean(value);
}

static double number_of(const json_t *value) {
    return json_number_value(value) + json_is_true(value);
}

static int64_t integer_of(const json_t *value) {
    return json_integer_value(value) + json_is_true(value);
}

static json_t *are_equal(pt_jinja_heap *heap, json_t *a, json_t *b, int depth) {
    if (depth > PT_JINJA_DEEPEST)
        return PT_JINJA_FAIL("a value is nested too deeply");
    if (!pt_jinja_spend(heap, PT_JINJA_VALUE_WORK / 4 +
                                  pt_min((int64_t)json_string_length(a), (int64_t)json_string_length(b))))
        return NULL;
    if (a == b || !b || json_is_null(a))
        return json_boolean(a == b);
    if (is_number(a) && is_number(b) && json_typeof(a) != json_typeof(b))
        return json_boolean(number_of(a) == number_of(b));
    if (json_typeof(a) != json_typeof(b) || json_array_size(a) != json_array_size(b) ||
        json_object_size(a) != json_object_size(b))
        return json_false();
    json_t *verdict = json_boolean(json_is_array(a) || json_is_object(a) || json_equal(a, b));
    for (size_t i = 0; i < json_array_size(a) && verdict == json_true(); i++)
        verdict = are_equal(heap, json_array_get(a, i), json_array_get(b, i), depth + 1);
    for (void *entry = json_object_iter(a); entry && verdict == json_true();
         entry = json_object_iter_next(a, entry))
        verdict = are_equal(heap, json_object_iter_value(entry),
                            json_object_getn(b, json_object_iter_key(entry), json_object_iter_key_len(entry)),
                            depth + 1);
    return verdict;
}

static json_t *refuse_operands(const char *operation, const json_t *a, const json_t *b) {
    return PT_JINJA_FAIL("'%s' doesn't take %s and %s", operation, pt_jinja_type_name(a),
                         pt_jinja_type_name(b));
}

static json_t *is_in(pt_jinja_heap *heap, json_t *item, json_t *container) {
    if ((json_is_string(container) && !json_is_string(item)) ||
        (json_is_object(container) && (json_is_array(item) || json_is_object(item))))
        return refuse_operands("in", item, container);
    if (json_is_string(container))
        return pt_jinja_spend(heap, (int64_t)json_string_length(container))
                   ? json_boolean(pt_jinja_find(pt_jinja_slice_of(container), pt_jinja_slice_of(item)))
                   : NULL;
    json_t *items = pt_jinja_items(heap, container), *verdict = items ? json_false() : NULL;
    for (size_t i = 0; i < json_array_size(items) && verdict == json_false(); i++)
        verdict = are_equal(heap, item, json_array_get(items, i), 0);
    return verdict;
}

static json_t *compare(pt_jinja_heap *heap, const char *operation, json_t *a, json_t *b) {
    pt_jinja_slice left = pt_jinja_slice_of(a), right = pt_jinja_slice_of(b);
    if (!(is_number(a) && is_number(b)) && !(json_is_string(a) && json_is_string(b)))
        return refuse_operands(operation, a, b);
    int order = memcmp(left.bytes, right.bytes, (size_t)pt_min(left.size, right.size));
    double excess = order != 0 ? order : number_of(a) - number_of(b) + (double)(left.size - right.size);
    if (!pt_jinja_spend(heap, pt_min(left.size, right.size)))
        return NULL;
    return json_boolean(excess == 0 ? operation[1] == '=' : (excess < 0) == (operation[0] == '<'));
}

/* Python rounds a quotient down, and has no largest integer. */
static json_t *calculate(pt_jinja_heap *heap, const char *operation, const json_t *a, const json_t *b) {
    double x = number_of(a), y = number_of(b);
    char sign = operation[0];
    if ((sign == '/' || sign == '%') && y == 0)
        return PT_JINJA_FAIL("it divides by zero");
    bool is_whole = !json_is_real(a) && !json_is_real(b) && strcmp(operation, "/") != 0;
    double rest = sign == '%' ? fmod(x, y) : 0;
    double result = sign == '+'           ? x + y
                    : sign == '-'         ? x - y
                    : sign == '*'         ? x * y
                    : sign == '%'         ? rest + (rest * y < 0 ? y : 0)
                    : operation[1] == '/' ? floor(x / y)
                                          : x / y;
    if (is_whole && fmax(fmax(fabs(x), fabs(y)), fabs(result)) >= 0x1p53)
        return PT_JINJA_FAIL("an integer is too large");
    return pt_jinja_keep(heap, is_whole ? json_integer((json_int_t)result) : json_real(result));
}

/* So many copies of a string or a list, and then perhaps another. */
static json_t *chain(pt_jinja_heap *heap, json_t *sequence, int64_t copies, json_t *tail) {
    pt_jinja_buffer buffer = {0};
    json_t *list = json_is_array(sequence) ? pt_jinja_keep(heap, json_array()) : json_true();
    for (int64_t copy = 0; copy < copies + (tail != NULL) && list; copy++) {
        json_t *part = copy < copies ? sequence : tail;
        for (size_t i = 0; i < json_array_size(part) && list; i++)
            list = pt_jinja_append(heap, list, json_array_get(part, i));
        list = pt_jinja_write(heap, &buffer, pt_jinja_slice_of(part)) ? list : NULL;
    }
    json_t *string = pt_jinja_finish(heap, &buffer, list == json_true());
    return list == json_true() ? string : list;
}

json_t *pt_jinja_operate(pt_jinja_heap *heap, const char *operation, json_t *a, json_t *b) {
    char sign = operation[0];
    if (sign == '~' && a && b) {
        a = pt_jinja_str(heap, a);
        b = a ? pt_jinja_str(heap, b) : NULL;
    }
    if (!a || !b)
        return NULL;
    if (sign == '=' || sign == '!') {
        json_t *verdict = are_equal(heap, a, b, 0);
        return verdict ? json_boolean(json_is_true(verdict) == (sign == '=')) : NULL;
    }
    if (sign == 'i')
        return is_in(heap, a, b);
    if (sign == '<' || sign == '>')
        return compare(heap, operation, a, b);
    if (is_number(a) && is_number(b))
        return calculate(heap, operation, a, b);
    bool is_sequence = json_is_string(a) || json_is_array(a);
    if ((sign == '+' || sign == '~') && is_sequence && json_typeof(a) == json_typeof(b))
        return chain(heap, a, 1, b);
    if (sign == '*' && is_sequence && is_number(b) && !json_is_real(b))
        return chain(heap, a, integer_of(b), NULL);
    return refuse_operands(operation, a, b);
}

static int64_t place_of(const json_t *bound, int64_t count, bool is_backward, int64_t otherwise) {
    int64_t index = json_integer_value(bound);
    return json_is_integer(bound)
               ? pt_min(pt_max(index < 0 ? index + count : index, -is_backward), count - is_backward)
               : otherwise;
}

json_t *pt_jinja_cut(pt_jinja_heap *heap, json_t *sequence, json_t *const bounds[3]) {
    int64_t step =
        json_is_integer(bounds[2]) ? pt_min(pt_max(json_integer_value(bounds[2]), -INT32_MAX), INT32_MAX) : 1;
    for (int i = 0; i < 3; i++)
        if (step == 0 || (!json_is_integer(bounds[i]) && bounds[i] != json_null()))
            return PT_JINJA_FAIL("a slice takes integers, and no step of 0");
    if (!json_is_array(sequence) && !json_is_string(sequence))
        return PT_JINJA_FAIL("%s can't be sliced", pt_jinja_type_name(sequence));
    json_t *items = pt_jinja_items(heap, sequence), *part = items ? pt_jinja_keep(heap, json_array()) : NULL;
    int64_t count = (int64_t)json_array_size(items),
            stop = place_of(bounds[1], count, step < 0, step < 0 ? -1 : count);
    for (int64_t i = place_of(bounds[0], count, step < 0, step < 0 ? count - 1 : 0);
         part && (step < 0 ? i > stop : i < stop); i += step)
        part = pt_jinja_append(heap, part, json_array_get(items, (size_t)i));
    return json_is_string(sequence) ? pt_jinja_join(heap, part, (pt_jinja_slice){""}) : part;
}
