/* Changes mapped memory by way of the file behind it. */
#include "points.h"
#include <sys/ioctl.h>
#include <sys/sendfile.h>

Large *mapped;

int main(void) {
    int file = memfd_create("mapped", 0), other = memfd_create("other", 0);
    CHECK(!ftruncate(file, PAGE) && pwrite(other, "b", 1, 0) == 1);
    mapped = mmap(NULL, PAGE, RW, MAP_SHARED, file, 0);
    ready();
    CHECK(pwrite(file, "a", 1, 0) == 1);
    CHECK(sendfile(file, other, NULL, 1) == 1);
    CHECK(!fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, PAGE));
    ioctl(-1, 0);
    done();
}
