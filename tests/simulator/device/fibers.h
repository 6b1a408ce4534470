/* Stacks that take turns on one thread. A switch saves a few registers and makes no system call. */
#ifndef SIMULATED_FIBERS_H
#define SIMULATED_FIBERS_H

#include <stddef.h>

/* A zeroed fiber stands for the thread's own stack. */
struct fiber {
    void *stack_pointer;
    void (*entry)(void);
    const void *stack; /* this and the rest are for AddressSanitizer */
    size_t stack_bytes;
    void *fake_stack;
};

/* `entry` runs at the first switch to the fiber and must not return. The stack is never given back. */
void fiber_create(struct fiber *fiber, void (*entry)(void));
/* Fastest when every call on the way to it is a tail call: each return after a switch is mispredicted. */
void fiber_switch(struct fiber *from, struct fiber *to);

#endif
