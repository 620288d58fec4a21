/* heap N: a heap of N blocks of 16 to 128 bytes. Nine in ten are in linked lists and hold data,
   a tenth are free, and three more of 1000 bytes are lost. */
#include "bench.h"

struct node {
    struct node *next;
    unsigned long data[];
};

struct node *lists[1000];

static unsigned long next_random(void)
{
    static unsigned long state = 1;
    state = state * 6364136223846793005 + 1442695040888963407;
    return state ^ state >> 32;
}

static void lose(void)
{
    for (int i = 0; i < 3; i++)
        memset(malloc(1000), 0, 1000);
}

int main(int argc, char **argv)
{
    long count = atol(argv[1]);
    struct node *spare = NULL;
    lose();
    for (long i = 0; i < count; i++) {
        size_t words = 1 + next_random() % 15;
        struct node *node = malloc(sizeof *node + words * sizeof *node->data);
        struct node **list = i % 10 == 5 ? &spare : &lists[next_random() % 1000];
        for (size_t word = 0; word < words; word++)
            node->data[word] = word % 2 ? next_random() : i;
        node->next = *list;
        *list = node;
    }
    while (spare) {
        struct node *node = spare;
        spare = node->next;
        free(node);
    }
    ready();
    return done(count);
}
