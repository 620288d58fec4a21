/* Answers each line of input with what its functions return. Some lines do more first. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

pthread_mutex_t shared_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t entered, released;
static char *signal_stack;
int touched, not_a_function;

int price(int n) { return n * 10 + touched * 0; }
static int tax(int n) { return n + 1; }
static int twin(void) { return 1; }
int other_twin(void);

#if defined __x86_64__ || defined __i386__
#define BRIEF "xor %eax, %eax; nop; nop; ret"
#define TINY "ret"
#elif defined __aarch64__
#define BRIEF "mov w0, 0; ret"
#define TINY ".2byte 0"
#else
#define BRIEF "c.li a0, 0; c.jr ra"
#define TINY "c.jr ra"
#endif
#define FUNCTION(name, code) \
    asm(".text; .balign 4; .type " #name ", %function; " #name ": " code \
        "; .size " #name ", . - " #name "; .balign 4")
FUNCTION(brief, BRIEF);
FUNCTION(tiny, TINY);
int brief(void);

void park(void) {
    sem_post(&entered);
    while (sem_wait(&released)) {}
}

static void on_signal(int number) { park(); }
static void park_in_handler(void) { raise(SIGUSR1); }

int outer(void (*inner)(void)) {
    inner();
    return 0;
}

static void *hold(void *how) {
    char own[1 << 16];
    pthread_setname_np(pthread_self(), "holder");
    if (!strcmp(how, "lock")) {
        pthread_mutex_lock(&shared_lock);
        park();
        pthread_mutex_unlock(&shared_lock);
    } else if (!strcmp(how, "loader")) {
        dlopen(getenv("PARKING_LIBRARY"), RTLD_NOW);
    } else if (!strcmp(how, "call")) {
        outer(park);
    } else {
        stack_t stack = {strcmp(how, "nested") ? signal_stack : own, 0, sizeof own};
        sigaltstack(&stack, 0);
        outer(park_in_handler);
    }
    return 0;
}

int main(void) {
    static char line[64], how[64];
    pthread_t holder;
    setvbuf(stdout, 0, _IOLBF, 0);
    signal_stack = malloc(1 << 16);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, 0);
    puts("ready");
    for (errno = 77; read(0, line, sizeof line - 1) > 0; errno = 77) {
        int error = errno;
        if (sscanf(line, "hold %s", how) == 1) {
            pthread_create(&holder, 0, hold, how);
            sem_wait(&entered);
        } else if (!strncmp(line, "release", 7)) {
            sem_post(&released);
            pthread_join(holder, 0);
        } else if (!strncmp(line, "fork", 4)) {
            if (fork()) {
                wait(0);
                return 0;
            }
            printf("child %d\n", getpid());
        }
        int children = waitpid(-1, 0, WNOHANG | __WALL) >= 0;
        printf("price %d tax %d twins %d %d brief %d errno %d children %d\n", price(2), tax(2),
               twin(), other_twin(), brief(), error, children);
    }
    return 1;
}
