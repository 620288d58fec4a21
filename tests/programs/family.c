/* `family HOW main|thread [PROGRAM ARGS]`: fork, vfork, clone, spawn or exec from that thread. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

char **words;
volatile int touched;
char stack[1 << 18] __attribute__((aligned(16)));

void in_both(void) { touched++; }

int in_child(void *unused) {
    in_both();
    if (words[3])
        execv(words[3], words + 3);
    _exit(7);
}

void in_parent(int status) {
    printf("RESULT %s %d\n", WIFEXITED(status) ? "exit" : "signal",
           WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
}

void *act(void *unused) {
    pid_t child = 0;
    int status;
    if (!strcmp(words[1], "fork"))
        child = fork();
    else if (!strcmp(words[1], "vfork"))
        child = vfork();
    else if (!strcmp(words[1], "clone")) /* no exit signal: the kernel reports it as a thread */
        child = clone(in_child, stack + sizeof stack, 0, NULL);
    else if (!strcmp(words[1], "spawn"))
        posix_spawn(&child, words[3], NULL, NULL, words + 3, environ);
    if (child == 0)
        in_child(NULL);
    waitpid(child, &status, __WALL);
    in_both();
    in_parent(status);
    return NULL;
}

int main(int count, char **arguments) {
    pthread_t thread;
    words = arguments;
    if (!strcmp(words[2], "main"))
        return act(NULL) != NULL;
    pthread_create(&thread, NULL, act, NULL);
    return pthread_join(thread, NULL);
}
