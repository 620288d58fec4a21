/* watched PASSES elsewhere|beside: compute, writing on every pass either far from the watched
   data or to its first page; then write to the watched data once. */
#include "bench.h"

#define LARGEST_PAGE 65536

struct {
    unsigned long beside;
    unsigned char big[65536]; /* watched whole, or as 64 separate bytes */
} area __attribute__((aligned(LARGEST_PAGE)));

struct {
    unsigned long elsewhere;
    long passes;
} far __attribute__((aligned(LARGEST_PAGE)));

int main(int argc, char **argv)
{
    long passes = atol(argv[1]);
    unsigned long *state = strcmp(argv[2], "beside") == 0 ? &area.beside : &far.elsewhere;
    ready();
    for (far.passes = 0; far.passes < passes; far.passes++)
        *state = *state * 6364136223846793005UL + 1;
    area.big[0] = 1;
    return done(*state);
}
