/* A thread waits in a call whose memory is in the watched page, while the other disturbs it. */
#include "points.h"
#include <poll.h>

struct {
    Large watched;
    char buffer[8];
    struct timespec time;
    struct pollfd poll;
} page PAGE_ALIGNED;
const char *how;
int ends[2];
volatile pid_t sleeper;
volatile int awake, handled;

void count(int number) { handled++; }

void *wait_in_call(void *unused) {
    page.time.tv_nsec = 200000000;
    page.poll = (struct pollfd){ends[0], POLLIN};
    sleeper = gettid();
    if (IS("nanosleep")) CHECK(!nanosleep(&page.time, NULL));
    else if (IS("poll")) CHECK(!poll(&page.poll, 1, 200));
    else if (IS("interrupted")) CHECK(read(ends[0], page.buffer, 4) == -1 && errno == EINTR);
    else CHECK(read(ends[0], page.buffer, 4) == 4 && !strcmp(page.buffer, "data"));
    awake = 1;
    return NULL;
}

int main(int argc, char **argv) {
    how = argv[1];
    struct sigaction action = {.sa_handler = count, .sa_flags = IS("restarted") ? SA_RESTART : 0};
    CHECK(!sigaction(SIGUSR1, &action, NULL) && !pipe(ends));
    ready();
    pthread_t thread = start(wait_in_call, NULL);
    while (!sleeper) usleep(100);
    if (IS("nanosleep") || IS("poll")) {
        do touch(&page.watched), usleep(20000);
        while (!awake);
    } else {
        wait_until_asleep(&sleeper);
        touch(&page.watched);
        wait_until_asleep(&sleeper);
        if (IS("cancelled")) pthread_cancel(thread);
        else pthread_kill(thread, SIGUSR1);
        while (!handled && !IS("cancelled")) usleep(100);
        if (IS("restarted")) CHECK(write(ends[1], "data", 4) == 4);
    }
    CHECK(!pthread_join(thread, NULL));
    done();
    puts("RESULT joined");
}
