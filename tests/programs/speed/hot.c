/* hot PASSES THREADS [blocked]: each thread calls hot() once a pass. */
#include "../points/points.h"

typedef struct Item { long id; struct Item *next; } Item;

long passes, total, never;

KEPT long hot(long i, Item *item) {
    return i * 3 + item->id;
}

KEPT void *work(void *unused) {
    long sum = 0;
    for (long i = 0; i < passes; i++) {
        Item item = {i % 1000, i == passes / 2 ? NULL : &item};
        sum += hot(i, &item);
    }
    __atomic_add_fetch(&total, sum, __ATOMIC_SEQ_CST);
    return NULL;
}

static const int faults[] = {SIGTRAP, SIGSEGV, SIGILL, SIGFPE};

static void on_fault(int number) { CHECK(!"a fault reached the program"); }

static void block_everything(void) {
    sigset_t all;
    sigfillset(&all);
    for (int i = 0; i < 4; i++) signal(faults[i], on_fault);
    sigprocmask(SIG_SETMASK, &all, NULL);
}

static void check_still_blocked(void) {
    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    for (int i = 0; i < 4; i++)
        CHECK(sigismember(&mask, faults[i]) && signal(faults[i], SIG_DFL) == on_fault);
}

int main(int argc, char **argv) {
    pthread_t others[64];
    int count = atoi(argv[2]) - 1;
    passes = atol(argv[1]);
    if (argc > 3) block_everything();
    ready();
    for (int i = 0; i < count; i++) others[i] = start(work, NULL);
    work(NULL);
    for (int i = 0; i < count; i++) pthread_join(others[i], NULL);
    if (argc > 3) check_still_blocked();
    done();
    printf("RESULT %ld\n", total);
}
