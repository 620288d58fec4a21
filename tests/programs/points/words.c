/* Stores to many words, to two at once, and into a block of more than 64 KiB. */
#include "points.h"

volatile long words[64] PAGE_ALIGNED;
volatile union { int halves[2]; long long whole; } pair PAGE_ALIGNED;
struct { volatile long words[12500]; } huge;

KEPT void store_both(void) { pair.whole = 0x200000001; }
KEPT void store_huge(void) { huge.words[12499] = 1; }

int main(void) {
    for (int i = 0; i < 64; i++) words[i] = i + 1;
    store_both();
    store_huge();
    done();
    printf("RESULT %ld\n", words[63]);
}
