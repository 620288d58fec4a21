/* Each thread blocks in a call that a stop would fail with EINTR. A line of input ends them all. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <unistd.h>

enum { CALLS = 6 };
volatile long unused[64];
static int pair[2], poller, semaphores;
static sigset_t awaited;

static long block(long which) {
    struct epoll_event event;
    struct timespec hour = {3600};
    char byte;
    switch (which) {
    case 0: return epoll_wait(poller, &event, 1, -1);
    case 1: return epoll_pwait(poller, &event, 1, 3600000, &awaited);
    case 2: return sigtimedwait(&awaited, NULL, &hour);
    case 3: return semtimedop(semaphores, &(struct sembuf){0, -1, 0}, 1, &hour);
    case 4: return recv(pair[0], &byte, 1, MSG_PEEK);
    default: return read(pair[0], &byte, 1);
    }
}

static void *run(void *which) {
    printf("call %ld: %s\n", (long)which, block((long)which) < 0 ? "FAILED" : "returned");
    return NULL;
}

int main(void) {
    pthread_t threads[CALLS];
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* for kernels with Yama */
    sigaddset(&awaited, SIGUSR1);
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){3600}, sizeof(struct timeval));
    poller = epoll_create1(0);
    epoll_ctl(poller, EPOLL_CTL_ADD, pair[0], &(struct epoll_event){EPOLLIN});
    semaphores = semget(IPC_PRIVATE, 1, 0600);
    for (long which = 0; which < CALLS; which++)
        pthread_create(&threads[which], NULL, run, (void *)which);
    write(1, "READY\n", 6);
    getchar();
    write(pair[1], "ab", 2);
    kill(getpid(), SIGUSR1);
    semop(semaphores, &(struct sembuf){0, 1, 0}, 1);
    for (int which = 0; which < CALLS; which++)
        pthread_join(threads[which], NULL);
    return semctl(semaphores, 0, IPC_RMID);
}
