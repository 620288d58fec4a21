// Exceptions and longjmp leave a call that a pad has copied.
#include <csetjmp>
#include <cstdio>

#define KEPT extern "C" __attribute__((noipa))

long pass, cleaned, caught;
static std::jmp_buf back;
struct Cleaner { ~Cleaner() { cleaned++; } };

KEPT void ready() {}
KEPT void done() {}

KEPT void leave() {
    if (pass % 3 == 1) throw pass;
    if (pass % 3 == 2) std::longjmp(back, 1);
}

KEPT void middle() {
    try {
        Cleaner cleaner;
        leave();
    } catch (long thrown) {
        caught += thrown;
    }
}

int main() {
    ready();
    for (pass = 0; pass < 600; pass++)
        if (!setjmp(back)) middle();
    done();
    std::printf("RESULT %ld %ld\n", cleaned, caught);
}
