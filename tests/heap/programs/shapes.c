/* shapes CASE: a sound heap of an unusual shape, in which one block of 1000 bytes is lost. */
#include "heap.h"
#include <signal.h>
#include <sys/mman.h>

void *held[4096];
char *used, *cached, *fast, *binned, *large;

static void spread(int count, size_t size)
{
    static int next;
    for (int i = 0; i < count; i++)
        held[next++] = malloc(size + 16 * (i % 7));
    for (int i = next - count; i < next; i += 3)
        free(held[i]), held[i] = NULL;
}

static void own_sbrk(void)
{
    spread(10, 30000);
    memset(sbrk(10001), 0x21, 10001);
    spread(10, 30000);
}

static void blocked_brk(void)
{
    spread(10, 30000);
    uintptr_t wall = ((uintptr_t)sbrk(0) + 0xffff) & ~0xffff;
    mmap((void *)wall, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    spread(120, 30000);
}

static void fill_heaps(void) { spread(WORD == 8 ? 1500 : 60, 100000); }
static void many_heaps(void) { in_thread(fill_heaps); }

static void aligned(void)
{
    for (int i = 0; i < 14; i++) {
        held[i] = memalign(32 << i, 200000);
        held[20 + i] = memalign(32 << i % 8, 100);
    }
    held[5] = realloc(held[5], 900000);
}

static void tuned(void)
{
    mallopt(M_MMAP_THRESHOLD, 8192);
    mallopt(M_MXFAST, 0);
    mallopt(M_PERTURB, 0x5a);
    spread(100, 9000);
}

static void states(void)
{
    used = malloc(100), cached = malloc(200), fast = malloc(40), binned = malloc(2000);
    large = malloc(1 << 20);
    held[0] = malloc(1000);
    fill_cache(40);
    free(cached), free(binned), free(fast);
}

static void handle(int number) { stop(); }

/* Every path through malloc that can be reached in a few calls, to be stepped through. */
static void exercise(void)
{
    char *blocks[9];
    signal(SIGUSR1, handle);
    for (int i = 0; i < 9; i++)
        blocks[i] = held[i] = malloc(40);
    for (int i = 0; i < 6; i++)
        free(blocks[i]);
    free(memalign(64, 1500));
    free(realloc(calloc(1, 1500), 3000));
    stop();
    free(blocks[6]), free(blocks[7]), free(blocks[8]);
    held[0] = malloc(40), held[1] = malloc(2000), held[2] = malloc(120000);
    held[3] = malloc(120000), held[4] = malloc(1 << 20);
    free(held[1]);
    held[1] = memalign(256, 1200), held[4] = realloc(held[4], 2 << 20);
    free(held[3]), free(held[2]), free(held[4]);
    ready(0, 0, 0, 0, 0, 0, 0, 0);
}

static void exercise_in_thread(void) { in_thread(exercise); }

int main(int argc, char **argv)
{
    malloc(1000);
    held[4095] = malloc(1000);
    held[4094] = malloc(1000);
    scrub();
    CASE(own_sbrk); CASE(blocked_brk); CASE(many_heaps); CASE(aligned); CASE(tuned);
    CASE(states); CASE(exercise); CASE(exercise_in_thread);
    stop();
    _exit(0);
}
