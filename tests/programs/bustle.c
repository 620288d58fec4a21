/* Four threads do one thing at once, to make events collide: `bustle WHAT ROUNDS [PROGRAM]`. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

char **words;
volatile int rounds, announce;
long successes;

int is(const char *what) { return !strcmp(words[1], what); }

void visit(int round) {}

void succeed(int unused) { __atomic_add_fetch(&successes, 1, __ATOMIC_SEQ_CST); }

void *brief(void *unused) {
    succeed(0);
    return NULL;
}

void have_child(void) {
    int status;
    pid_t child = is("fork") ? fork() : vfork();
    if (child == 0) {
        visit(-1);
        _exit(7);
    }
    if (waitpid(child, &status, 0) == child && status == 7 << 8)
        succeed(0);
}

void *worker(void *next) {
    pthread_t thread;
    for (int round = 0; round < rounds; round++) {
        visit(round);
        if (__atomic_exchange_n(&announce, 0, __ATOMIC_SEQ_CST))
            write(1, "running\n", 8);
        if (is("fork") || is("vfork"))
            have_child();
        if (is("threads") && !pthread_create(&thread, NULL, brief, NULL))
            pthread_join(thread, NULL);
        if (is("signals"))
            pthread_kill(*(pthread_t *)next, SIGRTMIN + 2);
        if (is("print"))
            puts("more and more");
        if (is("exit") && round == 10)
            _exit(5);
        if (is("exec") && round == 10)
            execv(words[3], words + 3);
    }
    return NULL;
}

pthread_barrier_t gate;

/* Between the barriers every thread exists, so each signal has somewhere to go. */
void *gated(void *next) {
    pthread_barrier_wait(&gate);
    worker(next);
    pthread_barrier_wait(&gate);
    sched_yield();
    return NULL;
}

int main(int count, char **arguments) {
    pthread_t threads[4];
    words = arguments;
    rounds = atoi(words[2]);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* for kernels with Yama */
    signal(SIGRTMIN + 2, succeed);
    pthread_barrier_init(&gate, NULL, 4);
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, gated, &threads[(i + 1) % 4]);
    printf("serving as %d\n", getpid());
    fflush(stdout);
    if (is("orphans"))
        pthread_exit(NULL);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    printf("RESULT %ld\n", successes);
    return 0;
}
