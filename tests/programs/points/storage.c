/* One thread after another reads and writes around the edges of a range that gdb chooses. */
#include "points.h"

enum { SIZE = 3 * PAGE };
char global[SIZE] PAGE_ALIGNED, *base;
__thread char local[SIZE];
volatile int offset, length = 1, turn;

KEPT void write_outside(volatile char *p) { ++*p; }
KEPT void write_first(volatile char *p) { *p = turn; }
KEPT void write_last(volatile char *p) { *p = -turn; }
KEPT char read_inside(volatile char *p) { return *p; }

void *visit(void *number) {
    char *first = base + offset;
    while (turn != (intptr_t)number) usleep(1000);
    write_outside(first - 1);
    write_first(first);
    write_outside(first + length);
    read_inside(first + length / 2);
    write_last(first + length - 1);
    turn++;
    return NULL;
}

pthread_barrier_t chosen;

void *visit_when_chosen(void *number) {
    pthread_barrier_wait(&chosen);
    return visit(number);
}

int main(int argc, char **argv) {
    const char *how = argv[1];
    char stack[SIZE] = {0};
    base = IS("global") ? global : IS("heap") ? calloc(1, SIZE) : IS("stack") ? stack : local;
    base += -(uintptr_t)base % PAGE;
    pthread_barrier_init(&chosen, NULL, 2);
    pthread_t older = start(visit_when_chosen, (void *)2);
    ready();
    pthread_barrier_wait(&chosen);
    turn = 1;
    visit((void *)1);
    pthread_join(older, NULL);
    pthread_join(start(visit, (void *)3), NULL);
    done();
    printf("RESULT %d %d\n", base[offset - 1], base[offset + length]);
}
