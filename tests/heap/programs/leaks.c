/* leaks CASE: lose some blocks, and keep others in every way that counts. */
#include "heap.h"
#include <sys/mman.h>

struct node { struct node *next; char text[40]; };

void *global, *inner, *last_word;
__thread void *local;

static struct node *chain(int length)
{
    struct node *head = NULL;
    while (length--) {
        struct node *node = calloc(1, sizeof *node);
        node->next = head;
        head = node;
    }
    return head;
}

static void none(void) { free(malloc(10)); }
static void three(void) { for (int i = 0; i < 3; i++) tell("lost", malloc(1000)); }
static void list(void) { chain(2000); }
static void ring(void) { struct node *head = chain(3); head->next->next->next = head; }
static void mapped(void) { malloc(1 << 20); memalign(1 << 16, 1 << 20); global = malloc(1 << 20); }
static void behind_freed(void) { void **holder = malloc(200); holder[9] = chain(2); free(holder); }

static void in_dead_frame(void)
{
    void *volatile deep[4096];
    deep[0] = malloc(64);
}

static void lose_and_exit(void) { void *volatile frame[512]; frame[0] = chain(4); }
static void exited_thread(void) { in_thread(lose_and_exit); }

static void *hold(void *barrier)
{
    void *volatile on_stack = chain(2);
    local = chain(2);
    chain(5);
    scrub();
    pthread_barrier_wait(barrier);
    for (;;)
        pause();
}

static void threads(void)
{
    static pthread_barrier_t barrier;
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, 4);
    for (int i = 0; i < 3; i++)
        pthread_create(&thread, NULL, hold, &barrier);
    pthread_barrier_wait(&barrier);
}

static void cache_and_exit(void) { fill_cache(200); stop(); }
static void exiting(void) { in_thread(cache_and_exit); _exit(0); }

static void kept(void)
{
    void **page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void **large = global = calloc(1, 4 << 20);
    page[7] = chain(3);
    large[300000] = chain(3);
    local = chain(3);
    inner = (char *)malloc(100) + 50;
    last_word = malloc(24);
    last_word = (char *)last_word + 16;
}

int main(int argc, char **argv)
{
    void *volatile on_stack = chain(2);
    CASE(none); CASE(three); CASE(list); CASE(ring); CASE(mapped); CASE(behind_freed);
    CASE(in_dead_frame); CASE(exited_thread); CASE(threads); CASE(kept); CASE(exiting);
    free(calloc(1, 3000)); /* replaces what malloc has left in the registers */
    stop();
    _exit(0);
}
