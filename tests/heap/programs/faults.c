/* faults CASE [thread]: damage the heap in one way. */
#include "heap.h"
#include <sys/mman.h>

static char *b[16];

static void row(size_t size)
{
    for (int i = 0; i < 16; i++)
        b[i] = calloc(1, size);
}

static void overrun_by(int index, int byte, size_t excess)
{
    volatile char *block = b[index];
    size_t length = malloc_usable_size(b[index]) + excess;
    tell("culprit", b[index]);
    tell("block", b[index + 1]);
    for (size_t i = 0; i < length; i++)
        block[i] = byte; /* the writer */
}

static void overrun(void) { row(40); overrun_by(3, 'A', WORD); }
static void long_overrun(void) { row(40); overrun_by(3, 'A', 200); }
static void zeros(void) { row(40); overrun_by(3, 0, WORD); }
static void one_nul(void) { row(260); overrun_by(3, 0, 1); }
static void one_byte_longer(void) { row(40); overrun_by(3, 'q', 1); }
static void one_byte_shorter(void) { row(100); overrun_by(3, 'A', 1); }
static void two_overruns(void) { row(40); overrun_by(2, 'A', WORD); overrun_by(9, 'B', WORD); }
static void into_cached(void) { row(40); free(b[4]); overrun_by(3, 'A', 3 * WORD); }
static void into_binned(void) { row(2000); free(b[4]); overrun_by(3, 'A', 3 * WORD); }

static void into_top(void)
{
    row(2000);
    b[0] = b[15];
    b[1] = b[0] + malloc_usable_size(b[0]) + WORD;
    overrun_by(0, 0xff, WORD);
}

static void into_mapped(void)
{
    row(1 << 20);
    int upper = 4;
    while (b[upper] - b[upper + 1] > (1 << 20) + getpagesize())
        upper++;
    b[0] = b[upper + 1];
    b[1] = b[upper];
    overrun_by(0, 'A', 16);
}

static void twice_cached(void)
{
    row(40);
    free(b[3]);
    memset(b[3] + WORD, 0, WORD);
    free(b[3]);
    tell("block", b[3]);
}

static void twice_fast(void)
{
    row(40);
    fill_cache(40);
    free(b[3]);
    free(b[5]);
    free(b[3]);
    tell("block", b[3]);
}

static void binned_and_cached(void)
{
    row(300);
    fill_cache(300);
    free(b[3]);
    b[0] = malloc(300);
    free(b[3]);
    tell("block", b[3]);
}

static void merged_and_cached(void)
{
    row(300);
    fill_cache(300);
    free(b[2]);
    free(b[3]);
    b[0] = malloc(300);
    free(b[3]);
    tell("block", b[3]);
}

static void spoil(size_t offset)
{
    free(b[3]);
    free(b[5]);
    free(b[7]);
    tell("block", b[5]);
    memset(b[5] + offset, 'A', WORD);
}

static void cache_link(void) { row(40); spoil(0); }
static void cache_mark(void) { row(40); spoil(WORD); }
static void fast_link(void) { row(40); fill_cache(40); spoil(0); }
static void forward_link(void) { row(2000); spoil(0); }
static void backward_link(void) { row(2000); spoil(WORD); }
static void footer(void) { row(2000); spoil(malloc_usable_size(b[5]) - WORD); }

static void size_link(void)
{
    row(2000);
    free(b[5]);
    b[0] = malloc(5000);
    tell("block", b[5]);
    memset(b[5] + 2 * WORD, 'A', WORD);
}

static void bin_loop(void)
{
    row(2000);
    spoil(0);
    *(char **)b[5] = b[5] - 2 * WORD;
}

static void aborts(void) { row(2000); overrun_by(3, 'A', WORD); free(b[3]); }

static char **argv;

static void plant(void)
{
    CASE(overrun); CASE(long_overrun); CASE(zeros); CASE(one_nul); CASE(one_byte_longer);
    CASE(one_byte_shorter); CASE(two_overruns); CASE(into_cached); CASE(into_binned);
    CASE(into_top); CASE(into_mapped); CASE(twice_cached); CASE(twice_fast);
    CASE(binned_and_cached); CASE(merged_and_cached); CASE(cache_link); CASE(cache_mark);
    CASE(fast_link); CASE(forward_link); CASE(backward_link); CASE(footer); CASE(size_link);
    CASE(bin_loop); CASE(aborts);
    stop();
    _exit(0);
}

int main(int argc, char **arguments)
{
    argv = arguments;
    if (argc > 2)
        in_thread(plant);
    plant();
}
