/* Real-time signals arrive once and in order, though there is no room to queue one again. */
#include "harm.h"

enum { SIGNALS = 20 };
static volatile int received;

static void receive(int number, siginfo_t *info, void *context) {
    CHECK(info->si_value.sival_int == received++);
}

int main(int count, char **words) {
    begin(count, words);
    sigset_t ours;
    sigemptyset(&ours);
    sigaddset(&ours, SIGRTMIN);
    sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = receive, .sa_flags = SA_SIGINFO}, NULL);
    sigprocmask(SIG_BLOCK, &ours, NULL);
    for (int index = 0; index < SIGNALS; index++)
        CHECK(sigqueue(getpid(), SIGRTMIN, (union sigval){index}) == 0);
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_SIGPENDING, &limit) == 0);
    CHECK(setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){0, limit.rlim_max}) == 0);
    meet();
    sigprocmask(SIG_UNBLOCK, &ours, NULL);
    CHECK(setrlimit(RLIMIT_SIGPENDING, &limit) == 0);
    while (received < SIGNALS) sched_yield();
    touch(watched);
    done();
    return passed();
}
