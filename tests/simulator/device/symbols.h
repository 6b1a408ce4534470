/* Finds __shared__ variables. The kernel header makes them thread-local statics, so they are in the symbol
 * table of the file that holds the kernel. A stripped file seems to have none. */
#ifndef SIMULATED_SYMBOLS_H
#define SIMULATED_SYMBOLS_H

#include <stddef.h>

struct shared_variable {
    struct shared_variable *next;
    size_t offset, bytes; /* within the file's thread-local block */
    const char *name;
    size_t source; /* tells apart the local names of different source files */
};

struct thread_locals {
    char *start; /* NULL until this thread of the host first uses a dlopened file's block */
    size_t bytes;
    const struct shared_variable *variables; /* those that are declared inside functions */
};

/* Of the loaded file that holds the code. */
struct thread_locals symbols_thread_locals(const void *code);
/* What the function's own body declares, without the functions that it calls. */
size_t symbols_static_shared_bytes(const void *function);

#endif
