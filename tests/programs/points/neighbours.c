/* Writes to the page of a watched object, in the way that the argument names. */
#include "points.h"
#include <sys/resource.h>

#define BESIDE 3000
struct {
    char before[2 * PAGE + BESIDE];
    Large watched;
    char after[PAGE];
} s PAGE_ALIGNED;
char source[sizeof s] PAGE_ALIGNED;
#define NEAR (s.before + 2 * PAGE)
#define COUNTERS ((volatile long *)NEAR)
enum { ROUNDS = 300 };

KEPT void count(void) {
    for (int n = 0; n < ROUNDS; n++) {
        __atomic_fetch_add(COUNTERS, 3, __ATOMIC_SEQ_CST);
        __atomic_exchange_n(COUNTERS + 1, n, __ATOMIC_SEQ_CST);
    }
}

static void *counter(void *unused) {
    count();
    return NULL;
}

#ifdef __x86_64__
#define REPEAT(text, to, from, count)                                                   \
    ({                                                                                  \
        void *di = to, *si = from;                                                      \
        long cx = count;                                                                \
        __asm__ volatile(text : "+D"(di), "+S"(si), "+c"(cx) : "a"(7L) : "memory", "cc"); \
    })

/* Four stores in a row, of which the third is to the watched bytes. */
KEPT void row(void) {
    __asm__ volatile("movq $1, (%0); incq 8(%0)\n"
                     "row_middle: addb $1, (%1)\n"
                     "row_end: movq $4, 16(%0)" : : "r"(NEAR), "r"(&s.watched) : "memory", "cc");
}

static volatile int signals;

static void on_fault(int number, siginfo_t *info, void *context) {
    signals++;
    CHECK(info->si_addr == source + PAGE && ((ucontext_t *)context)->uc_mcontext.gregs[REG_RCX] == 900);
    mprotect(source + PAGE, PAGE, RW);
}

static void use_x86(const char *how) {
    char *last = s.before + sizeof s.before - 1;
    if (IS("fill")) REPEAT("rep stosb", s.before, 0, sizeof s.before);
    if (IS("fill-backwards")) REPEAT("std; rep stosb; cld", last, 0, sizeof s.before);
    if (IS("copy")) REPEAT("rep movsb", s.before, source + 5, sizeof s.before);
    if (IS("copy-out")) REPEAT("rep movsb", source + 5, s.before, sizeof s.before);
    if (IS("copy-words")) REPEAT("rep movsq", s.before + 3, source, sizeof s.before / 8 - 1);
    if (IS("move-backwards")) REPEAT("std; rep movsb; cld", last, last - 100, sizeof s.before - 100);
    if (IS("smear")) REPEAT("rep movsb", NEAR + 3, NEAR, BESIDE - 3);
    if (IS("same-bytes")) REPEAT("rep movsb", NEAR, source + 2 * PAGE, PAGE);
    if (IS("overrun")) REPEAT("rep stosb", s.before, 0, sizeof s.before + 3);
    if (IS("underrun")) REPEAT("std; rep stosw; cld", s.after + 98, 0, 52);
    if (IS("row")) row();
    if (IS("unreadable")) {
        sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, 0);
        mprotect(source + PAGE, PAGE, PROT_NONE);
        REPEAT("rep movsb", NEAR, source + PAGE - 100, 1000);
        CHECK(signals == 1);
    }
}
#else
static void use_x86(const char *how) {}
#endif

static unsigned long checksum(const void *bytes, size_t size) {
    unsigned long sum = 0;
    for (size_t n = 0; n < size; n++) sum = sum * 31 + ((const unsigned char *)bytes)[n];
    return sum;
}

static long stops(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

int main(int argc, char **argv) {
    const char *how = argv[1];
    volatile size_t size = BESIDE;
    for (size_t n = 0; n < sizeof s; n++) source[n] = ((char *)&s)[n] = n % 251 + 8;
    COUNTERS[0] = 0;
    ready();
    long before = stops();
    use_x86(how);
    if (IS("memset")) memset(NEAR, 1, size / 2), memset(NEAR + size / 2, 2, size / 2);
    if (IS("memmove")) memmove(NEAR + 9, NEAR, size - 9);
    if (IS("count")) count();
    if (IS("threads")) {
        pthread_t other = start(counter, NULL);
        count();
        pthread_join(other, NULL);
    }
    long taken = stops() - before;
    done();
    printf("STOPS %ld\n", taken);
    printf("RESULT %lx %lx\n", checksum(&s, sizeof s), checksum(source, sizeof source));
}
