#include "device/traps.h"

#include "device/blocks.h"
#include "device/memory.h"

#include <execinfo.h>
#include <signal.h>
#include <unistd.h>

static struct sigaction displaced[NSIG];

/* The signal interrupted kernel code, which holds no lock of the C library, so printing is safe. */
static void fail_kernel(int number, const void *address) {
    if (number == SIGFPE)
        blocks_abandon(cudaErrorLaunchFailure, "divided an integer by zero");
    if (number == SIGILL || number == SIGTRAP)
        blocks_abandon(cudaErrorMisalignedAddress,
                       "made a misaligned access, or tripped another sanitizer check");
    const struct allocation *allocation = memory_find(address);
    if (!allocation)
        blocks_abandon(cudaErrorIllegalAddress, "touched an address outside every allocation");
    if (allocation->freed)
        blocks_abandon(cudaErrorIllegalAddress, "touched memory that was freed");
    if (ranges_overlap(allocation->pages, allocation->page_bytes, address, 1))
        blocks_abandon(cudaErrorIllegalAddress, "touched memory of another device");
    blocks_abandon(cudaErrorIllegalAddress, "left the bounds of an allocation");
}

static void handle(int number, siginfo_t *information, void *context) {
    (void)context;
    bool from_instruction = information->si_code > 0;
    if (from_instruction && blocks_running())
        fail_kernel(number, information->si_addr);
    const struct allocation *allocation = number == SIGSEGV ? memory_find(information->si_addr) : NULL;
    if (allocation && allocation->gpu != NO_GPU) {
        static const char line[] = "simulator: host code touched device memory\n";
        ssize_t written = write(STDERR_FILENO, line, sizeof line - 1);
        (void)written;
    } else if (from_instruction) { /* the host's own fault, which no log would show otherwise */
        void *frames[32];
        backtrace_symbols_fd(frames, backtrace(frames, sizeof frames / sizeof *frames), STDERR_FILENO);
    }
    /* On return the instruction faults again, into the handler that was there before. */
    sigaction(number, &displaced[number], NULL);
    if (!from_instruction || number == SIGTRAP)
        raise(number);
}

void traps_install(void) {
    static const int numbers[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};
    /* SA_NODEFER, since the handler of a kernel's signal never returns to unblock it. */
    struct sigaction ours = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO | SA_NODEFER};
    for (size_t index = 0; index < sizeof numbers / sizeof *numbers; index++) {
        struct sigaction before;
        if (sigaction(numbers[index], &ours, &before) == 0 && before.sa_sigaction != handle)
            displaced[numbers[index]] = before;
    }
}
