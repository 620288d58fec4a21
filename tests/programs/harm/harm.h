/* What the programs that must come to no harm share. Each takes its variant as a list of words,
   checks its own results, and ends with "RESULT ok", or with "UNSUPPORTED" and what is missing. */
#include "../points/points.h"
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define NEED(condition, what) \
    ((condition) ? (void)0 : (dprintf(1, "UNSUPPORTED %s\n", what), _exit(0)))

/* The watched bytes share their page with bytes that no point covers. */
typedef struct Page {
    Large watched;
    pthread_mutex_t lock;
    volatile long word;
    char beside[1024] __attribute__((aligned(1024)));
} PAGE_ALIGNED Page;

Page own_page, *page = &own_page;
Large *watched = &own_page.watched;
volatile int never;

/* The words are copied, since a test may guard the page that holds the arguments. */
static char variant[1024] = " ";

static inline void begin(int count, char **words) {
    for (int index = 1; index < count; index++) strcat(strcat(variant, words[index]), " ");
    /* The one heap of all threads must exist before a limit or a filter forbids making it. */
    mallopt(M_ARENA_MAX, 1);
    void *volatile first = malloc(1);
    free(first);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
}

#define HAS(word) (strstr(variant, " " word " ") != NULL)

static inline void await_byte(char wanted) {
    char byte;
    ssize_t count;
    do CHECK((count = read(0, &byte, 1)) >= 0);
    while (count && byte != wanted);
}

/* A program that is to be attached to waits here for a line from the test. */
static inline void hold(void) {
    if (!HAS("attached")) return;
    dprintf(1, "WAITING %d\n", getpid());
    await_byte('\n');
}

/* A hidden program shuts an unprivileged tracer out of its /proc before any point is set. */
static inline void meet(void) {
    hold();
    if (HAS("hidden")) CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
    ready();
}

static inline int passed(void) { return write(1, "RESULT ok\n", 10) != 10; }

static inline void *map(size_t size, int rights, int flags, int file) {
    void *memory = mmap(NULL, size, rights, flags, file, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static inline void use_page(void *memory) {
    page = memory;
    watched = &page->watched;
}

static inline void *sleep_for_ever(void *tid) {
    *(volatile pid_t *)tid = gettid();
    for (;;) pause();
    return NULL;
}

/* With a second thread, a guard cannot simply stay open for the length of a call. */
static inline void become_threaded(void) {
    static volatile pid_t tid;
    start(sleep_for_ever, (void *)&tid);
    wait_until_asleep(&tid);
}

static inline void read_through_pipe(char *buffer) {
    int ends[2];
    CHECK(pipe(ends) == 0 && write(ends[1], "hello", 5) == 5);
    CHECK(read(ends[0], buffer, 5) == 5);
}

static inline int is_filled(const char *bytes, char value, size_t size) {
    return bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0;
}

/* A place for a condition, long enough for a pad's jump. */
KEPT long pass_by(long value) { return value * 3 + 1; }
