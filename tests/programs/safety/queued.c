/* After a line of input it queues itself a signal, and prints what that arrives with. */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

volatile long unused[64];

static void on_signal(int number, siginfo_t *info, void *context) {
    dprintf(1, "queued %d, value %d\n", info->si_code == SI_QUEUE, info->si_value.sival_int);
}

int main(void) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* for kernels with Yama */
    sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO}, 0);
    dprintf(1, "READY\n");
    getchar();
    sigqueue(getpid(), SIGUSR1, (union sigval){42});
    return 0;
}
