/* A 32-bit crash that needs no 32-bit C library. */
int answer = 42;

void fall(volatile int *nowhere) { *nowhere = answer; }

void _start(void) { fall((int *)0x10); }
