/* short_threads COUNT: start and join threads one after another. */
#include "bench.h"
#include "threads.h"

long finished;

static void *finish(void *unused)
{
    finished++;
    return NULL;
}

int main(int argc, char **argv)
{
    long count = atol(argv[1]);
    ready();
    for (long i = 0; i < count; i++)
        pthread_join(start_thread(finish), NULL);
    return done(finished);
}
