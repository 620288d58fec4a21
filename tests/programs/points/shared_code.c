/* Runs code from a shared mapping of a file that is open only for reading. Build with -O2. */
#include "points.h"

enum { SLOTS = 8, SLOT = 32 };
char *code, image[SLOTS * SLOT];

KEPT int one(void) { return 1; }

int main(void) {
    char path[64];
    int file = memfd_create("code", 0), sum = 0;
    for (int i = 0; i < SLOTS; i++) memcpy(image + i * SLOT, one, 16);
    CHECK(write(file, image, sizeof image) == sizeof image);
    sprintf(path, "/proc/self/fd/%d", file);
    code = mmap(NULL, PAGE, RX, MAP_SHARED, open(path, O_RDONLY), 0);
    ready();
    for (int i = 0; i < SLOTS; i++) sum += ((int (*)(void))(code + i * SLOT))();
    CHECK(!memcmp(code, image, sizeof image));
    printf("RESULT %d\n", sum);
}
