/* Changes the mapping under watched memory in the way that argv[1] names, then touches it. */
#include "points.h"

Large *watched;

KEPT int descend(int depth) {
    volatile char frame[1000] = {1};
    return depth ? descend(depth - 1) + frame[0] : 0;
}

size_t stack_size(void) {
    pthread_attr_t attributes;
    size_t size;
    CHECK(!pthread_getattr_np(pthread_self(), &attributes));
    pthread_attr_getstacksize(&attributes, &size);
    return size;
}

int main(int argc, char **argv) {
    const char *how = argv[1];
    char *block = mmap(NULL, 4 * PAGE, RW, ANONYMOUS, -1, 0), *middle = block + PAGE;
    char *elsewhere = mmap(NULL, 8 * PAGE, RW, ANONYMOUS, -1, 0);
    volatile char padding[3 * PAGE] = {0};
    size_t size = stack_size();
    watched = (Large *)middle;
    if (IS("brk")) watched = (Large *)((char *)sbrk(4 * PAGE) + 2 * PAGE);
    if (IS("stack-growth") || IS("stack-size")) watched = (Large *)(padding + PAGE);
    if (IS("shared")) mmap(middle, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    ready();
    block[0] = middle[1000] = 1;
    if (IS("munmap")) CHECK(!munmap(block, 4 * PAGE));
    if (IS("mremap")) {
        int flags = MREMAP_MAYMOVE | MREMAP_FIXED;
        CHECK(mremap(block, 4 * PAGE, 8 * PAGE, flags, elsewhere) == elsewhere);
        CHECK(has_rights(elsewhere + PAGE, "rw-") && elsewhere[PAGE + 1000]++ == 1);
    }
    if (IS("munmap") || IS("mremap") || IS("mmap"))
        CHECK(mmap(block, 4 * PAGE, RW, ANONYMOUS | MAP_FIXED, -1, 0) == block);
    if (IS("madvise")) CHECK(!madvise(block, 4 * PAGE, MADV_DONTNEED) && !middle[1000]);
    if (IS("brk")) sbrk(-4 * PAGE), sbrk(4 * PAGE);
    if (IS("stack-growth")) CHECK(descend(500) == 500);
    if (IS("stack-size")) CHECK(stack_size() == size);
    touch(watched);
    done();
    printf("RESULT %d\n", watched->bytes[100]);
}
