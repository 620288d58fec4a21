/* Makes a process that shares its memory, and then calls exec and leaves that one behind. */
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

static char stack[1 << 16];

static int linger(void *unused) {
    struct timespec long_enough = {60};
    return syscall(SYS_nanosleep, &long_enough, NULL);
}

int main(void) {
    printf("SHARER %d\n", clone(linger, stack + sizeof stack, CLONE_VM | SIGCHLD, NULL));
    fflush(stdout);
    execl("/bin/true", "true", NULL);
}
