/* Linked into every sanitized program, so that tests/support/leaks.supp can tell Open MPI's leaks from ours.
 */
#include <dlfcn.h>
#include <sanitizer/asan_interface.h>

/* Open MPI unloads its plug-ins before leaks are looked for, which would leave their frames without a name.
 */
int dlclose(void *library) {
    return 0;
}

/* The fast unwinder gets no further than the C library's asprintf, which both sides call. */
const char *__asan_default_options(void) { /* NOLINT(bugprone-reserved-identifier) */
    return "fast_unwind_on_malloc=0:malloc_context_size=6";
}
