/* Each thread blocks in a call that a stop would fail with EINTR. A line of input ends them all. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { CALLS = 8 };
volatile long unused[64];
static int pair[2], spliced[2], pipe_ends[2], poller, semaphores, listener;
static sigset_t awaited;
static struct sockaddr_un address = {AF_UNIX};
static socklen_t address_size = sizeof address;

static int with_timeout(int socket, int option) {
    setsockopt(socket, SOL_SOCKET, option, &(struct timeval){3600}, sizeof(struct timeval));
    return socket;
}

static int call_listener(void) {
    int caller = with_timeout(socket(AF_UNIX, SOCK_STREAM, 0), SO_SNDTIMEO);
    return connect(caller, (struct sockaddr *)&address, address_size);
}

static void listen_with_full_queue(void) {
    listener = socket(AF_UNIX, SOCK_STREAM, 0);
    bind(listener, (struct sockaddr *)&address, sizeof address.sun_family);
    getsockname(listener, (struct sockaddr *)&address, &address_size);
    listen(listener, 0);
    call_listener();
}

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
    case 5: return call_listener();
    case 6: return splice(with_timeout(spliced[0], SO_RCVTIMEO), NULL, pipe_ends[1], NULL, 1, 0);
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
    with_timeout(pair[0], SO_RCVTIMEO);
    socketpair(AF_UNIX, SOCK_STREAM, 0, spliced);
    pipe(pipe_ends);
    listen_with_full_queue();
    poller = epoll_create1(0);
    epoll_ctl(poller, EPOLL_CTL_ADD, pair[0], &(struct epoll_event){EPOLLIN});
    semaphores = semget(IPC_PRIVATE, 1, 0600);
    for (long which = 0; which < CALLS; which++)
        pthread_create(&threads[which], NULL, run, (void *)which);
    write(1, "READY\n", 6);
    getchar();
    write(pair[1], "ab", 2);
    write(spliced[1], "a", 1);
    accept(listener, NULL, NULL);
    kill(getpid(), SIGUSR1);
    semop(semaphores, &(struct sembuf){0, 1, 0}, 1);
    for (int which = 0; which < CALLS; which++)
        pthread_join(threads[which], NULL);
    return semctl(semaphores, 0, IPC_RMID);
}
