/* Threads that share locks in the page of the watched data, which each touches three times. */
#include "points.h"
#include <semaphore.h>

enum { THREADS = 3, ROUNDS = 3 };
struct {
    Large watched;
    pthread_mutex_t mutex, robust;
    pthread_cond_t changed;
    pthread_barrier_t barrier;
    sem_t shared;
    int turn, atomic, plain;
} page PAGE_ALIGNED;

void *work(void *number) {
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&page.barrier);
        for (int i = 0; i < 10; i++) __atomic_add_fetch(&page.atomic, 1, __ATOMIC_SEQ_CST);
        CHECK(!pthread_mutex_lock(&page.mutex));
        while (page.turn % THREADS != (intptr_t)number)
            CHECK(!pthread_cond_wait(&page.changed, &page.mutex));
        touch(&page.watched);
        page.turn++;
        pthread_cond_broadcast(&page.changed);
        pthread_mutex_unlock(&page.mutex);
    }
    CHECK(!sem_post(&page.shared));
    return NULL;
}

/* The kernel marks the mutex as the thread exits, outside any system call's arguments. */
void *die_holding(void *mutex) { return pthread_mutex_lock(mutex), NULL; }

int main(void) {
    pthread_t threads[THREADS];
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&page.robust, &robust);
    pthread_barrier_init(&page.barrier, NULL, THREADS);
    sem_init(&page.shared, 1, 0);
    ready();
    for (intptr_t i = 0; i < THREADS; i++) threads[i] = start(work, (void *)i);
    for (int i = 0; i < THREADS; i++) CHECK(!sem_wait(&page.shared));
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_join(threads[i], NULL));
    pthread_join(start(die_holding, &page.robust), NULL);
    CHECK(pthread_mutex_trylock(&page.robust) == EOWNERDEAD);
    done();
    printf("RESULT %d %d\n", page.turn, page.atomic);
}
