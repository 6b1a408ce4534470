#include "runtime/io/jinja/builtins.h"

#include "runtime/io/jinja/operators.h"
#include "runtime/io/jinja/printer.h"

#include <math.h>
#include <string.h>
#include <utf8proc.h>

enum { MOST_PARAMETERS = 5 };

typedef struct call {
    pt_jinja_heap *heap;
    int variant;
    json_t *at[MOST_PARAMETERS]; /* by the place of their names; NULL where none is given */
    json_t *arguments, *keywords;
} call;

static json_t *unless_none(json_t *value) {
    return value == json_null() ? NULL : value;
}

static json_t *new_list(const call *call) {
    return pt_jinja_keep(call->heap, json_array());
}

/* Strings */

enum { LEFT = 1, RIGHT = 2 };

static json_t *strip(const call *call) {
    json_t *characters = unless_none(call->at[1]);
    pt_jinja_slice text = pt_jinja_slice_of(call->at[0]),
                   kept = pt_jinja_strip(text, characters, call->variant & LEFT, call->variant & RIGHT);
    return pt_jinja_spend(call->heap,
                          (text.size - kept.size) * (16 + (int64_t)json_string_length(characters)))
               ? pt_jinja_string(call->heap, kept)
               : NULL;
}

static json_t *has_affix(const call *call) {
    json_t *affixes =
        json_is_array(call->at[1]) ? call->at[1] : pt_jinja_append(call->heap, new_list(call), call->at[1]);
    pt_jinja_slice text = pt_jinja_slice_of(call->at[0]);
    for (size_t i = 0; i < json_array_size(affixes); i++) {
        pt_jinja_slice affix = pt_jinja_slice_of(json_array_get(affixes, i));
        if (!pt_jinja_spend(call->heap, 16 + affix.size))
            return NULL;
        if (affix.size <= text.size &&
            memcmp(text.bytes + (call->variant == RIGHT ? text.size - affix.size : 0), affix.bytes,
                   (size_t)affix.size) == 0)
            return json_true();
    }
    return affixes ? json_false() : NULL;
}

/* Without a separator, at runs of white space. */
static json_t *split_at(const call *call, const json_t *separator, const json_t *most) {
    pt_jinja_slice rest = pt_jinja_slice_of(call->at[0]), mark = pt_jinja_slice_of(separator);
    if (separator && mark.size == 0)
        return PT_JINJA_FAIL("a separator is a string that isn't empty");
    json_t *parts = new_list(call);
    for (int64_t cuts = json_is_integer(most) ? pt_max(json_integer_value(most), -1) : -1; parts; cuts--) {
        rest = separator ? rest : pt_jinja_strip(rest, NULL, true, false);
        const char *end = rest.bytes + rest.size, *cut = separator ? pt_jinja_find(rest, mark) : rest.bytes;
        while (!separator && cut < end && pt_jinja_space_at(cut) == 0)
            cut += pt_jinja_character_size(cut);
        if (cuts == 0 || !cut || cut == end)
            return separator || rest.size > 0
                       ? pt_jinja_append(call->heap, parts, pt_jinja_string(call->heap, rest))
                       : parts;
        parts = pt_jinja_append(call->heap, parts,
                                pt_jinja_string(call->heap, (pt_jinja_slice){rest.bytes, cut - rest.bytes}));
        rest = (pt_jinja_slice){cut + mark.size, end - cut - mark.size};
    }
    return NULL;
}

static json_t *split(const call *call) {
    return split_at(call, unless_none(call->at[1]), call->at[2]);
}

static json_t *replace(const call *call) {
    return pt_jinja_join(call->heap, split_at(call, call->at[1], call->at[3]),
                         pt_jinja_slice_of(call->at[2]));
}

/* The variant says which letters become capitals: the first, and those to its right. */
static json_t *change_case(const call *call) {
    pt_jinja_slice text = pt_jinja_slice_of(call->at[0]);
    pt_jinja_buffer buffer = {0};
    bool is_whole = true;
    for (int64_t done = 0; done < text.size && is_whole; done += pt_jinja_character_size(text.bytes + done)) {
        int32_t point;
        utf8proc_uint8_t bytes[4];
        utf8proc_iterate((const utf8proc_uint8_t *)text.bytes + done, text.size - done, &point);
        bool is_upper = call->variant & (done == 0 ? LEFT : RIGHT);
        is_whole = pt_jinja_write(
            call->heap, &buffer,
            is_upper && point == 0xDF
                ? (pt_jinja_slice){call->variant & RIGHT ? "SS" : "Ss", 2}
                : (pt_jinja_slice){
                      (char *)bytes,
                      utf8proc_encode_char((is_upper ? utf8proc_toupper : utf8proc_tolower)(point), bytes)});
    }
    return pt_jinja_finish(call->heap, &buffer, is_whole);
}

static json_t *to_json(const call *call) {
    json_t *indent = unless_none(call->at[2]), *separators = unless_none(call->at[3]);
    if (indent && !json_is_string(indent) &&
        !(indent = pt_jinja_operate(call->heap, "*", pt_jinja_string(call->heap, (pt_jinja_slice){" ", 1}),
                                    indent)))
        return NULL;
    pt_jinja_json_style style = {pt_jinja_is_true(call->at[1]), pt_jinja_is_true(call->at[4]), indent,
                                 separators ? pt_jinja_slice_of(json_array_get(separators, 0))
                                            : (pt_jinja_slice){", ", indent ? 1 : 2},
                                 separators ? pt_jinja_slice_of(json_array_get(separators, 1))
                                            : (pt_jinja_slice){": ", 2}};
    return pt_jinja_dump(call->heap, call->at[0], &style);
}

/* Lists and dicts */

static json_t *itself(const call *call) {
    return call->at[0];
}

static json_t *length(const call *call) {
    pt_jinja_slice text = pt_jinja_slice_of(call->at[0]);
    json_t *items = json_is_string(call->at[0]) ? json_null() : pt_jinja_items(call->heap, call->at[0]);
    int64_t count = (int64_t)json_array_size(items);
    for (int64_t i = 0; i < text.size; i++)
        count += pt_jinja_character_size(text.bytes + i) > 0;
    return items && pt_jinja_spend(call->heap, text.size) ? pt_jinja_keep(call->heap, json_integer(count))
                                                          : NULL;
}

static json_t *end_item(const call *call) {
    return pt_jinja_look_up(call->heap, call->at[0], pt_jinja_keep(call->heap, json_integer(call->variant)));
}

static json_t *reverse(const call *call) {
    json_t *step = pt_jinja_keep(call->heap, json_integer(-1));
    return step ? pt_jinja_cut(call->heap, call->at[0], (json_t *[]){json_null(), json_null(), step}) : NULL;
}

/* The variant is the place of the list; the other argument is the separator. */
static json_t *join(const call *call) {
    return pt_jinja_join(call->heap, pt_jinja_items(call->heap, call->at[call->variant]),
                         pt_jinja_slice_of(call->at[!call->variant]));
}

enum { KEYS, VALUES, PAIRS, SORTED_PAIRS };

static json_t *entries(const call *call) {
    pt_jinja_heap *heap = call->heap;
    json_t *dict = call->at[0];
    if (!json_is_object(dict) && dict != pt_jinja_undefined)
        return PT_JINJA_FAIL("%s is no dict", pt_jinja_type_name(dict));
    json_t *keys =
        call->variant == SORTED_PAIRS ? pt_jinja_sorted_keys(heap, dict, true) : pt_jinja_items(heap, dict);
    json_t *list = keys && call->variant != KEYS ? new_list(call) : keys;
    for (size_t i = 0; i < json_array_size(keys) && list && list != keys; i++) {
        json_t *key = json_array_get(keys, i), *value = pt_jinja_look_up(heap, dict, key);
        list =
            pt_jinja_append(heap, list,
                            call->variant == VALUES
                                ? value
                                : pt_jinja_append(heap, pt_jinja_append(heap, new_list(call), key), value));
    }
    return list;
}

static json_t *get(const call *call) {
    json_t *found = pt_jinja_look_up(call->heap, call->at[0], call->at[1]);
    return found != pt_jinja_undefined ? found : call->at[2] ? call->at[2] : json_null();
}

static json_t *fall_back(const call *call) {
    bool is_lacking = call->at[0] == pt_jinja_undefined ||
                      (pt_jinja_is_true(call->at[2]) && !pt_jinja_is_true(call->at[0]));
    return !is_lacking   ? call->at[0]
           : call->at[1] ? call->at[1]
                         : pt_jinja_string(call->heap, (pt_jinja_slice){0});
}

/* An attribute may be a path, as "function.name". */
static json_t *attribute_of(const call *call, json_t *item, json_t *path) {
    json_t *names = json_is_string(path)
                        ? split_at(&(struct call){call->heap, .at = {path}},
                                   pt_jinja_string(call->heap, (pt_jinja_slice){".", 1}), NULL)
                        : pt_jinja_append(call->heap, new_list(call), path);
    for (size_t i = 0; i < json_array_size(names); i++)
        item = pt_jinja_look_up(call->heap, item, json_array_get(names, i));
    return names ? item : NULL;
}

/* Calls the filter or the test that an argument names, on an item and the arguments after that name. */
static json_t *apply(const call *call, pt_jinja_kind kind, size_t place, json_t *item) {
    const char *name = json_string_value(json_array_get(call->arguments, place));
    json_t *arguments = pt_jinja_append(call->heap, new_list(call), item);
    while (++place < json_array_size(call->arguments))
        arguments = pt_jinja_append(call->heap, arguments, json_array_get(call->arguments, place));
    if (arguments && (!name || strcmp(name, "map") == 0))
        return PT_JINJA_FAIL("the name of a filter or a test is missing");
    return arguments ? pt_jinja_call(call->heap, kind, name, arguments, NULL) : NULL;
}

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

static json_t *choose(const call *call) {
    size_t test = call->variant & BY_ATTRIBUTE ? 2 : 1;
    json_t *chosen = new_list(call);
    for (size_t i = 0; i < json_array_size(call->at[0]) && chosen; i++) {
        json_t *item = json_array_get(call->at[0], i),
               *verdict = test == 2 ? attribute_of(call, item, call->at[1]) : item;
        if (test < json_array_size(call->arguments))
            verdict = apply(call, PT_JINJA_TEST, test, verdict);
        if (!verdict || !pt_jinja_spend(call->heap, 16))
            return NULL;
        if (pt_jinja_is_true(verdict) != (call->variant & REJECTS))
            chosen = pt_jinja_append(call->heap, chosen, item);
    }
    return chosen;
}

static json_t *map(const call *call) {
    json_t *results = new_list(call), *attribute = json_object_get(call->keywords, "attribute"),
           *fallback = unless_none(json_object_get(call->keywords, "default"));
    for (size_t i = 0; i < json_array_size(call->at[0]) && results; i++) {
        json_t *item = json_array_get(call->at[0], i);
        item = attribute ? attribute_of(call, item, attribute) : apply(call, PT_JINJA_FILTER, 1, item);
        results =
            pt_jinja_append(call->heap, results, item == pt_jinja_undefined && fallback ? fallback : item);
    }
    return results;
}

static json_t *to_integer(const call *call) {
    char *end = NULL;
    const char *text = json_string_value(call->at[0]);
    double number = text ? strtod(text, &end) : json_number_value(call->at[0]) + json_is_true(call->at[0]);
    if (call->at[0] == pt_jinja_undefined)
        return PT_JINJA_FAIL("an undefined value is no integer");
    if (json_is_integer(call->at[0]))
        return call->at[0];
    if (!(fabs(number) < 0x1p53) || !pt_jinja_spend(call->heap, (int64_t)json_string_length(call->at[0])))
        return PT_JINJA_FAIL("an integer is too large");
    return pt_jinja_keep(call->heap,
                         json_integer(end && end[strspn(end, " \t\r\n")] ? 0 : (json_int_t)number));
}

/* Tests */

#define IS(type) (1 << JSON_##type)
enum { UNDEFINED = IS(NULL) << 1, ITERABLE = IS(OBJECT) | IS(ARRAY) | IS(STRING) | UNDEFINED };

static int kind_of(const json_t *value) {
    return value == pt_jinja_undefined ? UNDEFINED : 1 << json_typeof(value);
}

static json_t *is_of_kind(const call *call) {
    return json_boolean(kind_of(call->at[0]) & call->variant);
}

static json_t *relates(const call *call) {
    static const char *const operations[] = {"==", "!=", "<", "<=", ">", ">=", "in"};
    return pt_jinja_operate(call->heap, operations[call->variant], call->at[0], call->at[1]);
}

/* The variant is the remainder. */
static json_t *leaves(const call *call) {
    json_t *rest = pt_jinja_operate(call->heap, "%", call->at[0],
                                    call->at[1] ? call->at[1] : pt_jinja_keep(call->heap, json_integer(2)));
    return rest ? json_boolean(json_number_value(rest) == call->variant) : NULL;
}

/* Functions */

static json_t *range(const call *call) {
    enum { LONGEST = 100000 }; /* as in Jinja's sandbox */
    json_int_t start = call->at[1] ? json_integer_value(call->at[0]) : 0,
               stop = json_integer_value(call->at[call->at[1] != NULL]),
               step = call->at[2] ? json_integer_value(call->at[2]) : 1;
    double count = ceil(((double)stop - (double)start) / (double)step);
    if (step == 0 || count > LONGEST || fmax(fabs((double)start), fabs((double)stop)) > 0x1p53)
        return PT_JINJA_FAIL("a range has a step, and at most %d items", LONGEST);
    json_t *list = new_list(call);
    for (int i = 0; i < count && list; i++)
        list = pt_jinja_append(call->heap, list, pt_jinja_keep(call->heap, json_integer(start + i * step)));
    return list;
}

/* The variant says whether `set` may change it. */
static json_t *make_dict(const call *call) {
    json_t *dict = pt_jinja_keep(call->heap, json_object());
    json_object_update(dict, call->at[0]);
    json_object_update(dict, call->keywords);
    if (!dict || !pt_jinja_spend(call->heap, 128 * (int64_t)json_object_size(dict)))
        return NULL;
    return !call->variant || pt_jinja_append(call->heap, call->heap->namespaces, dict) ? dict : NULL;
}

static json_t *raise_exception(const call *call) {
    return PT_JINJA_FAIL("it says: %.300s", json_string_value(call->at[0]));
}

static json_t *strftime_now(const call *call) {
    char text[256];
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    size_t size = strftime(text, sizeof text, json_string_value(call->at[0]), call->heap->now);
    return pt_jinja_keep(call->heap, json_stringn(text, size));
}

/* What the first argument must be, or is made into. */
typedef enum { ANY, A_STRING, A_DICT, AS_STRING, AS_ITEMS } subject;

typedef struct {
    pt_jinja_kind kind;
    const char *name;
    json_t *(*run)(const call *call);
    const char *parameters[MOST_PARAMETERS + 1]; /* "*" takes whatever else there is */
    int required;
    subject subject;
    int variant;
} builtin;

#define FUNCTION(name, ...)                                                                                  \
    { PT_JINJA_FUNCTION, name, __VA_ARGS__ }
#define METHOD(name, ...)                                                                                    \
    { PT_JINJA_METHOD, name, __VA_ARGS__ }
#define FILTER(name, ...)                                                                                    \
    { PT_JINJA_FILTER, name, __VA_ARGS__ }
#define TYPE_TEST(name, kinds)                                                                               \
    { PT_JINJA_TEST, name, is_of_kind, {"value"}, 1, ANY, kinds }
#define RELATION(name, index)                                                                                \
    { PT_JINJA_TEST, name, relates, {"value", "other"}, 2, ANY, index }

/* clang-format off */
static const builtin builtins[] = {
    FILTER("trim",       strip,       {"value", "chars"}, 1, AS_STRING, LEFT | RIGHT),
    FILTER("length",     length,      {"value"}, 1),
    FILTER("count",      length,      {"value"}, 1),
    FILTER("tojson",     to_json,     {"x", "ensure_ascii", "indent", "separators", "sort_keys"}, 1),
    FILTER("string",     itself,      {"value"}, 1, AS_STRING),
    FILTER("safe",       itself,      {"value"}, 1, AS_STRING),
    FILTER("list",       itself,      {"value"}, 1, AS_ITEMS),
    FILTER("int",        to_integer,  {"value"}, 1),
    FILTER("join",       join,        {"value", "d"}, 1),
    FILTER("first",      end_item,    {"seq"}, 1, AS_ITEMS, 0),
    FILTER("last",       end_item,    {"seq"}, 1, AS_ITEMS, -1),
    FILTER("reverse",    reverse,     {"value"}, 1),
    FILTER("default",    fall_back,   {"value", "default_value", "boolean"}, 1),
    FILTER("d",          fall_back,   {"value", "default_value", "boolean"}, 1),
    FILTER("upper",      change_case, {"s"}, 1, AS_STRING, LEFT | RIGHT),
    FILTER("lower",      change_case, {"s"}, 1, AS_STRING),
    FILTER("capitalize", change_case, {"s"}, 1, AS_STRING, LEFT),
    FILTER("replace",    replace,     {"s", "old", "new", "count"}, 3, AS_STRING),
    FILTER("items",      entries,     {"value"}, 1, ANY, PAIRS),
    FILTER("dictsort",   entries,     {"value"}, 1, A_DICT, SORTED_PAIRS),
    FILTER("select",     choose,      {"value", "*"}, 1, AS_ITEMS),
    FILTER("reject",     choose,      {"value", "*"}, 1, AS_ITEMS, REJECTS),
    FILTER("selectattr", choose,      {"value", "attribute", "*"}, 2, AS_ITEMS, BY_ATTRIBUTE),
    FILTER("rejectattr", choose,      {"value", "attribute", "*"}, 2, AS_ITEMS, BY_ATTRIBUTE | REJECTS),
    FILTER("map",        map,         {"value", "*"}, 1, AS_ITEMS),

    METHOD("strip",      strip,       {"self", "chars"}, 1, A_STRING, LEFT | RIGHT),
    METHOD("lstrip",     strip,       {"self", "chars"}, 1, A_STRING, LEFT),
    METHOD("rstrip",     strip,       {"self", "chars"}, 1, A_STRING, RIGHT),
    METHOD("startswith", has_affix,   {"self", "prefix"}, 2, A_STRING, LEFT),
    METHOD("endswith",   has_affix,   {"self", "suffix"}, 2, A_STRING, RIGHT),
    METHOD("split",      split,       {"self", "sep", "maxsplit"}, 1, A_STRING),
    METHOD("replace",    replace,     {"self", "old", "new", "count"}, 3, A_STRING),
    METHOD("join",       join,        {"self", "iterable"}, 2, A_STRING, 1),
    METHOD("upper",      change_case, {"self"}, 1, A_STRING, LEFT | RIGHT),
    METHOD("lower",      change_case, {"self"}, 1, A_STRING),
    METHOD("capitalize", change_case, {"self"}, 1, A_STRING, LEFT),
    METHOD("keys",       entries,     {"self"}, 1, A_DICT, KEYS),
    METHOD("values",     entries,     {"self"}, 1, A_DICT, VALUES),
    METHOD("items",      entries,     {"self"}, 1, A_DICT, PAIRS),
    METHOD("get",        get,         {"self", "key", "default"}, 2, A_DICT),

    TYPE_TEST("defined", ~UNDEFINED), TYPE_TEST("undefined", UNDEFINED), TYPE_TEST("none", IS(NULL)),
    TYPE_TEST("string", IS(STRING)), TYPE_TEST("mapping", IS(OBJECT)),
    TYPE_TEST("iterable", ITERABLE), TYPE_TEST("sequence", ITERABLE),
    TYPE_TEST("integer", IS(INTEGER)), TYPE_TEST("float", IS(REAL)),
    TYPE_TEST("number", IS(INTEGER) | IS(REAL) | IS(TRUE) | IS(FALSE)),
    TYPE_TEST("true", IS(TRUE)), TYPE_TEST("false", IS(FALSE)), TYPE_TEST("boolean", IS(TRUE) | IS(FALSE)),
    RELATION("equalto", 0), RELATION("eq", 0), RELATION("==", 0), RELATION("ne", 1), RELATION("!=", 1),
    RELATION("lt", 2), RELATION("le", 3), RELATION("gt", 4), RELATION("ge", 5), RELATION("in", 6),
    {PT_JINJA_TEST, "even", leaves, {"value"}, 1},
    {PT_JINJA_TEST, "odd", leaves, {"value"}, 1, ANY, 1},
    {PT_JINJA_TEST, "divisibleby", leaves, {"value", "num"}, 2},

    FUNCTION("range",           range,           {"start", "stop", "step"}, 1),
    FUNCTION("dict",            make_dict,       {"", "*"}),
    FUNCTION("namespace",       make_dict,       {"", "*"}, 0, ANY, true),
    FUNCTION("raise_exception", raise_exception, {"message"}, 1, AS_STRING),
    FUNCTION("strftime_now",    strftime_now,    {"format"}, 1, A_STRING),
};
/* clang-format on */

static const builtin *find(pt_jinja_kind kind, const char *name) {
    for (const builtin *row = builtins; row < builtins + PT_LENGTH(builtins); row++)
        if (row->kind == kind && strcmp(row->name, name) == 0)
            return row;
    return NULL;
}

bool pt_jinja_has_builtin(pt_jinja_kind kind, const char *name) {
    return find(kind, name) != NULL;
}

/* Whether the arguments suit the parameters. */
static bool bind_arguments(call *call, const builtin *row) {
    size_t unbound = json_array_size(call->arguments) + json_object_size(call->keywords);
    for (int i = 0; row->parameters[i]; i++) {
        if (*row->parameters[i] == '*')
            return true;
        json_t *given = json_array_get(call->arguments, (size_t)i);
        call->at[i] = given ? given : json_object_get(call->keywords, row->parameters[i]);
        unbound -= call->at[i] != NULL;
        if (!call->at[i] && i < row->required)
            return false;
    }
    return unbound == 0;
}

json_t *pt_jinja_call(pt_jinja_heap *heap, pt_jinja_kind kind, const char *name, json_t *arguments,
                      json_t *keywords) {
    const builtin *row = find(kind, name);
    if (!row)
        return PT_JINJA_FAIL("ptrain doesn't compute the %s '%.40s'",
                             kind == PT_JINJA_FILTER   ? "filter"
                             : kind == PT_JINJA_TEST   ? "test"
                             : kind == PT_JINJA_METHOD ? "method"
                                                       : "function",
                             name);
    call call = {heap, row->variant, .arguments = arguments, .keywords = keywords};
    if (!bind_arguments(&call, row))
        return PT_JINJA_FAIL("ptrain's '%s' doesn't take these arguments", name);
    json_t **first = &call.at[0];
    if ((row->subject == A_STRING && !json_is_string(*first)) ||
        (row->subject == A_DICT && !json_is_object(*first)))
        return PT_JINJA_FAIL("'%s' doesn't take %s", name, pt_jinja_type_name(*first));
    if (row->subject == AS_ITEMS && row->run != itself && row->run != end_item && !pt_jinja_is_true(*first))
        *first = pt_jinja_undefined; /* Jinja's select and map pass over None */
    if (row->subject >= AS_STRING &&
        !(*first = (row->subject == AS_STRING ? pt_jinja_str : pt_jinja_items)(heap, *first)))
        return NULL;
    return row->run(&call);
}
