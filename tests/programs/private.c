/* private fork|vfork|spawn: forbids access to its memory, as daemons do, and then has a child. */
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

void in_child(void) { _exit(7); }

int main(int count, char **words) {
    char *command[] = {"sh", "-c", "exit 7", NULL};
    pid_t child = -1;
    int status;
    prctl(PR_SET_DUMPABLE, 0);
    if (!strcmp(words[1], "spawn"))
        posix_spawnp(&child, "sh", NULL, NULL, command, NULL);
    else if ((child = strcmp(words[1], "fork") ? vfork() : fork()) == 0)
        in_child();
    waitpid(child, &status, 0);
    printf("RESULT exit %d\n", WIFEXITED(status) ? WEXITSTATUS(status) : -1);
}
