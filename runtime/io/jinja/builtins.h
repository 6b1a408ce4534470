/* The functions, methods, filters and tests that a template can call. */
#pragma once

#include "runtime/io/jinja/parser.h"
#include "runtime/io/jinja/values.h"

/* But for a function, the first argument is the subject. */
json_t *pt_jinja_call(pt_jinja_heap *heap, pt_jinja_kind kind, const char *name, json_t *arguments,
                      json_t *keywords);
bool pt_jinja_has_builtin(pt_jinja_kind kind, const char *name);
