/* `crowd LAPS`: 32 threads each pass one place and store to one array so many times. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 32 };
volatile long stores[THREADS] __attribute__((aligned(4096)));
static long laps;
static pthread_barrier_t gate;

/* A client can get a thread past `site` by moving it to `past_site`. */
__attribute__((noipa)) void pass(void) { asm volatile("site: nop\npast_site: nop"); }

static void *run(void *id) {
    pthread_barrier_wait(&gate);
    for (long lap = 1; lap <= laps; lap++) {
        pass();
        stores[(long)id] = lap;
    }
    return NULL;
}

int main(int count, char **words) {
    pthread_t threads[THREADS];
    laps = atol(words[1]);
    pthread_barrier_init(&gate, NULL, THREADS);
    for (long id = 0; id < THREADS; id++)
        pthread_create(&threads[id], NULL, run, (void *)id);
    for (long id = 0; id < THREADS; id++)
        pthread_join(threads[id], NULL);
    return 0;
}
