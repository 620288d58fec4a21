/* Watched thread-local data, beside the rseq area and the word that pthread_join waits on. */
#include "points.h"
#include <sys/rseq.h>

#if defined __riscv && !defined RSEQ_SIG /* newer than the cross compiler's headers */
#define RSEQ_SIG 0xf1401073
#endif

__thread Large mine;
Large *watched;
volatile pid_t joiner;

/* Registering again fails with EBUSY only while the area is registered. */
int has_rseq(void) {
    void *area = (char *)__builtin_thread_pointer() + __rseq_offset;
    return syscall(SYS_rseq, area, 32, 0, RSEQ_SIG) == -1 && errno == EBUSY;
}

void *work(void *stays_watched) {
    int had_rseq = has_rseq();
    watched = &mine;
    wait_until_asleep(&joiner);
    ready();
    for (int i = 0; i < 3; i++) {
        usleep(1000);
        CHECK(sched_getcpu() >= 0);
        touch(&mine);
    }
    if (stays_watched) return NULL;
    done();
    CHECK(has_rseq() == had_rseq);
    return NULL;
}

int main(int argc, char **argv) {
    int stays_watched = !strcmp(argv[1], "exits");
    pthread_t thread = start(work, stays_watched ? argv : NULL);
    joiner = gettid();
    CHECK(!pthread_join(thread, NULL));
    if (stays_watched) done();
    puts("RESULT joined");
}
