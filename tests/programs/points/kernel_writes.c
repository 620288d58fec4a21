/* Has the kernel write to the start of `target` through one system call after another. */
#include "points.h"
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>

union { int word; char bytes[256]; struct pollfd poll; } target PAGE_ALIGNED;
int ends[2];
const char *volatile call;

#define CALL(name, ...) (call = #name, errno = 0, name(__VA_ARGS__), CHECK(!errno), call = "none")

void feed(const char *text) { CHECK(write(ends[1], text, 4) == 4); }

void *idle(void *unused) { return pause(), NULL; }

int main(int argc, char **argv) {
    struct iovec pieces[] = {{target.bytes + 2, 2}, {target.bytes, 2}};
    struct mmsghdr message = {{.msg_iov = pieces, .msg_iovlen = 2}};
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    if (!strcmp(argv[1], "threaded")) start(idle, NULL);
    ready();
    feed("aaaa"), CALL(read, ends[0], &target, 4);
    feed("bbbb"), CALL(readv, ends[0], pieces, 2);
    feed("cccc"), CALL(recvmsg, ends[0], &message.msg_hdr, 0);
    feed("dddd"), CALL(recv, ends[0], &target, 4, 0);
    feed("eeee"), CALL(recvmmsg, ends[0], &message, 1, 0, NULL);
    feed("ffff"), CALL(ioctl, ends[0], FIONREAD, &target);
    CALL(getcwd, target.bytes, sizeof target);
    CALL(pipe, &target.word);
    if (!fork()) _exit(77);
    CALL(wait, &target.word);
    done();
    printf("RESULT %d\n", WEXITSTATUS(target.word));
}
