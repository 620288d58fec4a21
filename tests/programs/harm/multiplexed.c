/* Threads block in calls that i386 makes through socketcall and ipc, and that a stop cuts short. */
#include "harm.h"

#ifdef __i386__
#include <linux/net.h>
#include <sys/sem.h>
#include <sys/socket.h>

enum { SEMOP = 1, SEMTIMEDOP = 4, WAITERS = 4 };
static const struct timeval an_hour = {3600, 0};
static volatile pid_t tids[WAITERS];
static int semaphore, ends[2];
static long results[WAITERS];

static void *block(void *argument) {
    long self = (long)argument;
    char byte;
    struct sembuf take = {0, -1, 0};
    struct iovec piece = {&byte, 1};
    struct msghdr message = {.msg_iov = &piece, .msg_iovlen = 1};
    long plain[] = {ends[0], (long)&byte, 1, 0}, with_header[] = {ends[0], (long)&message, 0};
    tids[self] = gettid();
    results[self] = self == 0   ? syscall(SYS_socketcall, SYS_RECV, plain)
                    : self == 1 ? syscall(SYS_socketcall, SYS_RECVMSG, with_header)
                    : self == 2 ? syscall(SYS_ipc, SEMOP, semaphore, 1, 0, &take)
                                : syscall(SYS_ipc, SEMTIMEDOP, semaphore, 1, 0, &take, &an_hour);
    return NULL;
}

int main(int count, char **words) {
    pthread_t threads[WAITERS];
    begin(count, words);
    NEED((semaphore = semget(IPC_PRIVATE, 1, 0600)) >= 0, "System V semaphores");
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    CHECK(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &an_hour, sizeof an_hour) == 0);
    for (long index = 0; index < WAITERS; index++) {
        threads[index] = start(block, (void *)index);
        wait_until_asleep(&tids[index]);
    }
    meet();
    touch(watched);
    done();
    CHECK(write(ends[1], "ab", 2) == 2 && semop(semaphore, &(struct sembuf){0, 2, 0}, 1) == 0);
    for (int index = 0; index < WAITERS; index++) pthread_join(threads[index], NULL);
    semctl(semaphore, 0, IPC_RMID);
    CHECK(results[0] == 1 && results[1] == 1);
    CHECK(results[2] == 0 && results[3] == 0);
    return passed();
}
#else
int main(void) { NEED(0, "i386"); }
#endif
