/* The main thread sleeps and then polls. Another calls `tick` while it does: once, and then twice. */
#include "harm.h"
#include <poll.h>

static volatile pid_t sleeper, poller;
static int ends[2];

KEPT void tick(void) {}

static void ignore(int number) {}

static void *disturb(void *unused) {
    wait_until_asleep(&sleeper);
    tick();
    wait_until_asleep(&sleeper);
    CHECK(tgkill(getpid(), sleeper, SIGURG) == 0);
    for (int round = 0; round < 2; round++) wait_until_asleep(&poller), tick();
    wait_until_asleep(&poller);
    CHECK(write(ends[1], "x", 1) == 1);
    return NULL;
}

int main(int count, char **words) {
    begin(count, words);
    CHECK(pipe(ends) == 0 && signal(SIGURG, ignore) != SIG_ERR);
    struct pollfd *polled = memcpy(page->beside, &(struct pollfd){ends[0], POLLIN}, sizeof *polled);
    meet();
    start(disturb, NULL);
    sleeper = gettid();
    CHECK(nanosleep(&(struct timespec){1000}, NULL) == -1 && errno == EINTR);
    /* So many calls make trapline stop following them, where it has no need to. */
    for (int round = 0; round < 2000; round++) getppid();
    poller = gettid();
    CHECK(poll(polled, 1, 1000000) == 1);
    return passed();
}
