/* Counts to ten, through a function. */
#include <stdio.h>

volatile int total;

void add(int amount) { total += amount; }

int main(void) {
    for (int i = 1; i <= 10; i++)
        add(i);
    printf("RESULT %d\n", total);
    return 0;
}
