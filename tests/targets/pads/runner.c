/* A CPU to drive over a pipe: write memory, read it, and run from given registers to a signal. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#if defined __x86_64__
#define REGISTERS(context) (context)->uc_mcontext.gregs
#define COUNT 18
#elif defined __i386__
#define REGISTERS(context) (&(context)->uc_mcontext.gregs[REG_EDI])
#define COUNT 13
#elif defined __aarch64__
#define REGISTERS(context) (context)->uc_mcontext.regs
#define COUNT 34
#else
#define REGISTERS(context) (context)->uc_mcontext.__gregs
#define COUNT 32
#endif

static volatile unsigned long own[COUNT], guest[COUNT + 1];

/* The guest's registers may hold anything, so this calls nothing. */
static void exchange(int number, siginfo_t *info, void *context)
{
    volatile unsigned long *live = (void *)REGISTERS((ucontext_t *)context);
    volatile unsigned long *out = number == SIGUSR1 ? own : guest;
    volatile unsigned long *in = number == SIGUSR1 ? guest : own;
    for (int i = 0; i < COUNT; i++) {
        out[i] = live[i];
        live[i] = in[i];
    }
    guest[COUNT] = number;
}

static void receive(volatile void *place, size_t length)
{
    for (ssize_t got; length; place += got, length -= got)
        if ((got = read(0, (void *)place, length)) <= 0)
            exit(0);
}

static void reply(volatile void *place, size_t length)
{
    if (write(1, (void *)place, length) != (ssize_t)length)
        exit(1);
}

int main(void)
{
    static char stack[1 << 17];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    struct sigaction action = {.sa_sigaction = exchange, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    int numbers[] = {SIGUSR1, SIGTRAP, SIGILL, SIGSEGV, SIGBUS, SIGFPE};
    for (int i = 0; i < 6; i++)
        sigaction(numbers[i], &action, NULL);
    for (;;) {
        struct { uint64_t verb, address, length; } request;
        receive(&request, sizeof request);
        char *place = (char *)(uintptr_t)request.address;
        switch (request.verb) {
        case 'm':
            if (mmap(place, request.length, PROT_READ | PROT_WRITE | PROT_EXEC,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != place)
                return 1;
            break;
        case 'w':
            /* qemu protects pages that it has translated, so the kernel cannot write them. */
            for (char *at = place; at < place + request.length; at++)
                *(volatile char *)at = 0;
            receive(place, request.length);
            __builtin___clear_cache(place, place + request.length);
            break;
        case 'r':
            reply(place, request.length);
            break;
        case 'x':
            receive(guest, request.length);
            raise(SIGUSR1);
            reply(guest, sizeof guest);
            break;
        }
    }
}
