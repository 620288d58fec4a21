/* syscalls COUNT: make cheap system calls that write to memory, then write to `watched` and
   call the eight `rare` functions. */
#include "bench.h"
#include <fcntl.h>
#include <sys/syscall.h>

const int read_number = SYS_read;
long calls;
long watched;

#define RARE(n) static void rare##n(void) {}
RARE(0)
RARE(1)
RARE(2)
RARE(3)
RARE(4)
RARE(5)
RARE(6)
RARE(7)

int main(int argc, char **argv)
{
    long count = atol(argv[1]);
    char byte;
    int zeros = open("/dev/zero", O_RDONLY);
    ready();
    for (calls = 0; calls < count; calls++)
        require(read(zeros, &byte, 1) == 1, "read");
    watched = 1;
    rare0(), rare1(), rare2(), rare3(), rare4(), rare5(), rare6(), rare7();
    return done(calls);
}
