/* `large threads|libraries|megabytes|breakpoints COUNT` gets that large. After a line of input, it calls
   `finish`. It prints the addresses that a client needs, and then "READY". */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { MEGABYTE = 1 << 20 };

asm(".text\n.balign 4\nsled: .rept 10000\nnop\n.endr\nsled_end: ret");
void sled(void);

__attribute__((noipa)) void finish(void) {}

static void *idle(void *unused) {
    for (;;)
        pause();
}

static void start_threads(long count) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 17);
    while (count--)
        if (pthread_create(&thread, &attributes, idle, NULL))
            exit(1);
}

static void load_libraries(long count) {
    char name[32];
    while (count--) {
        sprintf(name, "./%ld.so", count);
        printf("at %p\n", dlsym(dlopen(name, RTLD_NOW), "offered"));
    }
}

/* The same megabyte of noise over and over, which costs no memory and does not compress. */
static void map_noise(long count) {
    int file = memfd_create("noise", 0);
    char *start = mmap(NULL, count * MEGABYTE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < MEGABYTE / 4; i++)
        write(file, &(int){mrand48()}, 4);
    while (count--)
        mmap(start + count * MEGABYTE, MEGABYTE, PROT_READ, MAP_SHARED | MAP_FIXED, file, 0);
    printf("at %p\n", start);
}

int main(int count, char **words) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* for kernels with Yama */
    if (words[1][0] == 't')
        start_threads(atol(words[2]));
    else if (words[1][0] == 'l')
        load_libraries(atol(words[2]));
    else if (words[1][0] == 'm')
        map_noise(atol(words[2]));
    puts("READY");
    fflush(stdout);
    getchar();
    sled();
    finish();
    return 0;
}
