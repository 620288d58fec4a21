/* The bundle's `trapline` command: start the bundled Python through the bundled loader.

   trapline hands its environment on to the program, so this sets no variable. A shell script
   could not do that: a shell adds PWD and SHLVL, and drops names that it cannot spell. */
#define _GNU_SOURCE
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int fail(const char *what)
{
    fprintf(stderr, "trapline: cannot use %s: %m\n", what);
    return 1;
}

int main(int argc, char **argv)
{
    char home[PATH_MAX], loader[PATH_MAX + 32], python[PATH_MAX + 32];
    if (!realpath("/proc/self/exe", home))
        return fail("/proc (is it mounted?)");
    *strrchr(home, '/') = '\0';
    /* The loader's file name is the name that ps and killall know the process by. */
    sprintf(loader, "%s/runtime/lib/trapline", home);
    sprintf(python, "%s/runtime/bin/python3", home);

    /* With $ORIGIN, a colon in the bundle's own path does not split the list. */
    char *start[] = {loader, "--inhibit-cache", "--library-path", "$ORIGIN/../lib",
                     python, "-I", "-S", "-X", "utf8", "-m", "stub"};
    size_t count = sizeof start / sizeof *start;
    char **command = calloc(count + argc, sizeof *command);
    if (!command)
        return fail("memory");
    memcpy(command, start, sizeof start);
    for (int i = 1; i < argc; i++)
        command[count + i - 1] = argv[i];
    execv(loader, command);
    return fail(loader);
}
