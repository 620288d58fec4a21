/* Something to attach to. Two threads tick until a line arrives on standard input. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

__thread int mine = 100;
volatile long ticks[3];
volatile int done, announce, interrupts;
pthread_barrier_t gate;

void count_interrupt(int number) { interrupts++; }

void tick(int id) { ticks[id]++; }

void *ticker(void *argument) {
    mine = (long)argument;
    pthread_barrier_wait(&gate);
    while (!done) {
        if (mine == 1 && announce) {
            announce = 0;
            write(1, "running\n", 8);
        }
        tick(mine);
        usleep(5000);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[2];
    char byte;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* for kernels with Yama */
    signal(SIGINT, count_interrupt);
    pthread_barrier_init(&gate, NULL, 3);
    for (long id = 1; id <= 2; id++)
        pthread_create(&threads[id - 1], NULL, ticker, (void *)id);
    pthread_barrier_wait(&gate);
    printf("serving as %d\n", getpid());
    fflush(stdout);
    int got = read(0, &byte, 1);
    done = 1;
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    tick(0);
    printf("RESULT read %d, interrupts %d\n", got, interrupts);
    return 0;
}
