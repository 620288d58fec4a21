/* A busy service that notices any harm. Link it with -no-pie. Its argument stretches its naps.

   Its threads compute, block, queue signals, fork and come and go, all around one page of data.
   Each line of input is an order: `check` answers "SOUND", `remap` accepts the mappings as they
   are now, and `exit` and `exec` are carried out by a thread other than the first. At the first
   sign of harm it prints "HARMED: why" and ends. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define REQUIRE(holds) ((holds) ? (void)0 : harmed(#holds, __LINE__))
enum { WORKERS = 3, WAITER = WORKERS, SENDER, RECEIVER, BREEDER, THREADS, BURST = 3 };

struct {
    volatile long written[32]; /* too large for the triggers, like the next */
    volatile long untouched[32];
    volatile long beside[WORKERS];
    atomic_long shared;
    long piped[WORKERS];
    struct epoll_event event;
} __attribute__((aligned(4096))) page;
volatile long word, untouched_word;

static const int faults[] = {SIGSEGV, SIGTRAP, SIGILL, SIGBUS};
static char stacks[THREADS + 1][1 << 18] __attribute__((aligned(4096)));
static char maps_at_start[1 << 16], maps_now[1 << 16];
static struct { const char *start; char *copy; size_t size; } code[16];
static atomic_long laps[THREADS], received;
static _Atomic char last_order;
static sem_t delivered;
static char **arguments;
static int slowness;

static void harmed(const char *what, int line) {
    dprintf(1, "HARMED: line %d: %s (errno %d)\n", line, what, errno);
    _exit(1);
}

#define MIX(x, n) (((x) ^ (x) >> 7) * 0x9e3779b97f4a7c15 + n)
#define STAGE(name, n) __attribute__((noipa)) unsigned long name(unsigned long x) { return MIX(x, n); }
STAGE(stage0, 0) STAGE(stage1, 1) STAGE(stage2, 2) STAGE(stage3, 3) STAGE(stage4, 4)
STAGE(stage5, 5) STAGE(hot, 6) STAGE(traced, 7) STAGE(patched, 8)

static unsigned long compute(unsigned long x) {
    unsigned long expected = x;
    for (int n = 0; n < 9; n++)
        expected = MIX(expected, n);
    x = patched(traced(hot(stage5(stage4(stage3(stage2(stage1(stage0(x)))))))));
    REQUIRE(x == expected);
    for (int i = 0; i < 20; i++)
        REQUIRE(hot(x + i) == MIX(x + i, 6));
    return x;
}

static void nap(long milliseconds) {
    REQUIRE(nanosleep(&(struct timespec){0, milliseconds * slowness * 1000000}, NULL) == 0);
}

static void on_fault(int number, siginfo_t *info, void *context) {
    dprintf(1, "HARMED: signal %d, code %d, address %p\n", number, info->si_code, info->si_addr);
    _exit(1);
}

static void on_queued(int number, siginfo_t *info, void *context) {
    REQUIRE(info->si_code == SI_QUEUE && info->si_pid == getpid());
    REQUIRE(info->si_value.sival_int == (int)received++);
    sem_post(&delivered);
}

static sigset_t mask_of(long id) {
    sigset_t mask;
    sigemptyset(&mask);
    if (id != RECEIVER)
        sigaddset(&mask, SIGRTMIN);
    if (id == WAITER) /* the kernel queues even an ignored signal for a traced process */
        sigaddset(&mask, SIGCHLD);
    for (int i = 0; id == 0 && i < 4; i++)
        sigaddset(&mask, faults[i]);
    return mask;
}

static void check_mask(long id) {
    sigset_t now, wanted = mask_of(id);
    pthread_sigmask(SIG_BLOCK, NULL, &now);
    REQUIRE(memcmp(&now, &wanted, 8) == 0);
}

static void work(long id, int *pipe_ends) {
    long lap = laps[id], token = compute(lap + id);
    REQUIRE(page.beside[id] == lap && page.written[id] == lap);
    page.beside[id] = page.written[id] = word = lap + 1;
    REQUIRE(page.shared++ >= lap);
    REQUIRE(write(pipe_ends[1], &token, 8) == 8);
    REQUIRE(read(pipe_ends[0], &page.piped[id], 8) == 8 && page.piped[id] == token);
    nap(10);
}

static void send_burst(void) {
    for (int i = 0; i < BURST; i++)
        REQUIRE(sigqueue(getpid(), SIGRTMIN, (union sigval){laps[SENDER] * BURST + i}) == 0);
    for (int i = 0; i < BURST; i++)
        REQUIRE(sem_wait(&delivered) == 0);
    nap(10);
}

static void start(pthread_t *thread, void *(*body)(void *), long id) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stacks[id], sizeof stacks[id]);
    REQUIRE(pthread_create(thread, &attributes, body, (void *)id) == 0);
}

static void *live_briefly(void *unused) { return (void *)compute(1); }

static void breed(void) {
    pthread_t thread;
    int status;
    start(&thread, live_briefly, THREADS);
    REQUIRE(pthread_join(thread, NULL) == 0);
    pid_t child = laps[BREEDER] % 4 ? fork() : vfork();
    if (child == 0) {
        compute(page.shared);
        _exit(7);
    }
    REQUIRE(waitpid(child, &status, 0) == child && status == 7 << 8);
    nap(10);
    if (last_order == 'i')
        _exit(42);
    if (last_order == 'e')
        execv(arguments[0], arguments);
}

static void *run(void *argument) {
    long id = (long)argument;
    int pipe_ends[2], poller = epoll_create1(EPOLL_CLOEXEC);
    sigset_t mask = mask_of(id);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    REQUIRE(pipe2(pipe_ends, O_CLOEXEC) == 0);
    for (;; laps[id]++) {
        if (id < WORKERS)
            work(id, pipe_ends);
        else if (id == WAITER)
            REQUIRE(epoll_wait(poller, &page.event, 1, 15 * slowness) == 0);
        else if (id == SENDER)
            send_burst();
        else if (id == RECEIVER)
            pause();
        else
            breed();
        check_mask(id);
    }
}

static int copy_code(struct dl_phdr_info *object, size_t size, void *count) {
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *header = &object->dlpi_phdr[i];
        if (header->p_type == PT_LOAD && header->p_flags & PF_X) {
            int n = (*(int *)count)++;
            code[n].start = (char *)object->dlpi_addr + header->p_vaddr;
            code[n].size = header->p_memsz;
            code[n].copy = memcpy(malloc(code[n].size), code[n].start, code[n].size);
        }
    }
    return 0;
}

/* Only the addresses at which the rights change: the kernel need not merge what was split. */
static void read_maps(char *out) {
    char line[512], rights[8], previous[8] = "";
    unsigned long low, high, end = 0;
    FILE *file = fopen("/proc/self/maps", "re");
    while (fgets(line, sizeof line, file) && sscanf(line, "%lx-%lx %7s", &low, &high, rights) == 3) {
        if (low != end || strcmp(rights, previous))
            out += sprintf(out, "%lx\n%s %lx-", end, rights, low);
        strcpy(previous, rights);
        end = high;
    }
    fclose(file);
}

static void await_laps(void) {
    long before[THREADS];
    for (int id = 0; id < THREADS; id++)
        before[id] = laps[id];
    for (int id = 0; id < THREADS; id++)
        while (laps[id] == before[id])
            nap(2);
}

static void check(void) {
    struct sigaction action;
    await_laps();
    for (int n = 0; code[n].size; n++)
        REQUIRE(memcmp(code[n].start, code[n].copy, code[n].size) == 0);
    for (int i = 0; i < 4; i++)
        REQUIRE(sigaction(faults[i], NULL, &action) == 0 && action.sa_sigaction == on_fault);
    read_maps(maps_now);
    if (strcmp(maps_now, maps_at_start))
        dprintf(1, "were:\n%s\nare:\n%s\n", maps_at_start, maps_now);
    REQUIRE(strcmp(maps_now, maps_at_start) == 0);
    check_mask(THREADS);
    dprintf(1, "SOUND after %ld signals\n", received);
}

int main(int count, char **words) {
    pthread_t thread;
    char order[16];
    int segments = 0;
    sigset_t mask = mask_of(THREADS);
    arguments = words;
    slowness = count > 1 ? atoi(words[1]) : 1;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* for kernels with Yama */
    signal(SIGRTMIN, SIG_IGN);                 /* drops those sent before an exec */
    sigprocmask(SIG_SETMASK, &mask, NULL);
    for (int i = 0; i < 4; i++)
        sigaction(faults[i], &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, 0);
    sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = on_queued, .sa_flags = SA_SIGINFO}, 0);
    sem_init(&delivered, 0, 0);
    dl_iterate_phdr(copy_code, &segments);
    for (long id = 0; id < THREADS; id++)
        start(&thread, run, id);
    await_laps();
    read_maps(maps_at_start);
    dprintf(1, "READY %d\n", getpid());
    while (fgets(order, sizeof order, stdin)) {
        if (order[0] == 'c')
            check();
        else if (order[0] == 'r')
            read_maps(maps_at_start);
        else
            last_order = order[2];
    }
    REQUIRE(feof(stdin));
    return 0;
}
