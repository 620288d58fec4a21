/* Will not be stopped by SIGINT: `block`, `ignore`, `sigwait` or `handle`. Counts what it gets.
   `spin` never sleeps, and `forever` never leaves one line. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

volatile int done, received, announce = 1;

void count_it(int number) { received++; }

void idle(void) {}

void forever(void) {
    for (write(1, "running\n", 8); !done;) received += 0;
}

int main(int count, char **words) {
    sigset_t all, pending;
    sigfillset(&all);
    int waits = !strcmp(words[1], "sigwait");
    if (waits || !strcmp(words[1], "block"))
        sigprocmask(SIG_BLOCK, &all, NULL);
    else
        signal(SIGINT, strcmp(words[1], "ignore") ? count_it : SIG_IGN);
    if (!strcmp(words[1], "forever"))
        forever();
    while (!done) {
        if (announce) {
            announce = 0;
            write(1, "running\n", 8);
        }
        if (waits)
            received += sigtimedwait(&all, NULL, &(struct timespec){0, 10000000}) > 0;
        else if (!strcmp(words[1], "spin"))
            idle();
        else
            usleep(10000);
    }
    sigpending(&pending);
    for (int number = 1; number <= SIGRTMAX; number++)
        received += sigismember(&pending, number) == 1;
    printf("RESULT %d\n", received);
    return 0;
}
