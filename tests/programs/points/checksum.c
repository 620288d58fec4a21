/* Hashes its own code, runs it, and hashes it again. */
#include "points.h"

#define CHECKED __attribute__((section("checked"), noipa))
extern const volatile unsigned char __start_checked[], __stop_checked[];

CHECKED int f0(int x) { return x + 1; }
CHECKED int f1(int x) { return x * 3; }
CHECKED int f2(int x) { return x - 7; }
CHECKED int f3(int x) { return x ^ 9; }

unsigned hash(void) {
    unsigned sum = 0;
    for (const volatile unsigned char *p = __start_checked; p < __stop_checked; p++)
        sum = sum * 31 + *p;
    return sum;
}

int main(void) {
    unsigned before = hash();
    int value = f3(f2(f1(f0(1))));
    printf("RESULT %u %d %u\n", before, value, hash());
}
