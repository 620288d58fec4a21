/* robust exit|signal|killed|exec: a child ends while it holds a robust mutex in the watched page.
   The kernel must be able to write there, or the parent never learns of it. */
#include "harm.h"

static void own_and_end(void) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    if (!HAS("locks-late")) CHECK(pthread_mutex_lock(&page->lock) == 0);
    meet();
    if (HAS("locks-late")) CHECK(pthread_mutex_lock(&page->lock) == 0);
    touch(watched);
    done();
    if (HAS("signal")) raise(SIGTERM);
    if (HAS("exec")) execlp("true", "true", NULL);
    if (HAS("killed")) hold(), raise(SIGKILL);
    _exit(0);
}

int main(int count, char **words) {
    begin(count, words);
    use_page(map(PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1));
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    CHECK(pthread_mutex_init(&page->lock, &kind) == 0);
    if (fork() == 0) own_and_end();
    int status;
    CHECK(wait(&status) > 0 && status == (HAS("signal") ? SIGTERM : HAS("killed") ? SIGKILL : 0));
    CHECK(pthread_mutex_trylock(&page->lock) == EOWNERDEAD);
    return passed();
}
