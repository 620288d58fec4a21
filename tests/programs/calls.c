/* Functions for gdb to call, and lines for it to step over. */
#include <stdio.h>
#include <string.h>

struct triple { long first, second, third; };

volatile long spins;

long sum(long a, long b, long c, long d, long e, long f, long g, long h, long i) {
    return a + b + c + d + e + f + g + h + i;
}
double scale(double value, float factor) { return value * factor; }
long double halve(long double value) { return value / 2; }
struct triple spread(long from) { return (struct triple){from, from + 1, from + 2}; }
int measure(const char *text) { return strlen(text); }
int crash(void) { return *(volatile int *)8; }

void long_line(void) {
    for (int i = 0; i < 300; i++) spins += 1;
    for (int i = 0; i < 3; i++) spins += measure("four");
}

int main(void) {
    long_line();
    printf("RESULT %ld %g\n", spins, scale(1.5, 3));
    return 0;
}
