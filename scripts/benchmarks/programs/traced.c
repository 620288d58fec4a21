/* traced PASSES THREADS: each thread calls hot() once a pass. */
#include <pthread.h>

#include "bench.h"

long passes, unchanging = 1;

static long hot(long i)
{
    long twice = 2 * i, negated = -i;
    /* This line starts with an instruction that is long enough for gdbserver's jump. */
collected:
    return unchanging ? twice + negated : 0;
}

static void *work(void *unused)
{
    unsigned long total = 0;
    for (long i = 0; i < passes; i++)
        total += hot(i);
    return (void *)total;
}

int main(int argc, char **argv)
{
    pthread_t threads[8];
    int others = atoi(argv[2]) - 1;
    passes = atol(argv[1]);
    ready();
    for (int t = 0; t < others; t++)
        require(!pthread_create(&threads[t], NULL, work, NULL), "pthread_create");
    void *total = work(NULL);
    for (int t = 0; t < others; t++)
        pthread_join(threads[t], NULL);
    return done((unsigned long)total);
}
