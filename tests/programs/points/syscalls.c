/* Makes many system calls whose memory is in the page of `page.watched`, and prints how each
   went. Some are meant to fail. */
#include "points.h"
#include <linux/futex.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/times.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/utsname.h>

struct {
    char before[PAGE];
    Large watched;
    char root[2], self[16];
    long data[128];
    int ends[2], word, other;
    socklen_t length;
    off_t offset;
    struct iovec pieces[2];
    struct mmsghdr message;
    struct sockaddr_un address;
    struct timespec brief, zero;
    struct itimerspec timer;
    struct pollfd poll;
    struct epoll_event event;
    struct sigaction action;
    sigset_t mask;
    fd_set set;
    long control[8];
} page PAGE_ALIGNED;

#define TRY(call) (errno = 0, (void)(call), printf("RESULT %s: %d\n", #call, errno))
#define SHOW(call) (errno = 0, shown = (call), printf("RESULT %s: %ld %d\n", #call, shown, errno))

void *const out = page.data;
long shown;

void files(void) {
    int file = memfd_create(page.self, 0), root = open(page.root, O_RDONLY);
    SHOW(write(file, out, 64));
    SHOW(pwritev(file, page.pieces, 2, 64));
    SHOW(pread(file, out, 64, 0));
    SHOW(preadv(file, page.pieces, 2, 0));
    SHOW(pwrite(file, page.before + PAGE - 8, 8, 0));
    SHOW(sendfile(page.ends[1], file, &page.offset, 4));
    SHOW(read(page.ends[0], out, 100));
    SHOW(copy_file_range(file, &page.offset, memfd_create("copy", 0), NULL, 4, 0));
    SHOW(fstat(file, out));
    SHOW(stat(page.root, out));
    SHOW(statx(AT_FDCWD, page.root, 0, STATX_ALL, out));
    SHOW(statfs(page.root, out));
    SHOW(access(page.root, F_OK));
    SHOW(chdir(page.root));
    SHOW(readlink(page.self, out, 1));
    TRY(getcwd(out, 100));
    TRY(syscall(SYS_getdents64, root, out, 512));
    SHOW(fcntl(file, F_GETLK, memset(out, 0, 64)));
    SHOW(futimens(file, memset(out, 0, 64)));
    SHOW(pipe2(out, 0));
    SHOW(vmsplice(((int *)out)[1], page.pieces, 2, 0));
}

void sockets(void) {
    struct msghdr *header = &page.message.msg_hdr;
    int listener = socket(AF_UNIX, SOCK_STREAM, 0), caller = socket(AF_UNIX, SOCK_STREAM, 0);
    void *address = &page.address;
    page.address.sun_family = AF_UNIX;
    page.length = sizeof page.address;
    SHOW(bind(listener, address, sizeof(sa_family_t)));
    SHOW(getsockname(listener, address, &page.length));
    listen(listener, 1);
    SHOW(connect(caller, address, page.length));
    TRY(accept(listener, address, &page.length));
    SHOW(page.length);
    page.length = 4;
    SHOW(getsockopt(caller, SOL_SOCKET, SO_TYPE, &page.word, &page.length));
    SHOW(setsockopt(page.ends[0], SOL_SOCKET, SO_PASSCRED, &page.word, 4));
    *header = (struct msghdr){.msg_iov = page.pieces, .msg_iovlen = 2};
    SHOW(sendmsg(page.ends[1], header, 0));
    SHOW(sendmmsg(page.ends[1], &page.message, 1, 0));
    SHOW(send(page.ends[1], out, 16, 0));
    SHOW(ioctl(page.ends[0], FIONREAD, &page.word));
    header->msg_control = page.control;
    header->msg_controllen = sizeof page.control;
    SHOW(recvmsg(page.ends[0], header, 0));
    SHOW(header->msg_controllen);
    SHOW(header->msg_iov == page.pieces && header->msg_control == page.control);
    SHOW(recvmmsg(page.ends[0], &page.message, 1, 0, &page.brief));
    SHOW(recvfrom(page.ends[0], out, 16, 0, address, &page.length));
}

void waits(void) {
    int epoll = epoll_create1(0), timer = timerfd_create(CLOCK_MONOTONIC, 0);
    page.poll = (struct pollfd){page.ends[1], POLLOUT};
    page.event.events = EPOLLOUT;
    FD_SET(page.ends[1], &page.set);
    SHOW(poll(&page.poll, 1, 0));
    SHOW(ppoll(&page.poll, 1, &page.zero, &page.mask));
    SHOW(page.poll.revents);
    SHOW(pselect(page.ends[1] + 1, NULL, &page.set, NULL, &page.zero, &page.mask));
    SHOW(epoll_ctl(epoll, EPOLL_CTL_ADD, page.ends[1], &page.event));
    SHOW(epoll_pwait(epoll, out, 4, 0, &page.mask));
    page.brief = page.timer.it_value = (struct timespec){0, 1000000};
    SHOW(nanosleep(&page.brief, out));
    SHOW(timerfd_settime(timer, 0, &page.timer, out));
    SHOW(timerfd_gettime(timer, out));
    SHOW(read(timer, out, 8));
    SHOW(sigtimedwait(&page.mask, out, &page.brief));
    SHOW(syscall(SYS_futex, &page.other, FUTEX_WAIT, 0, &page.brief));
    SHOW(syscall(SYS_futex, &page.other, FUTEX_WAIT_PRIVATE, 1, NULL));
    SHOW(syscall(SYS_futex, &page.other, FUTEX_WAKE, 1));
    SHOW(syscall(SYS_futex, &page.word, FUTEX_WAKE_OP, 1, 1, &page.other,
                 FUTEX_OP(FUTEX_OP_SET, 5, 0, 0)));
    SHOW(page.other);
    if (!fork()) _exit(3);
    SHOW(waitid(P_ALL, 0, out, WEXITED | WNOWAIT));
    TRY(wait4(-1, &page.word, 0, out));
    SHOW(page.word);
}

void queries(void) {
    SHOW(uname(out));
    SHOW(sysinfo(out));
    TRY(times(out));
    SHOW(getrusage(RUSAGE_SELF, out));
    SHOW(getrlimit(RLIMIT_NOFILE, out));
    SHOW(getrandom(out, 64, 0));
    SHOW(getresuid(out, out + 4, out + 8));
    SHOW(getitimer(ITIMER_REAL, out));
    SHOW(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, out));
    SHOW(clock_gettime(CLOCK_MONOTONIC, out));
    SHOW(sched_getaffinity(0, 128, out));
    SHOW(prctl(PR_GET_NAME, out));
    SHOW(sigaction(SIGUSR1, &page.action, out));
    SHOW(sigprocmask(SIG_BLOCK, &page.mask, out));
    SHOW(sigpending(out));
    SHOW(sigaltstack(NULL, out));
    TRY(signalfd(-1, &page.mask, 0));
    SHOW(mincore(&page, 2 * PAGE, out));
    SHOW(mlock(&page, 2 * PAGE));
    SHOW(munlock(&page, 2 * PAGE));
    SHOW(madvise(&page, 2 * PAGE, MADV_WILLNEED));
    SHOW(process_vm_readv(getpid(), page.pieces, 1, page.pieces + 1, 1, 0));
}

void mistakes(void) {
    int zero = open("/dev/zero", O_RDONLY);
    struct iovec bad[] = {{(void *)8, 8}, {out, 8}}, endless = {out, -1};
    SHOW(syscall(SYS_read, zero, 8, 8));
    SHOW(syscall(SYS_read, zero, out, -1L));
    SHOW(syscall(SYS_read, -1, out, 8));
    SHOW(readv(zero, bad, 2));
    SHOW(readv(zero, &endless, 1));
    SHOW(syscall(SYS_readv, zero, page.pieces, -1L));
    SHOW(syscall(SYS_recvmsg, page.ends[0], 8, 0));
    SHOW(syscall(SYS_ppoll, &page.poll, -1L, NULL, NULL));
    SHOW(syscall(SYS_munmap, &page, -1L));
    SHOW(syscall(SYS_mprotect, page.root, 8, PROT_NONE));
    SHOW(syscall(9999, out));
}

void *idle(void *unused) { return pause(), NULL; }

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "threaded")) start(idle, NULL);
    strcpy(page.root, "/");
    strcpy(page.self, "/proc/self/exe");
    page.pieces[0] = (struct iovec){out, 8};
    page.pieces[1] = (struct iovec){out + 8, 8};
    ready();
    SHOW(socketpair(AF_UNIX, SOCK_STREAM, 0, page.ends));
    files();
    sockets();
    waits();
    queries();
    mistakes();
    touch(&page.watched);
    done();
}
