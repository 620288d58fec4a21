/* The first thread exits, and the second carries on and ends the process with status 3. */
#include <pthread.h>
#include <stdlib.h>

pthread_t leader;
volatile int value = 41;

void alone(void) {}

void *survivor(void *unused) {
    pthread_join(leader, NULL);
    alone();
    value++;
    exit(3);
}

void leaving(void) {}

int main(void) {
    pthread_t thread;
    leader = pthread_self();
    pthread_create(&thread, NULL, survivor, NULL);
    leaving();
    pthread_exit(NULL);
}
