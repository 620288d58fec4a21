/* syscalls COUNT: make cheap system calls. */
#include "bench.h"
#include <fcntl.h>
#include <sys/syscall.h>

const int read_number = SYS_read;

int main(int argc, char **argv)
{
    long count = atol(argv[1]), calls;
    char byte;
    int zeros = open("/dev/zero", O_RDONLY);
    ready();
    for (calls = 0; calls < count; calls++)
        require(read(zeros, &byte, 1) == 1, "read");
    return done(calls);
}
