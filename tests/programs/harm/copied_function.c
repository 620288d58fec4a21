/* copied_function rwx|two-mappings|short [in-child|after-done]: copies one function into a buffer,
   as a compiler does with its templates, and runs it there. */
#include "harm.h"

/* They refer to nothing outside themselves, and their sections give their sizes. */
__attribute__((section("long_code"))) KEPT long mix(long value) {
    long result = value * 3;
    result += 7;
    result ^= 0x123;
    return result - value;
}

__attribute__((section("short_code"), optimize("O2"))) KEPT long next(long value) {
    return value + 1;
}

extern char __start_long_code[], __stop_long_code[], __start_short_code[], __stop_short_code[];

static char *written, *executed;

static void map_buffer(void) {
    if (HAS("two-mappings")) {
        int file = memfd_create("code", 0);
        CHECK(ftruncate(file, PAGE) == 0);
        written = map(PAGE, RW, MAP_SHARED, file);
        executed = map(PAGE, RX, MAP_SHARED, file);
    } else {
        written = executed = map(PAGE, HAS("rwx") ? RWX : RW, ANONYMOUS, -1);
    }
}

int main(int count, char **words) {
    begin(count, words);
    int is_short = HAS("short"), status;
    long (*original)(long) = is_short ? next : mix;
    size_t size = is_short ? __stop_short_code - __start_short_code
                           : __stop_long_code - __start_long_code;
    map_buffer();
    long (*copy)(long) = (void *)executed;
    meet();
    long expected = original(5);
    memcpy(written, original, size);
    if (is_short) CHECK(mprotect(executed, PAGE, RX) == 0);
    __builtin___clear_cache(executed, executed + size);
    if (HAS("in-child")) {
        if (fork() == 0) _exit(copy(5) != expected);
        CHECK(wait(&status) > 0 && status == 0);
    } else if (!HAS("after-done")) {
        CHECK(copy(5) == expected);
    }
    done();
    CHECK(copy(5) == expected && memcmp(copy, original, size) == 0);
    return passed();
}
