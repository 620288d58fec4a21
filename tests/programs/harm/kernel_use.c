/* kernel_use HOW: the kernel uses a guarded page outside a call's arguments or duration. */
#include "harm.h"
#include "ring.h"
#include <libgen.h>
#include <linux/aio_abi.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/uio.h>

KEPT char peek(Large *large) { return large->bytes[100]; }

static void through_ring(void) {
    int ends[2], early = HAS("submitted-before"), fixed = HAS("registered");
    int flags = HAS("by-worker") ? IOSQE_ASYNC : 0;
    int operation = fixed ? IORING_OP_READ_FIXED : IORING_OP_READ;
    struct iovec buffer = {page->beside, 5};
    char back[5];
    open_ring((HAS("no-mapping") ? NO_MMAP : 0) | (HAS("no-descriptor") ? NO_DESCRIPTOR : 0));
    CHECK(pipe(ends) == 0);
    /* trapline stops following the calls of a busy program, so it does not see the submission. */
    if (HAS("busy"))
        for (int index = 0; index < 2000; index++) getppid();
    if (early) submit(operation, flags, ends[0], page->beside, 5);
    meet();
    if (fixed)
        CHECK(syscall(SYS_io_uring_register, ring.file, IORING_REGISTER_BUFFERS, &buffer, 1) == 0);
    if (!early) submit(operation, flags, ends[0], page->beside, 5);
    CHECK(write(ends[1], "hello", 5) == 5);
    CHECK(completion() == 5 && memcmp(page->beside, "hello", 5) == 0);
    submit(IORING_OP_WRITE, flags, ends[1], page->beside, 5);
    CHECK(completion() == 5 && read(ends[0], back, 5) == 5 && memcmp(back, "hello", 5) == 0);
}

static void through_aio(char *program) {
    static char block[PAGE] PAGE_ALIGNED;
    aio_context_t context = 0;
    int file = open(dirname(program), O_TMPFILE | O_RDWR | O_DIRECT, 0600);
    memset(block, 'd', PAGE);
    NEED(write(file, block, PAGE) == PAGE && pread(file, block, 512, 0) == 512, "O_DIRECT");
    NEED(syscall(SYS_io_setup, 1, &context) == 0, "AIO");
    struct iocb request = {.aio_lio_opcode = IOCB_CMD_PREAD, .aio_fildes = file,
                           .aio_buf = (uintptr_t)page->beside, .aio_nbytes = 512};
    struct iocb *requests[] = {&request};
    struct io_event event;
    meet();
    CHECK(syscall(SYS_io_submit, context, 1, requests) == 1);
    CHECK(syscall(SYS_io_getevents, context, 1, 1, &event, NULL) == 1 && event.res == 512);
    CHECK(is_filled(page->beside, 'd', 512));
}

/* The first message fills the receiver's window, so the kernel reads the others only later. */
static void without_copying(void) {
    static char filler[1 << 15], received[3 * sizeof filler];
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), sender = socket(AF_INET, SOCK_STREAM, 0);
    NEED(!setsockopt(sender, SOL_SOCKET, SO_ZEROCOPY, &(int){1}, sizeof(int)), "MSG_ZEROCOPY");
    setsockopt(sender, SOL_SOCKET, SO_SNDBUF, &(int){1 << 18}, sizeof(int));
    setsockopt(listener, SOL_SOCKET, SO_RCVBUF, &(int){2048}, sizeof(int));
    CHECK(bind(listener, (void *)&address, size) == 0 && listen(listener, 1) == 0);
    CHECK(getsockname(listener, (void *)&address, &size) == 0);
    NEED(connect(sender, (void *)&address, size) == 0, "a loopback interface");
    int receiver = accept(listener, NULL, NULL);
    /* The guarded page holds either the data or only the header that points to it. */
    int in_header = HAS("header");
    ssize_t part = in_header ? sizeof filler : 512, all = sizeof filler + 2 * part;
    char *data = in_header ? map(2 * part, RW, ANONYMOUS, -1) : page->beside;
    struct mmsghdr *message = in_header ? (void *)page->beside : &(struct mmsghdr){0};
    memset(data, 'a', part);
    memset(data + part, 'b', part);
    CHECK(send(sender, filler, sizeof filler, 0) == sizeof filler);
    meet();
    for (int index = 0; index < 2; index++) {
        struct iovec piece = {data + part * index, part};
        *message = (struct mmsghdr){{.msg_iov = &piece, .msg_iovlen = 1}};
        if (in_header)
            CHECK(sendmmsg(sender, message, 1, MSG_ZEROCOPY) == 1 && message->msg_len == part);
        else
            CHECK(send(sender, piece.iov_base, part, MSG_ZEROCOPY) == part);
    }
    CHECK(recv(receiver, received, all, MSG_WAITALL) == all);
    CHECK(is_filled(received + sizeof filler, 'a', part));
    CHECK(is_filled(received + sizeof filler + part, 'b', part));
}

/* The pipe refers to the program's own page, so a later store shows in what is read. */
static void spliced(void) {
    int ends[2];
    char received[4];
    CHECK(pipe(ends) == 0);
    memcpy(page->beside, "abcd", 4);
    meet();
    CHECK(vmsplice(ends[1], &(struct iovec){page->beside, 2}, 1, 0) == 2);
    CHECK(vmsplice(ends[1], &(struct iovec){page->beside + 2, 2}, 1, 0) == 2);
    page->beside[3] = 'x';
    CHECK(read(ends[0], received, 4) == 4 && memcmp(received, "abcx", 4) == 0);
}

static void command_line(char *program) {
    char before[512], after[512];
    int file = open("/proc/self/cmdline", O_RDONLY), size = read(file, before, sizeof before);
    watched = (Large *)((uintptr_t)program & -sizeof(Large));
    meet();
    CHECK(size > 0 && pread(file, after, sizeof after, 0) == size && !memcmp(before, after, size));
}

/* An old size of 0 makes a second mapping of shared memory, with the rights of the first. */
static void mapped_twice(void) {
    use_page(map(PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1));
    meet();
    Page *twin = mremap(page, 0, PAGE, MREMAP_MAYMOVE);
    CHECK(twin != MAP_FAILED);
    twin->word = 7;
    CHECK(page->word == 7);
}

static char long_message[1 << 20];
static int pipe_ends[2];
static volatile pid_t sleeper;

static void *write_long_message(void *unused) {
    sleeper = gettid();
    CHECK(write(pipe_ends[1], long_message, sizeof long_message) == sizeof long_message);
    close(pipe_ends[1]);
    return NULL;
}

/* trapline gives up its own memory when a mapping fails. Waking the writer for that would make its
   call return early, with the part that fits in the pipe. */
static void long_write(void) {
    static char received[1 << 16];
    CHECK(pipe(pipe_ends) == 0);
    meet();
    read_through_pipe(page->beside);
    pthread_t writer = start(write_long_message, NULL);
    wait_until_asleep(&sleeper);
    CHECK(mmap(NULL, SIZE_MAX / 4, RW, ANONYMOUS, -1, 0) == MAP_FAILED && errno == ENOMEM);
    while (read(pipe_ends[0], received, sizeof received) > 0) {}
    pthread_join(writer, NULL);
}

static void *spoil_and_end_child(void *status) {
    wait_until_asleep(&sleeper);
    *(int *)status = -1;
    CHECK(write(pipe_ends[1], "x", 1) == 1);
    return NULL;
}

/* The kernel stores the value that the buffer had when the call began, which must not be lost. */
static void same_value(void) {
    int *status = (int *)page->beside;
    CHECK(pipe(pipe_ends) == 0);
    if (fork() == 0) {
        close(pipe_ends[1]);
        _exit(read(pipe_ends[0], &(char){0}, 1) != 1);
    }
    meet();
    pthread_t spoiler = start(spoil_and_end_child, status);
    sleeper = gettid();
    CHECK(wait(status) > 0 && *status == 0);
    pthread_join(spoiler, NULL);
}

/* The kernel emulates the functions of this page, so their stores are made in no system call. */
static void through_vsyscall(void) {
#ifdef __x86_64__
    long (*old_time)(volatile long *) = (void *)0xffffffffff600400;
    NEED(has_rights(old_time, "--x") || has_rights(old_time, "r-x"), "a kernel with vsyscall");
    meet();
    long now = old_time(&page->word);
    CHECK(now > 0 && page->word == now);
#else
    NEED(0, "x86-64");
#endif
}

int main(int count, char **words) {
    begin(count, words);
    void (*access)(Large *) = HAS("cmdline") ? (void *)peek : touch;
    if (HAS("threaded")) become_threaded();
    if (HAS("io_uring")) through_ring();
    else if (HAS("aio")) through_aio(words[0]);
    else if (HAS("zerocopy")) without_copying();
    else if (HAS("vmsplice")) spliced();
    else if (HAS("cmdline")) command_line(words[0]);
    else if (HAS("long-write")) long_write();
    else if (HAS("same-value")) same_value();
    else if (HAS("vsyscall")) through_vsyscall();
    else mapped_twice();
    access(watched);
    done();
    return passed();
}
