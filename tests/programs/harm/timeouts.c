/* timeouts CALL: one thread waits for a timeout, and the other calls `tick` until it has ended. */
#include "harm.h"
#include <linux/aio_abi.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <termios.h>
#include <time.h>

/* The kernel counts a socket's timeout in ticks of its clock, so that may be one tick short. */
enum { MILLISECONDS = 150, LONGEST_TICK = 10, EPOLL_PWAIT2 = 441 };
static const struct timespec timeout = {0, MILLISECONDS * 1000000};
static volatile int ended;

KEPT void tick(void) {}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

#define TIMES_OUT(condition, slack)                        \
    do {                                                   \
        double began = now();                              \
        CHECK(condition);                                  \
        CHECK(now() - began >= MILLISECONDS - (slack));    \
    } while (0)

static int take_semaphore(int semaphore) {
    int result = semtimedop(semaphore, &(struct sembuf){0, -1, 0}, 1, &timeout), error = errno;
    semctl(semaphore, 0, IPC_RMID);
    return result == -1 ? error : 0;
}

static void wait_on_socket(int option) {
    static char bytes[PAGE];
    int ends[2];
    struct timeval limit = {0, MILLISECONDS * 1000};
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    CHECK(setsockopt(ends[0], SOL_SOCKET, option, &limit, sizeof limit) == 0);
    if (option == SO_RCVTIMEO) {
        TIMES_OUT(recv(ends[0], bytes, 1, 0) == -1 && errno == EAGAIN, LONGEST_TICK);
    } else {
        setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){PAGE}, sizeof(int));
        while (send(ends[0], bytes, PAGE, MSG_DONTWAIT) > 0) {}
        TIMES_OUT(write(ends[0], bytes, 1) == -1 && errno == EAGAIN, LONGEST_TICK);
    }
}

/* A terminal counts its timeout in tenths of a second. */
static void wait_on_terminal(void) {
    struct termios modes;
    int master = posix_openpt(O_RDWR | O_NOCTTY);
    NEED(master >= 0 && grantpt(master) == 0 && unlockpt(master) == 0, "a pseudo-terminal");
    int terminal = open(ptsname(master), O_RDWR | O_NOCTTY);
    CHECK(tcgetattr(terminal, &modes) == 0);
    cfmakeraw(&modes);
    modes.c_cc[VMIN] = 0;
    modes.c_cc[VTIME] = (MILLISECONDS + 99) / 100;
    CHECK(tcsetattr(terminal, TCSANOW, &modes) == 0);
    TIMES_OUT(read(terminal, &(char){0}, 1) == 0, LONGEST_TICK);
}

static void *wait_it_out(void *unused) {
    struct epoll_event event;
    int poller = epoll_create1(0);
    if (HAS("sigtimedwait")) {
        sigset_t set;
        sigemptyset(&set);
        sigaddset(&set, SIGUSR1);
        TIMES_OUT(sigtimedwait(&set, NULL, &timeout) == -1 && errno == EAGAIN, 0);
    } else if (HAS("semtimedop")) {
        int semaphore = semget(IPC_PRIVATE, 1, 0600);
        NEED(semaphore >= 0, "System V semaphores");
        TIMES_OUT(take_semaphore(semaphore) == EAGAIN, LONGEST_TICK);
    } else if (HAS("epoll_wait")) {
        TIMES_OUT(epoll_wait(poller, &event, 1, MILLISECONDS) == 0, 0);
    } else if (HAS("epoll_pwait2")) {
        struct timespec none = {0};
        NEED(syscall(EPOLL_PWAIT2, poller, &event, 1, &none, NULL, 0) == 0, "epoll_pwait2");
        TIMES_OUT(syscall(EPOLL_PWAIT2, poller, &event, 1, &timeout, NULL, 0) == 0, 0);
    } else if (HAS("io_getevents")) {
        aio_context_t context = 0;
        struct io_event result;
        NEED(syscall(SYS_io_setup, 1, &context) == 0, "AIO");
        TIMES_OUT(syscall(SYS_io_getevents, context, 1, 1, &result, &timeout) == 0, 0);
    } else if (HAS("poll")) {
        TIMES_OUT(poll(NULL, 0, MILLISECONDS) == 0, 0);
    } else if (HAS("nanosleep")) {
        TIMES_OUT(nanosleep(&timeout, NULL) == 0, 0);
    } else if (HAS("VTIME")) {
        wait_on_terminal();
    } else {
        wait_on_socket(HAS("SO_RCVTIMEO") ? SO_RCVTIMEO : SO_SNDTIMEO);
    }
    ended = 1;
    return NULL;
}

int main(int count, char **words) {
    begin(count, words);
    meet();
    pthread_t waiter = start(wait_it_out, NULL);
    do tick();
    while (!ended);
    pthread_join(waiter, NULL);
    done();
    return passed();
}
