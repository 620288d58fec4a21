/* Loads the registers of the family it is given from `in`, traps, and stores them to `out`. */
#include <stdio.h>
#include <string.h>

unsigned char in[64], out[64];
long double real = 1.25;

#define AROUND_TRAP(load, store) asm volatile(load "; int3; " store ::"S"(in), "D"(out) : "memory")
#define VECTOR(move, name) AROUND_TRAP(move " (%0), %%" name, move " %%" name ", (%1)")

int main(int count, char **words) {
    const char *name = words[1];
    for (int i = 0; i < 64; i++)
        in[i] = i + 1;
    if (!strcmp(name, "xmm3"))
        VECTOR("movdqu", "xmm3");
    if (!strcmp(name, "ymm5"))
        VECTOR("vmovdqu", "ymm5");
    if (!strcmp(name, "zmm2"))
        VECTOR("vmovdqu64", "zmm2");
    if (!strcmp(name, "k3"))
        VECTOR("kmovq", "k3");
#ifdef __x86_64__
    if (!strcmp(name, "r11"))
        VECTOR("movq", "r11");
    if (!strcmp(name, "xmm15"))
        VECTOR("movdqu", "xmm15");
    if (!strcmp(name, "ymm14"))
        VECTOR("vmovdqu", "ymm14");
    if (!strcmp(name, "zmm31"))
        VECTOR("vmovdqu64", "zmm31");
    if (!strcmp(name, "gs_base"))
        AROUND_TRAP("nop", "movq %%gs:8, %%r11; movq %%r11, (%1)");
#endif
    if (!strcmp(name, "mxcsr"))
        AROUND_TRAP("nop", "stmxcsr (%1)");
    if (!strcmp(name, "untouched"))
        AROUND_TRAP("vzeroall", "vmovdqu %%ymm7, (%1)");
    if (!strcmp(name, "pkru"))
        asm volatile("int3; rdpkru" : "=a"(*(int *)out) : "c"(0) : "edx");
    if (!strcmp(name, "st0"))
        asm volatile("fldz; fldt %0; int3; fstpt %0; fstp %%st(0)" : "+m"(real));
    printf("REAL %Lg\nRESULT ", real);
    for (int i = 0; i < 64; i++)
        printf("%02x", out[i]);
    printf("\n");
    return 0;
}
