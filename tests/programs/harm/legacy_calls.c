/* legacy_calls read|mmap2|blocking: 64-bit code makes i386's calls, which have other numbers. */
#include "harm.h"

#ifdef __x86_64__
enum { READ = 3, GETPID = 20, MMAP2 = 192 };

/* The sixth argument, in ebp, is always 0. The stack pointer first steps over the red zone. */
static int legacy(int number, long b, long c, long d, long si, long di) {
    asm volatile("sub $128, %%rsp; push %%rbp; xor %%ebp, %%ebp\n"
                 "int $0x80\n"
                 "pop %%rbp; add $128, %%rsp"
                 : "+a"(number)
                 : "b"(b), "c"(c), "d"(d), "S"(si), "D"(di)
                 : "r8", "r9", "r10", "r11", "cc", "memory");
    return number;
}

int main(int count, char **words) {
    int ends[2], status;
    begin(count, words);
    if (fork() == 0) _exit(legacy(GETPID, 0, 0, 0, 0, 0) != getpid());
    NEED(wait(&status) > 0 && status == 0, "i386 system calls");
    use_page(map(PAGE, RW, ANONYMOUS | MAP_32BIT, -1));
    if (HAS("threaded")) become_threaded();
    CHECK(pipe(ends) == 0 && write(ends[1], "\n", 1) == 1);
    meet();
    if (HAS("mmap2"))
        CHECK(legacy(MMAP2, (long)page, PAGE, RW, ANONYMOUS | MAP_FIXED, -1) == (long)page);
    else if (HAS("read"))
        CHECK(legacy(READ, ends[0], (long)page->beside, 1, 0, 0) == 1 && *page->beside == '\n');
    touch(watched);
    done();
    if (HAS("blocking")) {
        int source = HAS("attached") ? 0 : ends[0];
        dprintf(1, "WAITING %d\n", getpid());
        CHECK(legacy(READ, source, (long)page->beside, 1, 0, 0) == 1 && *page->beside == '\n');
    }
    touch(watched);
    CHECK(watched->bytes[100] == 2);
    return passed();
}
#else
int main(void) { NEED(0, "x86-64"); }
#endif
