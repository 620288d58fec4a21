/* Threads write to their own words of one page, and call one function, all at once. */
#include "points.h"

enum { THREADS = 4, ROUNDS = 10 };
struct { volatile long words[THREADS], beside[THREADS]; } page PAGE_ALIGNED;
pthread_barrier_t barrier;

KEPT void passed(void) {}

void *work(void *number) {
    intptr_t me = (intptr_t)number;
    pthread_barrier_wait(&barrier);
    for (int round = 1; round <= ROUNDS; round++) {
        page.beside[me]++;
        page.words[me] = round;
        passed();
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&barrier, NULL, THREADS);
    for (intptr_t i = 0; i < THREADS; i++) threads[i] = start(work, (void *)i);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    done();
    printf("RESULT %ld %ld\n", page.words[0], page.beside[THREADS - 1]);
}
