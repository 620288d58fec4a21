/* gdb stops this program at the first instruction of `checkpoint`, where the registers hold its
   arguments, and goes away in the middle of something. Build it with optimization. */
#include "harm.h"
#include <setjmp.h>
#include <sys/auxv.h>

volatile long first = 11;
static volatile sig_atomic_t is_released;
static jmp_buf top_level;

static void release(int number) { is_released = 1; }

KEPT void checkpoint(long a, long b, long c, long d, long e, long f, double x, double y) {
    CHECK(a == first && b == 12 && c == 13 && d == 14 && e == 15 && f == 16);
    CHECK(x == 1.5 && y == 2.5);
}

KEPT void inner(void) {}

/* gdb calls these. */
KEPT long outer(long a, long b, long c, double x) {
    inner();
    return a + b + c + x;
}

KEPT long slow(long a, long b, long c, double x) {
    dprintf(1, "INSIDE %f\n", x);
    await_byte('r');
    return a + b + c;
}

KEPT long locking(long a, long b, long c, double x) {
    pthread_mutex_lock(&page->lock);
    dprintf(1, "INSIDE %f\n", x);
    while (!is_released) {}
    return pthread_mutex_unlock(&page->lock);
}

/* After its line, the command outlasts the time between two of trapline's looks at a call. */
KEPT long run_command(long a, long b, long c, double x) {
    pthread_mutex_lock(&page->lock);
    CHECK(system("echo INSIDE; read line; sleep 1.2") == 0);
    return pthread_mutex_unlock(&page->lock);
}

/* Interpreters report an error like this, and the call then never returns. */
KEPT long leap(long a, long b, long c, double x) {
    if (a) slow(a, b, c, x);
    longjmp(top_level, 1);
}

KEPT long stuck(long a, long b, long c, double x) {
    static pthread_mutex_t lock;
    sigset_t every;
    sigfillset(&every);
    sigprocmask(SIG_BLOCK, &every, NULL);
    dprintf(1, "INSIDE %f\n", x);
    return a ? sleep(1000) : pthread_mutex_lock(&lock) + pthread_mutex_lock(&lock);
}

KEPT long crash(long a, long b, long c, double x) { return *(volatile long *)a; }

/* This overwrites the frames that the jump has left, and waits further down the stack. */
KEPT void recover(void) {
    char filler[PAGE];
    memset(filler, 'f', sizeof filler);
    dprintf(1, "RECOVERING\n");
    await_byte('r');
    CHECK(is_filled(filler, 'f', sizeof filler));
    dprintf(1, "RECOVERED\n");
}

int main(int count, char **words) {
    /* gdb copies an instruction to the entry point for a displaced step. */
    char entry[64];
    memcpy(entry, (void *)getauxval(AT_ENTRY), sizeof entry);
    begin(count, words);
    signal(SIGUSR1, release);
    meet();
    if (setjmp(top_level))
        recover();
    else
        checkpoint(11, 12, 13, 14, 15, 16, 1.5, 2.5);
    hold();
    sigset_t blocked;
    CHECK(sigprocmask(SIG_BLOCK, NULL, &blocked) == 0 && !sigismember(&blocked, SIGTERM));
    CHECK(pthread_mutex_trylock(&page->lock) == 0);
    CHECK(memcmp(entry, (void *)getauxval(AT_ENTRY), sizeof entry) == 0);
    return passed();
}
