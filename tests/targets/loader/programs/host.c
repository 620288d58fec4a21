/* Obeys commands on stdin, and answers each with one hexadecimal number.
   Commands that start with "other" run in a second thread, older than any plugin. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

__thread int host_local = 5;
static void *plugin;
static char command[32], argument[4096];
static sem_t asked, answered;

static void *obey(void) {
    void *pointer;
    if (!strcmp(command, "open")) return plugin = dlopen(argument, RTLD_NOW);
#ifdef LM_ID_NEWLM
    if (!strcmp(command, "isolate")) return plugin = dlmopen(LM_ID_NEWLM, argument, RTLD_NOW);
#endif
    if (!strcmp(command, "close")) return dlclose(plugin) ? NULL : plugin;
    if (!strcmp(command, "symbol")) return dlsym(plugin, argument);
    if (!strcmp(command, "call")) return ((void *(*)(void))dlsym(plugin, argument))();
    if (!strcmp(command, "local")) return &host_local;
    if (!strcmp(command, "longjmp")) return (void *)longjmp;
    if (!strcmp(command, "puts")) return (void *)puts;
    if (!strcmp(command, "obey")) return (void *)obey;
#ifdef __x86_64__
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
#elif defined __i386__
    __asm__("mov %%gs:0, %0" : "=r"(pointer));
#else
    pointer = __builtin_thread_pointer();
#endif
    return strcmp(command, "pointer") ? NULL : pointer;
}

static void answer(const char *line) {
    sscanf(line, "%31s %4095[^\n]", command, argument);
    printf("%lx\n", (unsigned long)obey());
    fflush(stdout);
}

static void *other(void *line) {
    for (;;) {
        sem_wait(&asked);
        answer((char *)line + strlen("other"));
        sem_post(&answered);
    }
}

int main(void) {
    static char line[4200];
    pthread_t thread;
    sem_init(&asked, 0, 0);
    sem_init(&answered, 0, 0);
    pthread_create(&thread, NULL, other, line);
    while (fgets(line, sizeof line, stdin)) {
        if (strncmp(line, "other", strlen("other"))) {
            answer(line);
        } else {
            sem_post(&asked);
            sem_wait(&answered);
        }
    }
    return 0;
}
