/* passes THREADS PASSES [MODE]: each thread calls hot() so often, with data that shows a torn frame.
   MODE is "signals" (a timer interrupts all the time), "fork" (a child makes passes too),
   "crash" (it ends with SIGKILL) or "wait" (it goes on until `finish` is set). */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

struct item {
    long value;
    char bytes[203];
};

long passes, total, made;
volatile int finish = 1;
struct item item = {7, {1, 2, 3, [202] = 9}};
const char *word = "trapline";

void hot(long thread, long i, struct item *sometimes)
{
    long twice = 2 * i, negated = -i;
    __atomic_fetch_add(&total, twice + negated, __ATOMIC_RELAXED); /* traced */
    __atomic_fetch_add(&made, 1, __ATOMIC_RELAXED);
}

void other(void) {}
void done(void) {}
static void on_alarm(int number) {}

static void *work(void *thread)
{
    for (long i = 0; i < passes || !finish; i++)
        hot((long)thread, i, i % 2 ? NULL : &item);
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t threads[16];
    long count = atol(argv[1]);
    const char *mode = argc > 3 ? argv[3] : "";
    int status = 0;
    passes = atol(argv[2]);
    finish = strcmp(mode, "wait") != 0;
    if (!strcmp(mode, "signals")) {
        signal(SIGALRM, on_alarm);
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 3000}, {0, 100}}, NULL);
    }
    if (!strcmp(mode, "fork") && !fork())
        _exit(work(NULL) != NULL);
    wait(&status);
    for (long t = 1; t < count; t++)
        pthread_create(&threads[t], NULL, work, (void *)t);
    work(NULL);
    for (long t = 1; t < count; t++)
        pthread_join(threads[t], NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    if (!strcmp(mode, "crash"))
        raise(SIGKILL);
    other();
    done();
    printf("RESULT %ld %d\n", total, status);
}
