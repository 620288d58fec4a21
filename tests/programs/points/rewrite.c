/* Replaces eight functions in the way that argv[1] names, and calls them. Build with -O2. */
#include "points.h"
#include <sys/uio.h>

enum { SLOTS = 8, SLOT = 32, SIZE = SLOTS * SLOT };
const char *how;
char *code, *alias, image[SIZE];
int file;

/* They differ in their first byte, so a stale one shows. */
KEPT int zero(void) { return 0; }
KEPT int one(void) { return 1; }

void store(char *to) { memcpy(to, image, SIZE); }

void *store_in_thread(void *to) { return store(to), NULL; }

void install(int (*function)(void)) {
    for (int i = 0; i < SLOTS; i++) memcpy(image + i * SLOT, function, 16);
    if (IS("writable") || IS("same")) {
        store(code);
    } else if (IS("bytewise")) {
        for (int i = 0; i < SIZE; i++) ((volatile char *)code)[i] = image[i];
    } else if (IS("thread")) {
        pthread_join(start(store_in_thread, code), NULL);
    } else if (IS("dual") || IS("private-file")) {
        store(alias);
    } else if (IS("read")) {
        CHECK(pwrite(file, image, SIZE, 0) == SIZE && pread(file, code, SIZE, 0) == SIZE);
    } else if (IS("proc-mem")) {
        CHECK(pwrite(open("/proc/self/mem", O_RDWR), image, SIZE, (off_t)code) == SIZE);
    } else if (IS("vm-writev")) {
        struct iovec from = {image, SIZE}, to = {code, SIZE};
        CHECK(process_vm_writev(getpid(), &from, 1, &to, 1, 0) == SIZE);
    } else if (IS("mmap-file")) {
        int fresh = memfd_create("code", 0);
        CHECK(write(fresh, image, SIZE) == SIZE);
        CHECK(mmap(code, PAGE, RX, MAP_PRIVATE | MAP_FIXED, fresh, 0) == code);
    } else if (IS("mremap")) {
        char *fresh = mmap(NULL, PAGE, RWX, ANONYMOUS, -1, 0);
        store(fresh);
        CHECK(mremap(fresh, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, code) == code);
    } else {
        if (IS("munmap")) CHECK(!munmap(code, PAGE));
        if (IS("munmap")) CHECK(mmap(code, PAGE, RW, ANONYMOUS, -1, 0) == code);
        if (IS("mmap")) CHECK(mmap(code, PAGE, RW, ANONYMOUS | MAP_FIXED, -1, 0) == code);
        if (IS("madvise")) CHECK(!madvise(code, PAGE, MADV_DONTNEED));
        CHECK(!mprotect(code, PAGE, RW));
        store(code);
        CHECK(!mprotect(code, PAGE, RX));
    }
    __builtin___clear_cache(code, code + SIZE);
}

int call_all(void) {
    int sum = 0;
    for (int i = 0; i < SLOTS; i++) sum += ((int (*)(void))(code + i * SLOT))();
    return sum;
}

int main(int argc, char **argv) {
    how = argv[1];
    file = memfd_create("code", 0);
    CHECK(!ftruncate(file, PAGE));
    alias = mmap(NULL, PAGE, RW, MAP_SHARED, file, 0);
    if (IS("dual") || IS("private-file"))
        code = mmap(NULL, PAGE, RX, IS("dual") ? MAP_SHARED : MAP_PRIVATE, file, 0);
    else
        code = mmap(NULL, PAGE, IS("proc-mem") ? RX : RWX, ANONYMOUS, -1, 0);
    install(one);
    ready();
    int first = call_all();
    install(IS("same") ? one : zero);
    int second = call_all();
    install(one);
    done();
    CHECK(!memcmp(code, image, SIZE));
    printf("RESULT %d %d %d\n", first, second, call_all());
}
