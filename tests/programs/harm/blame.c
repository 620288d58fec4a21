/* blame shared|process_vm_writev|proc-mem|brk|mmap|io_uring: watched memory changes in `cause`,
   though no instruction or call of this process writes to it. */
#include "harm.h"
#include "ring.h"
#include <sys/socket.h>
#include <sys/uio.h>

static int ends[2];

/* Unlike process_vm_writev, this gets past a guard. It waits for the parent to be asleep. */
static void write_through_proc(pid_t parent) {
    char path[64], text[256] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", parent);
    int file = open(path, O_RDONLY);
    while (!strstr(text, ") S ")) CHECK(pread(file, text, sizeof text - 1, 0) > 0);
    snprintf(path, sizeof path, "/proc/%d/mem", parent);
    file = open(path, O_WRONLY);
    NEED(pwrite(file, "\1", 1, (uintptr_t)&watched->bytes[100]) == 1, "a writable /proc/PID/mem");
}

/* trapline does not know what this call may write, and it never returns. */
static void *wait_on_futexes(void *tid) {
    enum { FUTEX_WAITV = 449, PRIVATE_32_BITS = 128 | 2 };
    uint32_t word = 0;
    struct { uint64_t value, address; uint32_t flags, reserved; } waiter = {
        .address = (uintptr_t)&word, .flags = PRIVATE_32_BITS};
    *(volatile pid_t *)tid = gettid();
    NEED(syscall(FUTEX_WAITV, &waiter, 1, 0, NULL, 0) == 0 || errno != ENOSYS, "futex_waitv");
    CHECK(!"the wait has ended");
    return NULL;
}

static void start_writer(void) {
    pid_t parent = getpid();
    char byte = 1;
    if (fork()) return;
    close(ends[0]);
    struct iovec from = {&byte, 1}, to = {(void *)&watched->bytes[100], 1};
    if (read(ends[1], &byte, 1) != 1) _exit(0);
    if (HAS("shared"))
        watched->bytes[100] = byte;
    else if (HAS("proc-mem"))
        write_through_proc(parent);
    else
        NEED(process_vm_writev(parent, &from, 1, &to, 1, 0) == 1, "process_vm_writev");
    CHECK(write(ends[1], &byte, 1) == 1);
    /* SIGCHLD could wake the sleeper, so the writer stays until its parent has gone. */
    _exit(HAS("sleeper") && read(ends[1], &byte, 1) != 0);
}

KEPT void cause(void) {
    char byte = 1;
    if (HAS("brk")) {
        CHECK(sbrk(4 * PAGE) != (void *)-1);
    } else if (HAS("mmap")) {
        CHECK(mmap(page, PAGE, RW, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == page);
    } else if (HAS("io_uring")) {
        CHECK(write(ends[0], &byte, 1) == 1 && completion() == 1);
    } else {
        CHECK(write(ends[0], &byte, 1) == 1 && read(ends[0], &byte, 1) == 1);
    }
}

KEPT void innocent(void) {
    /* Watched memory is always compared before such a call, which might write anywhere. */
    if (!HAS("plain-calls"))
        CHECK(setsockopt(ends[0], SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int)) == 0);
    CHECK(getppid() >= 0);
}

int main(int count, char **words) {
    begin(count, words);
    int expected = !HAS("brk") && !HAS("mmap");
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    if (HAS("brk")) {
        use_page((void *)(((uintptr_t)sbrk(0) + 2 * PAGE) & -PAGE));
    } else if (HAS("mmap")) {
        /* Nothing else chooses an address so far from all the other mappings. */
        use_page((void *)0x1230000000);
    } else if (HAS("io_uring")) {
        open_ring(0);
        submit(IORING_OP_READ, 0, ends[1], &watched->bytes[100], 1);
    } else {
        if (HAS("shared")) use_page(map(PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1));
        start_writer();
        close(ends[1]);
    }
    static volatile pid_t sleeper;
    int has_sleeper = HAS("sleeper"), stores_again = HAS("stores-again");
    if (has_sleeper) start(wait_on_futexes, (void *)&sleeper);
    meet();
    if (has_sleeper) wait_until_asleep(&sleeper);
    cause();
    /* This store changes nothing, though it is the first thing to touch the changed bytes. */
    if (stores_again) watched->bytes[100] = 1;
    innocent();
    done();
    CHECK(watched->bytes[100] == expected);
    return passed();
}
