/* Memory to read and write: `pattern` holds every byte, and nothing is mapped from `edge` on. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

unsigned char pattern[256], room[3 << 20];
char *edge;
volatile long value;

void leave_with_number(int number) { _exit(number); }
void leave_with_42(void) { _exit(42); }
void ready(void) {}
void later(void) {}

int main(void) {
    long page = getpagesize();
    for (int i = 0; i < 256; i++)
        pattern[i] = i;
    edge = (char *)mmap(NULL, 2 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + page;
    munmap(edge, page);
    signal(SIGUSR1, leave_with_number);
    ready();
    value += 1;
    later();
    printf("RESULT %ld\n", value);
    return 0;
}
