/* Page faults in known numbers: from a line, a function, a thread and a child process. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

long page;

char *fresh(int pages) {
    char *start = mmap(0, pages * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(start, pages * page, MADV_NOHUGEPAGE);
    return start;
}

void *touch(void *pages) {
    char *start = fresh((long)pages);
    for (long i = 0; i < (long)pages; i++)
        start[i * page] = 1;
    return NULL;
}

void lines(volatile char *one) {
    one[0] = 1;
    one[1] = 2;
    touch((void *)20);
}

void done(void) {}

int main(void) {
    pthread_t thread;
    page = sysconf(_SC_PAGESIZE);
    touch((void *)1);
    lines(fresh(1));
    pthread_create(&thread, NULL, touch, (void *)300);
    pthread_join(thread, NULL);
    if (fork() == 0)
        _exit(touch((void *)1000) != NULL);
    wait(NULL);
    done();
    return 0;
}
