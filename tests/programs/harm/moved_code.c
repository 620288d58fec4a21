/* moved_code mremap|copy-back|memfd|elsewhere: copies a page of its code, as programs do to get
   large pages, and runs the copy. */
#include "harm.h"

/* It refers to nothing outside itself, so it runs at any address. */
__attribute__((section("movable"))) PAGE_ALIGNED KEPT long triple(long value) { return value * 3; }

static char original[PAGE];

static char *move(char *code) {
    char *copy = map(PAGE, RW, ANONYMOUS, -1);
    memcpy(copy, code, PAGE);
    CHECK(mprotect(copy, PAGE, RX) == 0);
    if (HAS("mremap")) {
        CHECK(mremap(copy, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, code) == code);
    } else if (HAS("copy-back")) {
        CHECK(mmap(code, PAGE, RW, ANONYMOUS | MAP_FIXED, -1, 0) == code);
        memcpy(code, copy, PAGE);
        CHECK(mprotect(code, PAGE, RX) == 0);
    } else if (HAS("memfd")) {
        int file = memfd_create("code", 0);
        CHECK(write(file, code, PAGE) == PAGE);
        CHECK(mmap(code, PAGE, RX, MAP_PRIVATE | MAP_FIXED, file, 0) == code);
    } else {
        return copy;
    }
    return code;
}

int main(int count, char **words) {
    begin(count, words);
    memcpy(original, triple, PAGE);
    meet();
    CHECK(triple(1) == 3);
    char *code = move((char *)triple);
    __builtin___clear_cache(code, code + PAGE);
    long (*moved)(long) = (void *)code;
    if (moved != triple) CHECK(moved(5) == 15);
    CHECK(triple(2) == 6);
    done();
    CHECK(triple(2) == 6 && moved(2) == 6);
    CHECK(memcmp(triple, original, PAGE) == 0 && memcmp(code, original, PAGE) == 0);
    return passed();
}
