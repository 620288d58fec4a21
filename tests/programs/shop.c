/* A server with a thread for each of its clients, which check every reply. A number as input waits
   until they see that price, and 0 asks for the totals. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum { CLIENTS = 4 };
static atomic_long served, failed, latest;

int price(int n) { return n * 10; }

static void *serve(void *socket) {
    int request;
    while (read((long)socket, &request, sizeof request) == sizeof request) {
        int *volatile reply = malloc(2000 + request); /* too large to get by without a lock */
        *reply = price(request);
        failed += write((long)socket, reply, sizeof *reply) != sizeof *reply;
        free(reply);
    }
    failed++;
    return 0;
}

static void *ask(void *socket) {
    for (int request = 1, reply = 0;; request = request % 1000 + 1) {
        failed += write((long)socket, &request, sizeof request) != sizeof request;
        failed += read((long)socket, &reply, sizeof reply) != sizeof reply;
        failed += reply != request * 10 && reply != request * 11;
        latest = reply / request;
        served++;
    }
}

int main(void) {
    setvbuf(stdout, 0, _IOLBF, 0);
    for (int i = 0; i < CLIENTS; i++) {
        int ends[2];
        pthread_t thread;
        socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
        pthread_create(&thread, 0, serve, (void *)(long)ends[0]);
        pthread_create(&thread, 0, ask, (void *)(long)ends[1]);
    }
    puts("ready");
    for (int wanted; scanf("%d", &wanted) == 1 && wanted;) {
        for (long until = served + 100; served < until || latest != wanted;) usleep(100);
        printf("price %d\n", wanted);
    }
    printf("served %ld failed %ld\n", (long)served, (long)failed);
    return 0;
}
