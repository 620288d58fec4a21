/* One thread blocks in a call that uses the watched page. The other computes, then wakes it.
   The computation is far too long to be single-stepped. */
#include "points.h"
#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/uio.h>

struct {
    Large watched;
    char buffer[4];
    struct pollfd poll;
    struct epoll_event event;
    fd_set set;
    struct mmsghdr message;
    sem_t semaphore;
    pthread_mutex_t mutex;
} page PAGE_ALIGNED;
const char *how;
int ends[2];
volatile pid_t sleeper;

void *block(void *unused) {
    char *into = (char *)page.watched.bytes;
    struct iovec piece = {page.buffer, 4};
    int epoll = epoll_create1(0);
    epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN});
    page.poll = (struct pollfd){ends[0], POLLIN};
    page.message.msg_hdr = (struct msghdr){.msg_iov = &piece, .msg_iovlen = 1};
    FD_SET(ends[0], &page.set);
    sleeper = gettid();
    if (IS("poll")) CHECK(poll(&page.poll, 1, -1) == 1 && page.poll.revents == POLLIN);
    if (IS("select")) CHECK(select(ends[0] + 1, &page.set, NULL, NULL, NULL) == 1);
    if (IS("epoll")) CHECK(epoll_wait(epoll, &page.event, 1, -1) == 1);
    if (IS("recvmsg")) CHECK(recvmsg(ends[0], &page.message.msg_hdr, MSG_PEEK) == 4);
    if (IS("recvmmsg")) CHECK(recvmmsg(ends[0], &page.message, 1, MSG_PEEK, NULL) == 1);
    if (IS("semaphore")) CHECK(!sem_wait(&page.semaphore));
    if (IS("inheriting-mutex")) CHECK(!pthread_mutex_lock(&page.mutex));
    if (IS("overwritten")) {
        CHECK(recv(ends[0], page.buffer, 4, MSG_PEEK) == 4);
        CHECK(!memcmp(page.buffer, "data", 4));
    }
    CHECK(read(ends[0], into, 4) == 4);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_mutexattr_t inheriting;
    how = argv[1];
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    sem_init(&page.semaphore, 0, 0);
    pthread_mutexattr_init(&inheriting);
    pthread_mutexattr_setprotocol(&inheriting, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&page.mutex, &inheriting);
    pthread_mutex_lock(&page.mutex);
    memcpy(page.buffer, "data", 4);
    ready();
    pthread_t thread = start(block, NULL);
    wait_until_asleep(&sleeper);
    /* Other threads are stepped while one waits for such a mutex, which is a known limit. */
    for (volatile long i = IS("inheriting-mutex") ? 100 : 5000000; i > 0; i--) {}
    memset(page.buffer, 0, 4);
    sem_post(&page.semaphore);
    pthread_mutex_unlock(&page.mutex);
    CHECK(write(ends[1], "data", 4) == 4);
    pthread_join(thread, NULL);
    done();
    printf("RESULT %s\n", (char *)page.watched.bytes);
}
