/* Each program plants something in its heap, prints the addresses involved, and calls ready(). */
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORD sizeof(size_t)
#define CASE(name) if (!strcmp(argv[1], #name)) name()

/* stdio would allocate. */
static void tell(const char *name, const void *address)
{
    char line[80];
    write(1, line, snprintf(line, sizeof line, "%s=%p\n", name, address));
}

static void scrub(void)
{
    volatile char stack[16384];
    for (size_t i = 0; i < sizeof stack; i++)
        stack[i] = 0;
}

/* The arguments push stale pointers out of the registers. */
static void ready(long a, long b, long c, long d, long e, long f, long g, long h)
{
}

static void stop(void)
{
    scrub();
    ready(0, 0, 0, 0, 0, 0, 0, 0);
}

static void in_thread(void (*work)(void))
{
    pthread_t thread;
    pthread_create(&thread, NULL, (void *(*)(void *))work, NULL);
    pthread_join(thread, NULL);
}

/* After this, blocks of the size are freed to the arena. */
static void fill_cache(size_t size)
{
    void *blocks[7];
    for (int i = 0; i < 7; i++)
        blocks[i] = malloc(size);
    for (int i = 0; i < 7; i++)
        free(blocks[i]);
}
