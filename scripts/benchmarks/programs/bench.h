/* Every program calls ready(), does its work, and ends through done(), which prints a result
   that must not depend on whether the program was debugged. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

__attribute__((noipa)) static void ready(void)
{
}

__attribute__((noipa)) static int done(unsigned long result)
{
    printf("RESULT %lu\n", result);
    return 0;
}

static void require(int succeeded, const char *what)
{
    if (!succeeded) {
        perror(what);
        exit(1);
    }
}
