/* cmocka, and the assertions and fixtures that all tests share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "models/graph.h"
#include "runtime/io/formats/array.h"

#include <math.h>
#include <string.h>

enum { SKIPPED = 77 }; /* the exit status that CTest lists as a skip */

/* cmocka's own fail doesn't tell the analyser that it never returns. */
#define stop_test(...)                                                                                       \
    do {                                                                                                     \
        fail_msg(__VA_ARGS__);                                                                               \
        abort();                                                                                             \
    } while (0)

#define assert_ok(call)                                                                                      \
    do {                                                                                                     \
        if ((call) != PT_OK)                                                                                 \
            stop_test("%s: %s", #call, pt_error_message());                                                  \
    } while (0)

#define assert_contains(text, piece)                                                                         \
    do {                                                                                                     \
        if (!strstr((text), (piece)))                                                                        \
            stop_test("expected \"%s\" in:\n%s", (piece), (text));                                           \
    } while (0)

#define assert_error(call, expected, piece)                                                                  \
    do {                                                                                                     \
        if ((call) != (expected))                                                                            \
            stop_test("%s didn't end with status %d and \"%s\"", #call, (expected), (piece));                \
        assert_contains(pt_error_message(), (piece));                                                        \
    } while (0)

#define assert_refused(call, piece) assert_error(call, PT_REFUSED, piece)

#define assert_near(found, expected, tolerance)                                                              \
    do {                                                                                                     \
        double found_value = (found), expected_value = (expected);                                           \
        if (!(fabs(found_value - expected_value) <= (tolerance)))                                            \
            stop_test("%s is %.9g, not %.9g", #found, found_value, expected_value);                          \
    } while (0)

/* Group fixtures: the tests run in a fresh folder, which is removed after them. */
int enter_scratch_folder(void **state);
int leave_scratch_folder(void **state);

void write_bytes(const char *path, const void *bytes, size_t size);
void write_text(const char *path, const char *format, ...) PT_PRINTF(2);
/* `type` as NumPy spells it, `shape` as Python does: "<f4", "(2, 3)". */
void write_npy(const char *path, const char *type, const char *shape, const void *data, size_t size);
/* Every tensor is float32. */
typedef struct {
    const char *name;
    pt_shape shape;
    const float *values;
} test_tensor;
void write_weights(const char *path, const test_tensor *tensors, int count);
char *read_text(const char *path); /* on the heap */

/* `layers` is "name type arguments", with a semicolon between layers; `freeze` may be NULL. */
pt_status build_graph(pt_graph *graph, pt_shape input, const char *layers, const char *freeze);
/* The same, with types of the test's own beside the registry's. The list ends in NULL. */
pt_status build_graph_with(const pt_layer_type *const *types, pt_graph *graph, pt_shape input,
                           const char *layers, const char *freeze);

/* A seeded number from 0 to count - 1. */
int draw(uint64_t *state, int count);
