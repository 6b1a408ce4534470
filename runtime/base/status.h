/* How the library reports failure: a status, and a message that stays with the calling thread.
 *
 * A struct is zeroed before its init or open function runs, and its destroy or close function accepts it
 * in any state from there on. A failing function therefore just returns, and its caller cleans up once. */
#pragma once

#include <stdlib.h>

/* The values are the program's exit statuses. */
typedef enum {
    PT_OK = 0,
    PT_FAILED = 1,  /* the machine or the run went wrong */
    PT_REFUSED = 2, /* the user's command, config or input is at fault */
} pt_status;

enum { PT_MESSAGE_SIZE = 2048 };

#define PT_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

const char *pt_error_message(void);
void pt_error_set(const char *format, ...) PT_PRINTF(1);
void pt_error_prefix(const char *format, ...) PT_PRINTF(1);

#define PT_FAIL(...) (pt_error_set(__VA_ARGS__), PT_FAILED)
#define PT_REFUSE(...) (pt_error_set(__VA_ARGS__), PT_REFUSED)

#define PT_TRY(call)                                                                                         \
    do {                                                                                                     \
        pt_status tried = (call);                                                                            \
        if (tried != PT_OK)                                                                                  \
            return tried;                                                                                    \
    } while (0)

/* A call's status, with "PLACE: " put before the message of a failure. */
#define PT_AT(call, ...)                                                                                     \
    __extension__({                                                                                          \
        pt_status placed = (call);                                                                           \
        placed == PT_OK ? PT_OK : (pt_error_prefix(__VA_ARGS__), placed);                                    \
    })
#define PT_TRY_AT(call, ...) PT_TRY(PT_AT(call, __VA_ARGS__))

/* Returns from the calling function unless an allocation has succeeded. */
#define PT_TRY_ALLOCATION(succeeded) PT_TRY((succeeded) ? PT_OK : PT_FAIL("out of host memory"))

/* Points `pointer` at `count` zeroed elements on the heap, or returns from the calling function. */
#define PT_NEW(pointer, count)                                                                               \
    do {                                                                                                     \
        size_t wanted = (size_t)(count);                                                                     \
        (pointer) = calloc(wanted > 0 ? wanted : 1, sizeof(__typeof__(*(pointer))));                         \
        PT_TRY_ALLOCATION(pointer);                                                                          \
    } while (0)

/* Makes room in a heap array for one element after its `count`, or returns from the calling function.
 * The capacity is implied: it is `count` rounded up to a power of two. */
#define PT_GROW(array, count)                                                                                \
    do {                                                                                                     \
        size_t held = (size_t)(count);                                                                       \
        if ((held & (held - 1)) == 0) {                                                                      \
            void *grown = realloc((array), (held > 0 ? 2 * held : 1) * sizeof(__typeof__(*(array))));        \
            PT_TRY_ALLOCATION(grown);                                                                        \
            (array) = grown;                                                                                 \
        }                                                                                                    \
    } while (0)
