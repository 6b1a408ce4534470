#include "device/fibers.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { STACK_BYTES = 256 << 10, STACK_GUARD_BYTES = 64 << 10 };

/* Weak, because the program may run under AddressSanitizer whether or not this file was built with it. */
__attribute__((weak)) void __sanitizer_start_switch_fiber(void **fake_stack, const void *stack, size_t bytes);
__attribute__((weak)) void __sanitizer_finish_switch_fiber(void *fake_stack, const void **stack,
                                                           size_t *bytes);

/* Pushes the registers that a callee must keep, changes stacks and pops the other fiber's. */
__attribute__((visibility("hidden"))) void switch_stacks(void **save, void *restore);

#define SWITCH_FUNCTION(body)                                                                                \
    __asm__(".pushsection .text\n.p2align 4\n.globl switch_stacks\n.hidden switch_stacks\n"                  \
            ".type switch_stacks, %function\nswitch_stacks:\n" body                                          \
            ".size switch_stacks, . - switch_stacks\n.popsection\n")

#if defined(__x86_64__)
/* Six registers, the return address, and a word that aligns the stack as a call would. It ends in a jump:
 * a `ret` would be predicted to go where the fiber that leaves was called from, which is nearly always wrong.
 */
enum { FRAME_WORDS = 8, RETURN_WORD = 6 };
SWITCH_FUNCTION("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
                "mov %rsp, (%rdi); mov %rsi, %rsp\n"
                "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; pop %rcx; jmp *%rcx\n");
#elif defined(__aarch64__)
enum { FRAME_WORDS = 20, RETURN_WORD = 1 };
SWITCH_FUNCTION("stp x29, x30, [sp, -160]!; stp x19, x20, [sp, 16]; stp x21, x22, [sp, 32]\n"
                "stp x23, x24, [sp, 48]; stp x25, x26, [sp, 64]; stp x27, x28, [sp, 80]\n"
                "stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]\n"
                "stp d14, d15, [sp, 144]; mov x2, sp; str x2, [x0]; mov sp, x1\n"
                "ldp x19, x20, [sp, 16]; ldp x21, x22, [sp, 32]; ldp x23, x24, [sp, 48]\n"
                "ldp x25, x26, [sp, 64]; ldp x27, x28, [sp, 80]; ldp d8, d9, [sp, 96]\n"
                "ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]\n"
                "ldp x29, x30, [sp], 160; ret\n");
#else
#error "The simulated device switches fibers on x86-64 and AArch64 only."
#endif

static struct fiber *leaving, *arriving;

static void arrive(void) {
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(arriving->fake_stack, &leaving->stack, &leaving->stack_bytes);
}

static void start(void) {
    arrive();
    arriving->entry();
    abort();
}

void fiber_create(struct fiber *fiber, void (*entry)(void)) {
    static size_t created;
    char *guard = mmap(NULL, STACK_GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (guard == MAP_FAILED || mprotect(guard, STACK_GUARD_BYTES, PROT_NONE) != 0) {
        perror("simulator: no stack for a kernel's thread");
        abort();
    }
    char *stack = guard + STACK_GUARD_BYTES;
    /* Staggered, or the tops of all the stacks would compete for one cache set. */
    char *top = stack + STACK_BYTES - created++ % 64 * 320;
    void (**frame)(void) = (void (**)(void))(void *)top - FRAME_WORDS;
    frame[RETURN_WORD] = start;
    *fiber =
        (struct fiber){.stack_pointer = frame, .entry = entry, .stack = stack, .stack_bytes = STACK_BYTES};
}

__attribute__((noinline)) static void switch_under_sanitizer(struct fiber *from, struct fiber *to) {
    leaving = from;
    __sanitizer_start_switch_fiber(&from->fake_stack, to->stack, to->stack_bytes);
    switch_stacks(&from->stack_pointer, to->stack_pointer);
    arrive();
}

void fiber_switch(struct fiber *from, struct fiber *to) {
    if (from == to)
        return;
    arriving = to;
    if (__sanitizer_start_switch_fiber)
        switch_under_sanitizer(from, to);
    else
        switch_stacks(&from->stack_pointer, to->stack_pointer);
}
