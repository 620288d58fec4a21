/* neighbour PASSES: with a second thread idle, add to a counter on the page of the watched data;
   then write to the watched data once. */
#include "bench.h"
#include "threads.h"

struct {
    long counter;
    unsigned char watched[256];
} area __attribute__((aligned(65536)));

/* At -O2 on x86, this is one instruction that reads, modifies and writes. */
__attribute__((noipa)) static void count(void)
{
    area.counter++;
}

int main(int argc, char **argv)
{
    long passes = atol(argv[1]);
    start_idle_threads(1);
    ready();
    while (passes--)
        count();
    area.watched[0] = 1;
    return done(area.counter);
}
