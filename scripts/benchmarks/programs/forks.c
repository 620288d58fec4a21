/* forks COUNT: fork children one after another, and count those that exit properly. */
#include "bench.h"
#include <sys/wait.h>

int main(int argc, char **argv)
{
    long count = atol(argv[1]), healthy = 0;
    ready();
    for (long i = 0; i < count; i++) {
        int status;
        pid_t child = fork();
        if (child == 0)
            _exit(7);
        require(child > 0 && waitpid(child, &status, 0) == child, "fork");
        healthy += WIFEXITED(status) && WEXITSTATUS(status) == 7;
    }
    return done(healthy);
}
