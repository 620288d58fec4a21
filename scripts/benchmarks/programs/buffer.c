/* buffer FILE: hold a copy of the file on the heap. */
#include "bench.h"
#include <sys/stat.h>

char *buffer;
size_t size;

int main(int argc, char **argv)
{
    struct stat status;
    FILE *file = fopen(argv[1], "rb");
    require(file && stat(argv[1], &status) == 0, argv[1]);
    size = status.st_size;
    buffer = malloc(size);
    require(buffer && fread(buffer, 1, size, file) == size, argv[1]);
    ready();
    return done(size);
}
