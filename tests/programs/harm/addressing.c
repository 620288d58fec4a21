/* addressing gather|scatter|segment: uses the watched page through instructions whose addresses
   are in no general register. Only `inside` uses the watched bytes. */
#include "harm.h"

#if defined __x86_64__ || defined __i386__
#include <immintrin.h>

enum { BESIDE = 1024 / sizeof(int), WATCHED = 100 / sizeof(int) };
static int lanes[16], results[16], chosen[8] = {-1, -1, -1, -1, -1, -1, -1, -1};
static uintptr_t base;

#define INLINE static inline __attribute__((always_inline))
#define WITH(feature) __attribute__((target(feature)))

WITH("avx2") INLINE void gather(void) {
    __m256i where = _mm256_loadu_si256((void *)lanes), mask = _mm256_loadu_si256((void *)chosen);
    __m256i found = _mm256_mask_i32gather_epi32(where, (int *)page, where, mask, 4);
    _mm256_storeu_si256((void *)results, found);
}

WITH("avx512f") INLINE void scatter(void) {
    _mm512_i32scatter_epi32(page, _mm512_loadu_si512(lanes), _mm512_set1_epi32(7), 4);
}

INLINE void add_through_segment(volatile void *address) {
    asm volatile("addl $0x1010101, %%gs:(%0)" : : "r"((uintptr_t)address - base) : "cc", "memory");
}

WITH("avx2") KEPT void gather_beside(void) { gather(); }
WITH("avx2") KEPT void gather_inside(void) { gather(); }
WITH("avx512f") KEPT void scatter_beside(void) { scatter(); }
WITH("avx512f") KEPT void scatter_inside(void) { scatter(); }

/* Both begin before the watched bytes, and only the second reaches into them. */
KEPT void segment_beside(void) { add_through_segment(watched->bytes - 4); }
KEPT void segment_inside(void) { add_through_segment(watched->bytes - 2); }

int main(int count, char **words) {
    begin(count, words);
    for (int lane = 0; lane < 16; lane++) lanes[lane] = BESIDE + lane;
    /* The watched lane is not the first, so the fault's address is that of a neighbour. */
    if (HAS("gather")) {
        NEED(__builtin_cpu_supports("avx2"), "AVX2");
        watched->bytes[100] = 9;
        meet();
        gather_beside();
        lanes[5] = WATCHED;
        chosen[5] = 0;
        if (HAS("masked")) gather_beside();
        chosen[5] = -1;
        gather_inside();
        done();
        CHECK(results[5] == 9 && results[4] == 0);
    } else if (HAS("scatter")) {
        NEED(__builtin_cpu_supports("avx512f"), "AVX-512");
        meet();
        scatter_beside();
        lanes[5] = WATCHED;
        scatter_inside();
        done();
        CHECK(watched->bytes[100] == 7 && page->beside[0] == 7);
    } else {
#ifdef __i386__
        asm("mov %%gs:0, %0" : "=r"(base));
#else
        enum { ARCH_SET_GS = 0x1001 };
        base = (uintptr_t)page - 64;
        CHECK(syscall(SYS_arch_prctl, ARCH_SET_GS, base) == 0);
#endif
        watched = (Large *)page->beside;
        meet();
        segment_beside();
        segment_inside();
        done();
        CHECK(watched->bytes[1] == 1 && watched->bytes[2] == 0);
    }
    return passed();
}
#else
int main(void) { NEED(0, "x86"); }
#endif
