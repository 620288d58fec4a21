/* conditions PASSES BUSY_THREADS IDLE_THREADS: the busy threads share the passes, and call hot()
   once in each. Then comes the only call in which its local, member and global are negative. */
#include "bench.h"
#include "threads.h"

struct request {
    long size;
    long id;
};

long passes, busy, passes_made, phase;
unsigned long total;
static pthread_barrier_t go;

__attribute__((noipa)) long hot(long i, struct request *request)
{
    return i + request->size;
}

static void *work(void *index)
{
    long share = passes / busy + ((long)index < passes % busy);
    unsigned long sum = 0;
    pthread_barrier_wait(&go);
    for (long i = 0; i < share; i++)
        sum += hot(i, &(struct request){3, i});
    __atomic_add_fetch(&total, sum, __ATOMIC_SEQ_CST);
    __atomic_add_fetch(&passes_made, share, __ATOMIC_SEQ_CST);
    return NULL;
}

int main(int argc, char **argv)
{
    passes = atol(argv[1]);
    busy = atol(argv[2]);
    pthread_t threads[busy];
    start_idle_threads(atoi(argv[3]));
    pthread_barrier_init(&go, NULL, busy);
    for (long index = 1; index < busy; index++)
        require(pthread_create(&threads[index], NULL, work, (void *)index) == 0, "pthread_create");
    ready();
    work(0);
    for (long index = 1; index < busy; index++)
        pthread_join(threads[index], NULL);
    phase = -1;
    return done(total + hot(-1, &(struct request){3, -1}));
}
