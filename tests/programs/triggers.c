/* Three threads, born one after another, each touch the same variables. `block` masks signals. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>

volatile long written, only_read = 7, accessed;
int blocks;

void visited(long id) {}

void *toucher(void *argument) {
    long id = (long)argument;
    sigset_t all, after;
    sigfillset(&all);
    if (blocks)
        pthread_sigmask(SIG_BLOCK, &all, NULL);
    visited(id);
    written = id;
    accessed = only_read + id;
    pthread_sigmask(SIG_BLOCK, NULL, &after);
    return (void *)(long)sigismember(&after, SIGTRAP);
}

int main(int count, char **words) {
    long still_blocking = 0;
    blocks = count > 1;
    for (long id = 1; id <= 3; id++) {
        pthread_t thread;
        void *result;
        pthread_create(&thread, NULL, toucher, (void *)id);
        pthread_join(thread, &result);
        still_blocking += (long)result;
    }
    printf("RESULT %ld\n", still_blocking);
    return 0;
}
