/* Uses signals, faults and mprotect in the way that argv[1] names. Touches `*watched` twice. */
#include "points.h"
#include <poll.h>
#include <setjmp.h>
#include <sys/time.h>

struct { Large large; volatile int beside; char rest[PAGE - 260]; } page PAGE_ALIGNED;
char alternate[16 * PAGE] PAGE_ALIGNED;
Large *watched = &page.large;
const char *how;
volatile int handled;
void *volatile fault;
sigjmp_buf escape;
sigset_t none, all;

void count(int number, siginfo_t *info, void *context) { handled++; }
void touch_in_handler(int number, siginfo_t *info, void *context) { handled++, touch(watched); }

void leave(int number, siginfo_t *info, void *context) {
    handled++, fault = info->si_addr;
    siglongjmp(escape, 1);
}

void unprotect(int number, siginfo_t *info, void *context) {
    handled++, fault = info->si_addr;
    mprotect(&page, PAGE, RW);
}

void handle(int number, void (*handler)(int, siginfo_t *, void *), int flags) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    CHECK(!sigaction(number, &action, NULL));
}

void *handler_of(int number) {
    struct sigaction action;
    CHECK(!sigaction(number, NULL, &action));
    return action.sa_sigaction;
}

int blocks(int number) {
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    return sigismember(&mask, number);
}

void *touch_with_all_blocked(void *unused) {
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    page.beside++;
    touch(watched);
    CHECK(blocks(SIGSEGV) && blocks(SIGTRAP));
    return NULL;
}

volatile int *finished;
KEPT void meddle(void) { page.beside++; }

void *meddle_with_all_blocked(void *unused) {
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    while (!*finished) meddle();
    return NULL;
}

/* Each fault or trap of the other thread resets the handler for a moment. */
void fault_beside_a_thread(void) {
    finished = calloc(1, sizeof *finished);
    handle(SIGSEGV, leave, 0);
    pthread_t thread = start(meddle_with_all_blocked, NULL);
    while (!page.beside) sched_yield();
    for (volatile int round = 0; round < 30; round++) {
        if (!sigsetjmp(escape, 1)) *(volatile int *)8 = 1;
        CHECK(handler_of(SIGSEGV) == leave && handler_of(SIGTRAP) == count);
        int status;
        if (!fork()) _exit(handler_of(SIGSEGV) != leave || handler_of(SIGTRAP) != count);
        CHECK(wait(&status) > 0 && status == 0);
    }
    *finished = 1;
    pthread_join(thread, NULL);
    handle(SIGSEGV, count, 0);
}

void wait_for_signal(void) {
    sigprocmask(SIG_BLOCK, &all, NULL);
    raise(SIGUSR1);
    CHECK((IS("ppoll") ? ppoll(NULL, 0, NULL, &none) : sigsuspend(&none)) == -1 && errno == EINTR);
    CHECK(blocks(SIGUSR1) && blocks(SIGSEGV) && blocks(SIGTRAP));
    sigprocmask(SIG_SETMASK, &none, NULL);
}

void act(void) {
    if (IS("stack") || IS("altstack")) raise(SIGUSR1);
    if (IS("sigsuspend") || IS("ppoll")) wait_for_signal();
    if (IS("blocked")) touch_with_all_blocked(NULL);
    if (IS("blocked-thread")) pthread_join(start(touch_with_all_blocked, NULL), NULL);
    if (IS("in-segv-handler") || IS("in-trap-handler")) {
        int number = IS("in-segv-handler") ? SIGSEGV : SIGTRAP;
        handle(number, touch_in_handler, 0);
        raise(number);
        CHECK(handler_of(number) == touch_in_handler && !blocks(number));
        handle(number, count, 0);
    }
    if (IS("ignored")) {
        signal(SIGSEGV, SIG_IGN), signal(SIGTRAP, SIG_IGN);
        touch(watched);
        CHECK(handler_of(SIGSEGV) == SIG_IGN && handler_of(SIGTRAP) == SIG_IGN);
        handle(SIGSEGV, count, 0), handle(SIGTRAP, count, 0);
    }
    if (IS("pending")) {
        sigprocmask(SIG_BLOCK, &all, NULL);
        raise(SIGSEGV);
        touch(watched);
        CHECK(!handled);
        sigprocmask(SIG_SETMASK, &none, NULL);
    }
    if (IS("one-shot")) {
        handle(SIGSEGV, count, SA_RESETHAND);
        raise(SIGSEGV);
        touch_with_all_blocked(NULL);
        CHECK(handler_of(SIGSEGV) == SIG_DFL);
        handle(SIGSEGV, count, 0);
    }
    if (IS("null")) {
        handle(SIGSEGV, leave, 0);
        if (!sigsetjmp(escape, 1)) *(volatile int *)8 = 1;
        CHECK(fault == (void *)8);
        touch(watched);
        handle(SIGSEGV, count, 0);
    }
    if (IS("racing")) fault_beside_a_thread(), touch(watched);
    if (IS("barrier") || IS("no-access")) {
        handle(SIGSEGV, unprotect, 0);
        CHECK(!mprotect(&page, PAGE, IS("barrier") ? PROT_READ : PROT_NONE));
        touch(watched);
        CHECK(fault == &watched->bytes[100]);
        handle(SIGSEGV, count, 0);
    }
    if (IS("mprotect")) {
        CHECK(!mprotect(&page, PAGE, PROT_READ));
        CHECK(read(open("/dev/zero", O_RDONLY), (void *)&page.beside, 4) == -1 && errno == EFAULT);
        CHECK(!mprotect(&page, PAGE, RW));
        touch(watched);
    }
    if (IS("timer")) {
        handle(SIGALRM, count, 0);
        for (int tick = 1; tick <= 40; tick++) {
            ualarm(50 * tick, 0);
            while (handled < tick) page.beside++;
        }
        touch(watched);
    }
    if (IS("crash")) {
        CHECK(!mprotect(&page, PAGE, PROT_READ));
        signal(SIGSEGV, SIG_DFL);
        page.beside = 1;
    }
}

int main(int argc, char **argv) {
    Large on_stack = {0};
    how = argv[1];
    sigfillset(&all);
    if (IS("stack") || IS("sigsuspend") || IS("ppoll")) watched = &on_stack;
    if (IS("altstack")) {
        stack_t stack = {.ss_sp = alternate, .ss_size = sizeof alternate - sizeof(Large)};
        CHECK(!sigaltstack(&stack, NULL));
        watched = (Large *)(alternate + stack.ss_size);
    }
    handle(SIGUSR1, touch_in_handler, SA_ONSTACK);
    handle(SIGSEGV, count, 0);
    handle(SIGTRAP, count, 0);
    ready();
    act();
    touch(watched);
    CHECK(handler_of(SIGSEGV) == count && handler_of(SIGTRAP) == count);
    done();
    printf("RESULT %d %d\n", handled, watched->bytes[100]);
}
