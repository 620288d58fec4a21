/* Threads that wait in different ways. argv[1] is the kind of the two mutexes that deadlock. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

pthread_mutex_t forks[2], abandoned = PTHREAD_MUTEX_INITIALIZER, guard = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t never = PTHREAD_COND_INITIALIZER;
pthread_barrier_t seated;
pthread_t left_thread;
int timed, started;
volatile int tids[16];

void begin(const char *name) {
    prctl(PR_SET_NAME, name);
    tids[__sync_fetch_and_add(&started, 1)] = gettid();
}

void *diner(void *argument) {
    long seat = (long)argument;
    struct timespec limit = {time(NULL) + 3600};
    pthread_mutex_lock(&forks[seat]);
    pthread_barrier_wait(&seated);
    begin(seat ? "right" : "left");
    if (timed)
        pthread_mutex_timedlock(&forks[!seat], &limit);
    else
        pthread_mutex_lock(&forks[!seat]);
    return NULL;
}

void *quitter(void *unused) { return (void *)(long)pthread_mutex_lock(&abandoned); }
void *heir(void *unused) { return begin("heir"), (void *)(long)pthread_mutex_lock(&abandoned); }
void *joiner(void *unused) { return begin("joiner"), (void *)(long)pthread_join(left_thread, NULL); }
void *sleeper(void *unused) { return begin("sleeper"), (void *)(long)sleep(3600); }

void *poller(void *unused) {
    struct epoll_event event;
    int set = epoll_create1(0);
    begin("poller");
    return (void *)(long)epoll_pwait(set, &event, 1, -1, NULL);
}

void *idler(void *unused) {
    pthread_mutex_lock(&guard);
    begin("idler");
    return (void *)(long)pthread_cond_wait(&never, &guard);
}

int is_asleep(int tid) {
    char text[512] = "";
    sprintf(text, "/proc/self/task/%d/stat", tid);
    int file = open(text, O_RDONLY);
    read(file, text, sizeof text - 1);
    close(file);
    return strstr(text, ") S ") != NULL;
}

void ready(void) {}
void worked(void) {}

int main(int argc, char **argv) {
    void *(*others[])(void *) = {heir, joiner, sleeper, poller, idler};
    const char *kind = argc > 1 ? argv[1] : "";
    pthread_mutexattr_t attributes;
    pthread_t thread;
    struct timespec used;
    char byte;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* for kernels with Yama */
    timed = !strcmp(kind, "timed");
    pthread_mutexattr_init(&attributes);
    if (!strcmp(kind, "recursive"))
        pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    if (!strcmp(kind, "robust"))
        pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    for (int i = 0; i < 2; i++)
        pthread_mutex_init(&forks[i], &attributes);
    pthread_barrier_init(&seated, NULL, 2);
    pthread_create(&thread, NULL, quitter, NULL);
    pthread_join(thread, NULL);
    pthread_create(&left_thread, NULL, diner, (void *)0);
    pthread_create(&thread, NULL, diner, (void *)1);
    for (int i = 0; i < 5; i++)
        pthread_create(&thread, NULL, others[i], NULL);
    for (int i = 0; i < 7; i++)
        while (!tids[i] || !is_asleep(tids[i]))
            usleep(1000);
    ready();
    do
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    while (!used.tv_sec && used.tv_nsec < 300000000);
    worked();
    printf("serving as %d\n", getpid());
    fflush(stdout);
    printf("RESULT read %d\n", (int)read(0, &byte, 1));
    return 0;
}
