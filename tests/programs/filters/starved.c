/* Works while a timer fires faster than any tracer can pass its signals on. */
#include "../harm/harm.h"
#include <sys/time.h>

static volatile long ticks;
static void tick(int number) { (void)number, ticks++; }

int main(int count, char **words) {
    sigset_t mask;
    begin(count, words);
    signal(SIGALRM, tick);
    meet();
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 20}, {0, 20}}, NULL);
    for (int index = 0; index < 100; index++) {
        __sync_fetch_and_add(&page->word, 1), pass_by(index);
        CHECK(sigprocmask(SIG_BLOCK, NULL, &mask) == 0 && !sigismember(&mask, SIGALRM));
    }
    for (volatile int index = 0; index < 5000000 || ticks < 10; index++) {}
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    CHECK(page->word == 100);
    done();
    return passed();
}
