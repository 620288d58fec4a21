/* Prints what it was started with. Arguments are in hexadecimal, so that every byte shows. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/personality.h>
#include <unistd.h>

int main(int count, char **words) {
    printf("ARGS");
    for (int i = 1; i < count; i++) {
        printf(" <");
        for (char *byte = words[i]; *byte; byte++)
            printf("%02x", (unsigned char)*byte);
        printf(">");
    }
    printf("\nCOLOUR [%s]\n", getenv("COLOUR") ?: "unset");
    printf("DIRECTORY [%s]\n", getcwd(NULL, 0));
    printf("RANDOM %d\n", !(personality(0xffffffff) & ADDR_NO_RANDOMIZE));

    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    printf("INHERITED");
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        if (sigismember(&mask, number) || action.sa_handler == SIG_IGN)
            printf(" signal-%d", number);
    }
    for (int descriptor = 3; descriptor < 64; descriptor++)
        if (close(descriptor) == 0)
            printf(" descriptor-%d", descriptor);
    printf("\nEND\n");
    return 0;
}
