/* trap_action [handled|ignored] [blocked] [thread] [busy]: sets SIGTRAP up and then loads a
   library, which takes it over gdb's own breakpoint in the loader. */
#include "harm.h"
#include <dlfcn.h>

static void handler(int number) {}

static void *load(void *unused) {
    struct sigaction wanted = {.sa_flags = SA_RESTART}, found;
    wanted.sa_handler = HAS("handled") ? handler : HAS("ignored") ? SIG_IGN : SIG_DFL;
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR1);
    if (HAS("blocked")) sigaddset(&mask, SIGTRAP);
    CHECK(sigaction(SIGTRAP, &wanted, NULL) == 0 && !pthread_sigmask(SIG_SETMASK, &mask, NULL));
    CHECK(dlopen("libm.so.6", RTLD_NOW));
    CHECK(sigaction(SIGTRAP, NULL, &found) == 0 && !pthread_sigmask(SIG_SETMASK, NULL, &mask));
    CHECK(found.sa_handler == wanted.sa_handler && found.sa_flags & SA_RESTART);
    CHECK(sigismember(&mask, SIGTRAP) == HAS("blocked") && sigismember(&mask, SIGUSR1));
    return NULL;
}

int main(int count, char **words) {
    begin(count, words);
    meet();
    for (int round = 0; HAS("busy") && round < 5000; round++) getppid();
    if (HAS("thread"))
        pthread_join(start(load, NULL), NULL);
    else
        load(NULL);
    return passed();
}
