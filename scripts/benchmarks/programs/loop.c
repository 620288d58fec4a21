/* loop PASSES IDLE_THREADS: call hot() once a pass. A pass is three source lines. */
#include "bench.h"
#include "threads.h"

long counter;
unsigned long total;

static void hot(long i)
{
    total += i;
}

int main(int argc, char **argv)
{
    long passes = atol(argv[1]);
    start_idle_threads(atoi(argv[2]));
    ready();
    do {
        hot(counter);
        counter++;
    } while (counter < passes);
    return done(total);
}
