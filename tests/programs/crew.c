/* Four named threads, each with its own `mine`, call `work` a hundred times. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>

enum { WORKERS = 4, ROUNDS = 100 };

const char *names[WORKERS] = {"plain", "<#$}*&\"'>", "bad\xff\xfe\x01", "caf\xc3\xa9"};
__thread int mine = 100;
long total;
pthread_barrier_t gate;

void assembled(void) {}

void work(int id, int round) { __atomic_add_fetch(&total, round, __ATOMIC_SEQ_CST); }

void *worker(void *argument) {
    int id = (long)argument;
    mine = id + 1;
    prctl(PR_SET_NAME, names[id]);
    pthread_barrier_wait(&gate);
    pthread_barrier_wait(&gate);
    for (int round = 0; round < ROUNDS; round++)
        work(id, round);
    return NULL;
}

void joined(void) {}

int main(void) {
    pthread_t threads[WORKERS];
    pthread_barrier_init(&gate, NULL, WORKERS + 1);
    for (long id = 0; id < WORKERS; id++)
        pthread_create(&threads[id], NULL, worker, (void *)id);
    pthread_barrier_wait(&gate);
    assembled();
    pthread_barrier_wait(&gate);
    for (int id = 0; id < WORKERS; id++)
        pthread_join(threads[id], NULL);
    joined();
    printf("RESULT %ld %d\n", total, mine);
    return 0;
}
