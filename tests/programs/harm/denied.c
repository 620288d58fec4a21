/* denied non-dumpable|drop-root [load|fork], or denied exec FILE: shuts others out of its /proc. */
#include "harm.h"
#include <dlfcn.h>

KEPT void shut_out(void) {}

static int load(void) { return dlopen("libm.so.6", RTLD_NOW) != NULL; }

int main(int count, char **words) {
    begin(count, words);
    meet();
    if (HAS("exec")) CHECK(execl(words[2], words[2], NULL) == 0);
    if (HAS("non-dumpable")) CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
    if (HAS("drop-root"))
        NEED(setgid(65534) == 0 && setuid(65534) == 0, "the right to change its user");
    shut_out();
    if (HAS("load")) CHECK(load());
    if (HAS("fork")) {
        int status;
        if (fork() == 0) {
            touch(watched);
            _exit(!load() || pass_by(2) != 7);
        }
        CHECK(wait(&status) > 0 && status == 0);
    }
    for (long value = 1; value <= 3; value++) CHECK(pass_by(value) == value * 3 + 1);
    read_through_pipe(page->beside);
    touch(watched);
    done();
    touch(watched);
    CHECK(watched->bytes[100] == 2);
    return passed();
}
