/* Makes so many system calls that they come to be filtered, and then one that matters. */
#include "../harm/harm.h"
#include <dlfcn.h>
#include <setjmp.h>
#include <spawn.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/uio.h>

#define WORD ((char *)watched->bytes + 96)
typedef long Reader(int file, void *buffer, size_t size);
static int ends[2];
static volatile pid_t sleeper;

static char word[] = "12345678";
static void send_word(void) { CHECK(write(ends[1], word, 8) == 8); }

#if defined __x86_64__
#define ROOM "mov %rdx, %rdx\n"
#define BRANCHES "xor %eax, %eax\n cmp $7, %rdx\n ja 1f\n mov $110, %eax\n 1: syscall\n ret\n"
#define READ "xor %eax, %eax\n syscall\n ret\n"
#elif defined __aarch64__
#define ROOM ""
#define BRANCHES "mov x8, #63\n tbnz x2, #3, 1f\n mov x8, #173\n 1: svc #0\n ret\n"
#define READ "mov x8, #63\n svc #0\n ret\n"
#else
#define ROOM ""
#define BRANCHES "li a7, 63\n bnez a2, 1f\n li a7, 173\n 1: ecall\n ret\n"
#define READ "li a7, 63\n ecall\n ret\n"
#endif
#define FUNCTION(name, body) \
    Reader name;             \
    asm(".text\n.balign 32\n.globl " #name "\n" #name ":\n" body)
#define WITH_TABLE(body) ".cfi_startproc\n" body ".cfi_endproc\n"
FUNCTION(read_plainly, WITH_TABLE(ROOM READ));
FUNCTION(read_without_room, WITH_TABLE(READ));
FUNCTION(read_without_table, READ);
/* A branch leads straight to the call, with another number than the one before it. */
FUNCTION(read_by_branch, WITH_TABLE(BRANCHES));
#ifdef __x86_64__
FUNCTION(read_in_32_bits, WITH_TABLE("push %rbx\n mov %edi, %ebx\n mov %esi, %ecx\n mov $3, %eax\n"
                                     "int $0x80\n pop %rbx\n ret\n"));
#endif

/* It lasts long enough for filters that have been dropped to come back. With "all-code"
   it makes calls from here too, so that the program's own code gets filters. */
static void be_busy(void) {
    struct timeval start, now, spent;
    gettimeofday(&start, NULL);
    for (long calls = 0; calls < (HAS("all-code") ? 15000 : 1000) || spent.tv_usec < 20000; calls++) {
        getppid();
        if (HAS("all-code")) read_by_branch(-1, NULL, 0), read_by_branch(-1, NULL, 8);
        gettimeofday(&now, NULL);
        timersub(&now, &start, &spent);
        if (spent.tv_sec) spent.tv_usec = 999999;
    }
}

static Reader *generated(void) {
    char *code = map(PAGE, HAS("writable") ? RWX : RW, ANONYMOUS, -1);
    if (HAS("writable")) be_busy();
    memcpy(code, read_plainly, 32);
    __builtin___clear_cache(code, code + 32);
    if (!HAS("writable")) CHECK(mprotect(code, PAGE, RX) == 0);
    if (HAS("busy-again")) be_busy();
    return (Reader *)code;
}

static long through_syscall(int file, void *buffer, size_t size) {
    return syscall(SYS_read, file, buffer, size);
}

static long through_vector(int file, void *buffer, size_t size) {
    char first[3];
    struct iovec pieces[] = {{first, 3}, {buffer, size - 3}};
    struct mmsghdr messages[2] = {{.msg_hdr.msg_iov = pieces, .msg_hdr.msg_iovlen = 1},
                                  {.msg_hdr.msg_iov = pieces + 1, .msg_hdr.msg_iovlen = 1}};
    if (HAS("recvmmsg")) return recvmmsg(file, messages, 2, 0, NULL) * 4;
    messages->msg_hdr.msg_iovlen = 2;
    return HAS("readv") ? readv(file, pieces, 2) : recvmsg(file, &messages->msg_hdr, 0);
}

static long through_stdio(int file, void *buffer, size_t size) {
    FILE *stream = fdopen(file, "rc");
    setvbuf(stream, NULL, _IONBF, 0);
    return fread(buffer, 1, size, stream);
}

static void refill(int number) { (void)number, send_word(); }

/* The handler returns to the instruction of the call, which is past its filter. */
static long restarted(int file, void *buffer, size_t size) {
    char unwanted[8];
    CHECK(read(file, unwanted, 8) == 8);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = refill, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 200000}, NULL);
    return read(file, buffer, size);
}

static void be_busy_and_refill(int number) { ready(), be_busy(), refill(number); }

/* The test sets its watchpoint in this handler, whose beginning trapline has not followed. */
static void restart_after_unseen_handler(void) {
    stack_t alternate = {.ss_sp = map(16 * PAGE, RW, ANONYMOUS, -1), .ss_size = 15 * PAGE + 2048};
    if (HAS("frame")) watched = (Large *)((char *)alternate.ss_sp + alternate.ss_size);
    struct sigaction action = {.sa_handler = be_busy_and_refill,
                               .sa_flags = SA_RESTART | SA_ONSTACK};
    CHECK(sigaltstack(&alternate, NULL) == 0 && sigaction(SIGALRM, &action, NULL) == 0);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 200000}, NULL);
    CHECK(read(ends[0], WORD, 8) == 8);
    done();
    _exit(passed());
}

static Reader *reader(void) {
    if (HAS("syscall")) return through_syscall;
    if (HAS("readv") || HAS("recvmsg") || HAS("recvmmsg")) return through_vector;
    if (HAS("stdio")) return through_stdio;
    if (HAS("restarted")) return restarted;
    if (HAS("own")) return read_plainly;
    if (HAS("no-room")) return read_without_room;
    if (HAS("no-table")) return read_without_table;
    if (HAS("generated")) return generated();
    if (HAS("library")) {
        Reader *found = dlsym(dlopen(getenv("LIBRARY"), RTLD_NOW), "read_plainly");
        if (HAS("busy-again")) be_busy();
        return found;
    }
    if (HAS("by-branch")) return read_by_branch;
#ifdef __x86_64__
    if (HAS("int80")) return read_in_32_bits;
#endif
    return (Reader *)read;
}

KEPT void cause(void) {
    Reader *chosen = reader();
    send_word();
    CHECK(chosen(ends[0], WORD, 8) == 8);
}

static void make_everyday_calls(void) {
    char buffer[8];
    for (int round = 0; round < 5000; round++) {
        sigset_t some;
        sigemptyset(&some), sigaddset(&some, SIGUSR1), sigprocmask(SIG_BLOCK, &some, NULL);
        send_word();
        CHECK((round % 2 ? through_vector : through_syscall)(ends[0], buffer, 8) == 8);
        CHECK(munmap(map(1 << 20, RW, ANONYMOUS, -1), 1 << 20) == 0);
        CHECK(close(open("/", O_RDONLY)) == 0);
        sigset_t all;
        sigfillset(&all), sigprocmask(SIG_SETMASK, &all, &some);
        sigprocmask(SIG_SETMASK, &some, NULL);
    }
}

static volatile int faults;
static void count_fault(int number) { (void)number, faults++; }

static void meet_points(void) {
    send_word();
    CHECK(read(ends[0], page->beside, 8) == 8);
    page->word++;
    pass_by(1);
}

static void meet_points_in_handler(int number) { (void)number, meet_points(); }

static void check_mask(int blocked, int unblocked) {
    sigset_t mask;
    struct sigaction action;
    meet_points();
    sigprocmask(SIG_BLOCK, NULL, &mask);
    CHECK(sigismember(&mask, blocked) && !sigismember(&mask, unblocked));
    CHECK(sigaction(SIGSEGV, NULL, &action) == 0 && action.sa_handler == count_fault);
    CHECK(sigaction(SIGSYS, NULL, &action) == 0 && action.sa_handler == SIG_IGN);
}

static void keep_masks(void) {
    Reader *chosen = generated();
    struct sigaction blocking_all = {.sa_handler = meet_points_in_handler};
    sigfillset(&blocking_all.sa_mask);
    sigaction(SIGUSR1, &blocking_all, NULL), signal(SIGSEGV, count_fault), signal(SIGSYS, SIG_IGN);
    int numbers[] = {SIGTRAP, SIGSEGV, SIGSYS, SIGUSR2, SIGTRAP};
    for (int index = 0; index < 4; index++) {
        sigset_t one;
        sigemptyset(&one), sigaddset(&one, numbers[index]), sigprocmask(SIG_SETMASK, &one, NULL);
        check_mask(numbers[index], numbers[index + 1]);
        raise(SIGUSR1);
        CHECK(chosen(-1, NULL, 0) == -EBADF);
        check_mask(numbers[index], numbers[index + 1]);
    }
    sigset_t all, none;
    sigfillset(&all), sigemptyset(&none);
    for (int round = 0; round < 3; round++) {
        sigprocmask(SIG_SETMASK, &none, NULL), raise(SIGUSR1), meet_points();
        sigprocmask(SIG_SETMASK, &all, NULL);
        check_mask(SIGTRAP, SIGKILL), check_mask(SIGSEGV, SIGKILL);
        sigprocmask(SIG_SETMASK, &none, NULL);
        sigaddset(&none, SIGUSR2), sigprocmask(SIG_BLOCK, &none, NULL);
        check_mask(SIGUSR2, SIGTRAP), check_mask(SIGUSR2, SIGSEGV);
    }
    CHECK(faults == 0);
}

enum { LONG = 1 << 20 };
static char sent[LONG], received[LONG];

static void *transfer(void *unused) {
    struct iovec halves[] = {{sent, LONG / 2}, {sent + LONG / 2, LONG / 2}};
    be_busy();
    struct msghdr whole = {.msg_iov = &(struct iovec){received, LONG}, .msg_iovlen = 1};
    int file = memfd_create("sent", 0);
    CHECK(pwrite(file, sent, LONG, 0) == LONG);
    if (HAS("timeout")) setsockopt(ends[1], SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){600}, 16);
    sleeper = gettid();
    if (HAS("sendfile")) CHECK(sendfile(ends[1], file, NULL, LONG) == LONG);
    else if (HAS("recvmsg")) CHECK(recvmsg(ends[0], &whole, MSG_WAITALL) == LONG);
    else if (HAS("waitall")) CHECK(recv(ends[0], received, LONG, MSG_WAITALL) == LONG);
    else CHECK((HAS("writev") ? writev(ends[1], halves, 2) : write(ends[1], sent, LONG)) == LONG);
    return unused;
}

/* Each use of the guarded page stops the other thread, which has moved a part of its bytes. */
static void transfer_whole(void) {
    for (int index = 0; index < LONG; index++) sent[index] = index % 251;
    pthread_t other = start(transfer, NULL);
    for (long moved = 0, count; moved < LONG; moved += count) {
        if (!HAS("waitall") && moved < LONG / 2) wait_until_asleep(&sleeper);
        count = HAS("waitall") ? write(ends[1], sent + moved, LONG / 16)
                               : read(ends[0], received + moved, LONG / 16);
        CHECK(count > 0);
        page->word++;
    }
    pthread_join(other, NULL);
    CHECK(memcmp(sent, received, LONG) == 0);
}

static void *read_for_ever(void *unused) {
    be_busy();
    sleeper = gettid();
    CHECK(read(ends[0], received, 8) == 8);
    return unused;
}

static void cancel_sleeper(void) {
    void *result;
    pthread_t other = start(read_for_ever, NULL);
    wait_until_asleep(&sleeper);
    CHECK(pthread_cancel(other) == 0 && pthread_join(other, &result) == 0);
    CHECK(result == PTHREAD_CANCELED);
}

static void have_children(void) {
    int status;
    pid_t child = fork();
    if (child == 0) meet_points(), _exit(munmap(map(PAGE, RX, ANONYMOUS, -1), PAGE));
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    be_busy();
    CHECK(posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, NULL) == 0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void let_child_write(void) {
    int status;
    if (fork() == 0) usleep(HAS("for-ever") ? 500000 : 0), *WORD = 1, _exit(0);
    CHECK(HAS("for-ever") || wait(&status) > 0);
    while (HAS("for-ever") && !never) getppid();
}

/* As in a worker that PostgreSQL forks from a handler, the frame stays on the stack for good. */
static void work_in_handler(int number) {
    meet(), be_busy(), make_everyday_calls(), done();
    _exit(passed() + number - SIGALRM);
}

static jmp_buf outside;
static void jump_out(int number) { siglongjmp(outside, number); }

int main(int count, char **words) {
    begin(count, words);
    CHECK((HAS("pipe") ? pipe(ends) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends)) == 0);
    if (HAS("shared")) use_page(map(PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1));
    if (HAS("threaded")) become_threaded();
    if (HAS("never-returns")) signal(SIGALRM, work_in_handler), raise(SIGALRM);
    if (HAS("in-handler")) restart_after_unseen_handler();
    meet();
    if (HAS("longjmp") && !sigsetjmp(outside, 1)) signal(SIGUSR1, jump_out), raise(SIGUSR1);
    be_busy();
    if (HAS("everyday")) make_everyday_calls();
    else if (HAS("masks")) keep_masks();
    else if (HAS("transfer")) transfer_whole();
    else if (HAS("cancel")) cancel_sleeper();
    else if (HAS("children")) have_children();
    else if (HAS("maps")) CHECK(has_rights(page, "rw-"));
    else if (HAS("shared")) let_child_write();
    else if (HAS("faults")) while (!never) page->word++, pass_by(1);
    else if (HAS("calls")) while (!never) getppid();
    if (!HAS("everyday") && !HAS("shared")) cause();
    done();
    hold();
    return passed();
}
