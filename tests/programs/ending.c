/* Ends as told: `exit STATUS`, `raise SIGNAL` or `fault`. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

int main(int count, char **words) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (!strcmp(words[1], "fault"))
        *(volatile int *)0x1234 = 1;
    if (!strcmp(words[1], "raise"))
        raise(atoi(words[2]));
    return atoi(words[2]);
}
