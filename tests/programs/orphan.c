/* Leave an orphan to process 1, and wait until it has been reaped. */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void)
{
    int ends[2];
    pid_t orphan;
    pipe(ends);
    if (fork() == 0) {
        pid_t parent = getpid();
        if ((orphan = fork()))
            write(ends[1], &orphan, sizeof orphan);
        else
            while (getppid() == parent)
                usleep(1000);
        _exit(0);
    }
    read(ends[0], &orphan, sizeof orphan);
    wait(NULL);
    while (kill(orphan, 0) == 0) /* a zombie still takes signals */
        usleep(1000);
    puts("the orphan is gone");
    return 0;
}
