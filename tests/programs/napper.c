/* Sleeps until SIGUSR1, and tells what ended the sleep. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>

static volatile sig_atomic_t signalled;
static void on_signal(int number) { signalled = 1; }

int price(int n) { return n * 10; }

int main(void) {
    struct timespec left = {0};
    signal(SIGUSR1, on_signal);
    puts("ready");
    fflush(stdout);
    int failed = nanosleep(&(struct timespec){3600}, &left);
    if (failed && errno == EINTR && signalled && left.tv_sec)
        printf("woken by the signal, with time left: price %d\n", price(2));
    return 0;
}
