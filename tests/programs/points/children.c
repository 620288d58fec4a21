/* Starts a child in the way that argv[1] names. It must meet no guard and no trap. */
#include "points.h"
#include <spawn.h>

struct { Large watched; volatile int beside; } page PAGE_ALIGNED;

KEPT void shared_function(void) { page.beside++; }

void check_clean(void) {
    CHECK(has_rights(&page, "rw-") && has_rights(shared_function, "r-x"));
    touch(&page.watched);
    shared_function();
}

void *idle(void *unused) { return pause(), NULL; }

int main(int argc, char **argv) {
    const char *how = argv[1];
    int status = -1;
    if (IS("threaded-fork")) start(idle, NULL);
    ready();
    page.beside++;
    if (IS("system")) {
        status = system("exit 7");
    } else if (IS("vfork")) {
        if (!vfork()) shared_function(), _exit(7);
        wait(&status);
    } else if (IS("exec")) {
        execl(argv[0], argv[0], "none", NULL);
    } else if (IS("followed")) {
        if (!fork()) touch(&page.watched), _exit(7);
        wait(&status);
    } else if (!IS("none")) {
        if (!fork()) check_clean(), _exit(7);
        wait(&status);
    }
    touch(&page.watched);
    done();
    check_clean();
    printf("RESULT %d %d\n", WEXITSTATUS(status), page.watched.bytes[100]);
}
