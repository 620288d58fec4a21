/* sequences condition|counter|thread-local: two threads on one CPU add to a counter, each in a
   restartable sequence, until they have taken the CPU from each other often enough. */
#include "harm.h"

#if defined __x86_64__ && __has_include(<sys/rseq.h>)
#include <sys/rseq.h>

enum { HANDOVERS = 30 };
static __thread Large local;
static pthread_barrier_t gate;
static volatile long last, handovers;
static long commits[2], warm_up;

KEPT static int try_to_add(struct rseq *area, volatile long *counter) {
    asm goto(".pushsection .data\n"
             ".balign 32\n"
             "0: .long 0, 0\n"
             ".quad 1f, 2f - 1f, 3f\n"
             ".popsection\n"
             "lea 0b(%%rip), %%rax\n"
             "mov %%rax, %[current]\n"
             "1: mov %[counter], %%rdx\n"
             ".globl in_sequence\n"
             ".type in_sequence, @function\n"
             "in_sequence: lea 0x1000(%%rdx), %%rdx\n"
             "sub $0xfff, %%rdx\n"
             "mov %%rdx, %[counter]\n"
             "2: jmp 4f\n"
             ".long %c[signature]\n"
             "3: jmp %l[aborted]\n"
             "4:"
             :
             : [current] "m"(area->rseq_cs), [counter] "m"(*counter), [signature] "i"(RSEQ_SIG)
             : "rax", "rdx", "cc", "memory"
             : aborted);
    return 1;
aborted:
    return 0;
}

static void *add(void *argument) {
    long self = (long)argument;
    struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
    if (self == 0 && HAS("thread-local")) {
        NEED((uintptr_t)&local / PAGE == (uintptr_t)area / PAGE, "rseq in the thread-local page");
        watched = &local;
    }
    pthread_barrier_wait(&gate);
    pthread_barrier_wait(&gate);
    while (handovers < HANDOVERS) {
        while (!try_to_add(area, &page->word)) {}
        if (++commits[self] > warm_up && last != self) last = self, handovers++;
    }
    if (self == 0) touch(watched);
    pthread_barrier_wait(&gate);
    pthread_barrier_wait(&gate);
    return NULL;
}

int main(int count, char **words) {
    begin(count, words);
    NEED(__rseq_size > 0, "restartable sequences");
    /* A condition gets its pad only once it has been false 100 times. */
    warm_up = HAS("condition") ? 110 : 0;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    pthread_barrier_init(&gate, NULL, 3);
    start(add, (void *)0);
    start(add, (void *)1);
    pthread_barrier_wait(&gate);
    meet();
    pthread_barrier_wait(&gate);
    pthread_barrier_wait(&gate);
    done();
    CHECK(page->word == commits[0] + commits[1]);
    return passed();
}
#else
int main(void) { NEED(0, "x86-64 and glibc 2.35"); }
#endif
