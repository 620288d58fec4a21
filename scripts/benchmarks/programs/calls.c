/* calls getppid|read|syscall MILLISECONDS: make one kind of system call for that long, and print
   the time of each. The program keeps the time, so that the warm-up can be left out. */
#include "bench.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>

#define LARGEST_PAGE 65536
#define BATCH 100
#define WARM_UP_BATCHES 20

unsigned char quiet[LARGEST_PAGE] __attribute__((aligned(LARGEST_PAGE)));
long batches, finished;
static int zeros;

#define COLD(n) __attribute__((noipa)) int cold##n(int x) { return x * 1##n + zeros; }
#define FIVE(n) COLD(n##0) COLD(n##1) COLD(n##2) COLD(n##3) COLD(n##4)
FIVE(0) FIVE(1) FIVE(2) FIVE(3) FIVE(4) FIVE(5) FIVE(6) FIVE(7) FIVE(8) FIVE(9)

/* The loop has its own page, because an emulator slows all the code in a page with a trigger. */
__attribute__((noipa, aligned(4096))) static void each_call(char kind)
{
    char byte;
    if (kind == 'g')
        getppid();
    else if (kind == 's')
        syscall(SYS_getppid);
    else
        require(read(zeros, &byte, 1) == 1, "read");
}

__attribute__((noipa)) static void each_batch(char kind)
{
    for (int i = 0; i < BATCH; i++)
        each_call(kind);
    batches++;
}

static double nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(int argc, char **argv)
{
    char kind = argv[1][0];
    double wanted = atol(argv[2]) * 1e6, elapsed;
    zeros = open("/dev/zero", O_RDONLY);
    signal(SIGUSR1, SIG_IGN);
    ready();
    while (batches < WARM_UP_BATCHES)
        each_batch(kind);
    double start = nanoseconds();
    do
        each_batch(kind);
    while ((elapsed = nanoseconds() - start) < wanted);
    printf("NANOSECONDS %f\n", elapsed / (BATCH * (batches - WARM_UP_BATCHES)));
    /* This stops gdb for its checks. A breakpoint would add its own cost to the loop. */
    finished = 1;
    raise(SIGUSR1);
    return done(kind);
}
