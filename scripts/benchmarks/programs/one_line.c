/* one_line PASSES: a loop that lies within one line. */
#include "bench.h"

long counter;
unsigned long total;

static void loop(long passes)
{
    for (counter = 0; counter < passes; counter++) total += counter;
}

int main(int argc, char **argv)
{
    ready();
    loop(atol(argv[1]));
    return done(total);
}
