/* Replacements for the functions of patient.c and shop.c. START is a constructor's body. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef PRICE
#define PRICE 11
#endif

extern pthread_mutex_t shared_lock;
extern int touched;
void park(void), missing(void);

int price(int n) { return n * PRICE; }
__attribute__((used)) static int tax(int n) { return n + 2; }
int twin(void) { return 9; }
int brief(void) { return 5; }
int tiny(void) { return 0; }
int only_in_fix(void) { return 0; }
int not_a_function(void) { return 0; }
int getppid(void) { return -7; }

int outer(void (*inner)(void)) {
    inner();
    return 1;
}

#ifdef START
__attribute__((constructor)) static void start(void) { START; }
#endif
