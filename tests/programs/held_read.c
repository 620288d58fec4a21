/* One thread reads into the page of `data.watched`, while the other runs a handler for SIGBUS. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

struct {
    char watched[256], buffer[16];
} data __attribute__((aligned(4096)));
volatile int go;

static void handle(int number) {}

static void *raiser(void *unused) {
    usleep(50000);
    raise(SIGBUS);
    return NULL;
}

int main(void) {
    pthread_t thread;
    int ends[2];
    signal(SIGBUS, handle);
    if (pipe(ends) || write(ends[1], "hello", 5) != 5)
        return 1;
    pthread_create(&thread, NULL, raiser, NULL);
    while (!go) {}
    long count = read(ends[0], data.buffer, 5);
    printf("RESULT %ld '%s'\n", count, data.buffer);
    pthread_join(thread, NULL);
}
