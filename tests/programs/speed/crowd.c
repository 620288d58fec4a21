/* crowd THREADS: the main thread works among sleepers, of which one ticks and one answers. */
#include "../points/points.h"

volatile long ticks, turns, stop, answered;
static int questions[2], answers[2], forever[2];
static pthread_barrier_t started;

static void *sleeper(void *role) {
    char byte;
    pthread_barrier_wait(&started);
    while (role == &ticks) usleep(1000), ticks++;
    while (role == &answered && read(questions[0], &byte, 1)) answered++, write(answers[1], "", 1);
    CHECK(read(forever[0], &byte, 1) == 0);
    return NULL;
}

KEPT void converse(char byte) {
    write(questions[1], "", 1), read(answers[0], &byte, 1);
    write(questions[1], "", 1), read(answers[0], &byte, 1);
}

KEPT void count(void) {
    while (!stop)
        turns++;
}

int main(int argc, char **argv) {
    int threads = atoi(argv[1]);
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 * 1024);
    CHECK(!pipe(questions) && !pipe(answers) && !pipe(forever));
    pthread_barrier_init(&started, NULL, threads + 1);
    for (int i = 0; i < threads; i++) {
        void *role = (void *)(i == threads / 2 ? &ticks : i == threads / 3 ? &answered : NULL);
        CHECK(pthread_create(&thread, &small, sleeper, role) == 0);
    }
    pthread_barrier_wait(&started);
    ready();
    converse(0);
    count();
    done();
    printf("RESULT %ld\n", answered);
}
