/* libraries COUNT DIRECTORY: load that many libraries and say so. Once `go` is set or standard
   input closes, make a few thousand system calls. The libraries are copies of libm, kept in the
   directory, so that each has as much code as a real one. */
#define _GNU_SOURCE
#include "bench.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <sys/sendfile.h>

volatile int go;
long watched;

static void copy_libm(const char *path)
{
    struct link_map *libm;
    require(dlinfo(dlopen("libm.so.6", RTLD_LAZY), RTLD_DI_LINKMAP, &libm) == 0, "libm");
    int from = open(libm->l_name, O_RDONLY), to = creat(path, 0755);
    require(sendfile(to, from, NULL, 1 << 30) > 0, path);
    close(from);
    close(to);
}

int main(int argc, char **argv)
{
    int count = atoi(argv[1]);
    for (int i = 0; i < count; i++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/library%d.so", argv[2], i);
        if (access(path, F_OK) != 0)
            copy_libm(path);
        require(dlopen(path, RTLD_LAZY) != NULL, path);
    }
    puts("started");
    fflush(stdout);
    struct pollfd input = {STDIN_FILENO, POLLIN};
    while (!go && poll(&input, 1, 1) <= 0)
        continue;
    for (int i = 0; i < 3000; i++)
        getppid();
    ready();
    return done(count);
}
