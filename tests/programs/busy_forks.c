/* Threads fork without end, until the process exits or execs under them. Every child holds a pipe
   open, and a witness prints when all have ended, and how many were killed on the way. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int ends[2];
volatile int forks;

void in_child(void) {}

void *forker(void *argument) {
    for (;; forks++)
        if (fork() == 0) {
            write(ends[1], "(", 1);
            in_child();
            write(ends[1], ")", 1);
            _exit(0);
        }
}

void witness(void) {
    int unfinished = 0;
    char byte;
    close(ends[1]);
    while (read(ends[0], &byte, 1) == 1)
        unfinished += byte == '(' ? 1 : -1;
    printf("RESULT %d unfinished\n", unfinished);
}

int main(int count, char **words) {
    pthread_t thread;
    pipe(ends);
    if (fork() == 0) {
        witness();
        return 0;
    }
    signal(SIGCHLD, SIG_IGN);
    for (int i = 0; i < 4; i++)
        pthread_create(&thread, NULL, forker, NULL);
    while (forks < 3)
        usleep(100);
    if (!strcmp(words[1], "exec"))
        execl("/bin/true", "true", NULL);
    _exit(0);
}
