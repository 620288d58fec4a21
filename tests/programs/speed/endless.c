/* endless [timer]: spin through hot() until `stop` is set, or until enough timer signals came. */
#include "../points/points.h"
#include <execinfo.h>
#include <sys/time.h>

extern char __executable_start[], etext[];
volatile long stop, announce, signals, spinning, never, turns;

KEPT long hot(long i) { return i + 1; }

KEPT void spin(void) {
    long mine = 0;
    for (spinning = 1; !stop; turns++) {
        mine = hot(mine);
        if (announce && mine % 4096 == 0) announce = 0, dprintf(1, "spinning\n");
    }
    spinning = 0;
    CHECK(mine == turns);
}

/* Frames: this handler, the kernel's trampoline, what was interrupted, and its callers. */
static void on_timer(int number) {
    void *frames[16];
    if (!spinning) return;
    CHECK(backtrace(frames, 16) > 4);
    CHECK(__executable_start <= (char *)frames[2] && (char *)frames[2] < etext);
    stop = ++signals >= 200;
}

int main(int argc, char **argv) {
    void *frame;
    backtrace(&frame, 1); /* loads the unwinder */
    signal(SIGPROF, on_timer);
    signal(SIGALRM, on_timer);
    ready();
    if (argc > 1) setitimer(ITIMER_REAL, &(struct itimerval){{0, 3000}, {0, 3000}}, NULL);
    spin();
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    done();
    printf("RESULT spun\n");
}
