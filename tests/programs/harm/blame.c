/* blame shared|process_vm_writev|brk|mmap|io_uring: watched memory changes in `cause`, though no
   instruction or call of this process writes to it. */
#include "harm.h"
#include "ring.h"
#include <sys/socket.h>
#include <sys/uio.h>

static int ends[2];

static void start_writer(void) {
    pid_t parent = getpid();
    char byte = 1;
    if (fork()) return;
    close(ends[0]);
    struct iovec from = {&byte, 1}, to = {(void *)&watched->bytes[100], 1};
    if (read(ends[1], &byte, 1) != 1) _exit(0);
    if (HAS("shared"))
        watched->bytes[100] = byte;
    else
        NEED(process_vm_writev(parent, &from, 1, &to, 1, 0) == 1, "process_vm_writev");
    _exit(write(ends[1], &byte, 1) != 1);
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
    meet();
    cause();
    innocent();
    done();
    CHECK(watched->bytes[100] == expected);
    return passed();
}
