/* one_line PASSES HOW: loops that lie within one line. */
#include "../points/points.h"
#include <sys/time.h>

volatile long sum, signals, released, others_turns;
Large large PAGE_ALIGNED;

KEPT long callee(long i) { return i; }

KEPT long plain(long passes) {
    volatile long mine = 0;
    for (long i = 0; i < passes; i++) mine += i & 1 ? 2 : 0; /* plain */
    return mine; /* after plain */
}

KEPT void rare_events(long passes) {
    for (long i = 1; i <= passes; i++) if (i % (passes / 4) == 0) sum += callee(i), large.bytes[9]++; /* rare */
    done(); /* after rare */
}

KEPT void waiting(void) {
    while (!released && signals < 20) sum++; /* waiting */
    done(); /* after waiting */
}

static void *rival(void *unused) {
    for (;; others_turns++) CHECK(plain(100000) == 100000);
}

static void *herald(void *unused) {
    while (sum < 10000000) usleep(1000);
    dprintf(1, "far into the loop\n");
    return NULL;
}

static void on_timer(int number) { signals++; }

int main(int argc, char **argv) {
    const char *how = argv[2];
    long passes = atol(argv[1]);
    signal(SIGALRM, on_timer);
    ready();
    if (IS("rivals")) {
        start(rival, NULL), start(rival, NULL);
        while (!others_turns) sched_yield();
    }
    if (IS("waiting")) start(herald, NULL);
    if (IS("timer")) setitimer(ITIMER_REAL, &(struct itimerval){{0, 30000}, {0, 30000}}, NULL);
    if (IS("timer") || IS("waiting")) waiting();
    else if (IS("rare")) rare_events(passes);
    else CHECK(plain(passes) == passes);
    printf("RESULT looped\n");
}
