/* A thread keeps writing beside the watched data until gdb sets `go`. */
#include "points.h"

struct { Large watched; volatile long beside; } page PAGE_ALIGNED;
volatile int go;

KEPT long bump(long amount) { return page.beside += amount; }

void *spin(void *unused) {
    while (!go) bump(1), usleep(100);
    touch(&page.watched);
    return NULL;
}

int main(void) {
    pthread_t thread = start(spin, NULL);
    while (!page.beside) usleep(100);
    ready();
    pthread_join(thread, NULL);
    done();
    CHECK(has_rights(&page, "rw-"));
    printf("RESULT %d\n", page.watched.bytes[100]);
}
