/* Writes to both streams, with the protocol's own characters, and more than a pipe holds. */
#include <stdio.h>

void spoken(void) {}

int main(void) {
    printf("out $#}* 100%%s\n");
    fprintf(stderr, "err\n");
    spoken();
    for (int i = 0; i < 5000; i++)
        printf("line %d of a long speech\n", i);
    printf("last words");
    return 0;
}
