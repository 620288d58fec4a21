/* Queues the signal that it is given to itself, with a value, and prints what its handler saw. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

volatile int handled, last_number, last_value;

void handler(int number, siginfo_t *info, void *context) {
    handled++;
    last_number = number;
    last_value = info->si_value.sival_int;
}

void armed(void) {}

int main(int count, char **words) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO};
    for (int number = 1; number <= SIGRTMAX; number++)
        sigaction(number, &action, NULL);
    armed();
    for (int i = 1; i < count; i++)
        sigqueue(getpid(), atoi(words[i]), (union sigval){.sival_int = 77});
    printf("RESULT %d %d %d\n", handled, last_number, last_value);
    return 0;
}
