/* What the programs that try breakpoints and watchpoints share. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096
#define PAGE_ALIGNED __attribute__((aligned(PAGE)))
#define KEPT __attribute__((noipa))
#define RW (PROT_READ | PROT_WRITE)
#define RX (PROT_READ | PROT_EXEC)
#define RWX (RW | PROT_EXEC)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define IS(name) (strcmp(how, name) == 0)
#define CHECK(condition) \
    ((condition) ? (void)0 : (dprintf(1, "FAILED %d: %s: %m\n", __LINE__, #condition), _exit(1)))

/* Too large for any CPU's triggers, so a watch on one always takes a guard. */
typedef struct Large { volatile char bytes[256]; } Large;

KEPT void ready(void) {}
KEPT void done(void) {}
KEPT void touch(Large *large) { large->bytes[100]++; }

static inline pthread_t start(void *(*function)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, function, argument) == 0);
    return thread;
}

static inline void wait_until_asleep(volatile pid_t *tid) {
    char path[64], text[256];
    while (!*tid) sched_yield();
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", *tid);
    do {
        int file = open(path, O_RDONLY);
        memset(text, 0, sizeof text);
        CHECK(read(file, text, sizeof text - 1) > 0);
        close(file);
    } while (!strstr(text, ") S "));
}

/* Whether the kernel shows the page with these rights, such as "rw-". */
static inline int has_rights(const volatile void *address, const char *wanted) {
    FILE *maps = fopen("/proc/self/maps", "r");
    unsigned long low, high;
    char rights[5];
    int found = 0;
    while (fscanf(maps, "%lx-%lx %4s%*[^\n]", &low, &high, rights) == 3)
        if (low <= (uintptr_t)address && (uintptr_t)address < high)
            found = !strncmp(rights, wanted, 3);
    fclose(maps);
    return found;
}
