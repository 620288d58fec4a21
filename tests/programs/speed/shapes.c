/* Code of many shapes, run in rounds for as long as gdb sets `again`. */
#include "../points/points.h"

long pass, table[8] = {3, 1, 4, 1, 5, 9, 2, 6};
volatile int again;

KEPT long leaf(long i) { return i ^ 5; }
long (*volatile indirect)(long) = leaf;

KEPT long compiled(long i) {
    long sum = table[i & 7];
    for (int turn = 0; turn < (i & 3); turn++) sum += turn & 1 ? leaf(sum) : indirect(i);
    return sum * 1.5 > 40 ? sum / 3 : -sum;
}

#ifdef __x86_64__
long assembled(long);
asm(".pushsection .text; .type assembled, @function; assembled:"
    "push %rbx; push %rbp; pop %rbp; pop %rbx;"
    /* The red zone and the flags are live. */
    "mov %rdi, -8(%rsp); mov %rdi, -128(%rsp); xor %eax, %eax;"
    "cmp $60, %rdi; nop; adc %eax, %eax; std; nop; cld;"
    "add -8(%rsp), %rax; add -128(%rsp), %rax; add table(%rip), %rax;"
    /* Branches land in the middle of short instructions. */
    "test $1, %dil; jz 1f; inc %eax; 1: inc %eax; nop;"
    "mov $2, %ecx; nop; 2: inc %eax; loop 2b; jrcxz 3f; ud2;"
    "3: lea 4f(%rip), %rdx; jmp *%rdx; 4: call 5f; add $1, %rax; ret;"
    "5: inc %eax; ret; .size assembled, . - assembled; .popsection");
#else
#define assembled leaf
#endif

KEPT long run(void) {
    long sum = 0;
    for (pass = 0; pass < 130; pass++) sum = sum % 1000003 * 31 + compiled(pass) + assembled(pass);
    return sum;
}

int main(void) {
    long expected = run();
    ready();
    while (again) {
        CHECK(run() == expected);
        done();
    }
    printf("RESULT %ld\n", expected);
}
