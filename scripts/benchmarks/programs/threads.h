#include <pthread.h>

static pthread_t start_thread(void *(*body)(void *))
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 * 1024);
    require(pthread_create(&thread, &attributes, body, NULL) == 0, "pthread_create");
    pthread_attr_destroy(&attributes);
    return thread;
}

static pthread_barrier_t all_started;

static void *idle(void *unused)
{
    pthread_barrier_wait(&all_started);
    for (;;)
        pause();
}

static void start_idle_threads(int count)
{
    pthread_barrier_init(&all_started, NULL, count + 1);
    for (int i = 0; i < count; i++)
        start_thread(idle);
    pthread_barrier_wait(&all_started);
}
