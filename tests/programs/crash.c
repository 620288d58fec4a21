/* A thread crashes while another waits for its mutex. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char motto[3 * 4096] = {[8192] = 'f', 'i', 'l', 'e', 'd'};
char *message;
__thread int mine = 100;
pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
volatile int held;

void fall(volatile int *nowhere, double ratio) { *nowhere = ratio; }

int main_thread_waits(void) {
    char text[512] = "";
    int file = open("/proc/self/stat", O_RDONLY);
    read(file, text, sizeof text - 1);
    close(file);
    return *(volatile int *)&lock == 2 && strstr(text, ") S ");
}

void *crasher(void *unused) {
    mine = 7;
    pthread_mutex_lock(&lock);
    held = 1;
    while (!main_thread_waits())
        usleep(1000);
    fall((int *)0x10, 2.5);
    return NULL;
}

int main(void) {
    pthread_t thread;
    message = strdup("on the heap");
    pthread_create(&thread, NULL, crasher, NULL);
    while (!held)
        usleep(1000);
    return pthread_mutex_lock(&lock);
}
