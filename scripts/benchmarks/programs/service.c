/* service THREADS: start idle threads, say so, and run until standard input closes. */
#include "bench.h"
#include "threads.h"

int main(int argc, char **argv)
{
    int threads = atoi(argv[1]);
    start_idle_threads(threads);
    ready();
    puts("started");
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    return done(threads);
}
