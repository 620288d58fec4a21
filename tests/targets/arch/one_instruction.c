/* Runs single aarch64 or RISC-V instructions. Each request on standard input is an instruction,
   four registers and the memory. Each reply is those registers and that memory afterwards. */

#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define ARENA ((uint8_t *)0x20000000)
#define ARENA_SIZE 128

__attribute__((visibility("hidden"))) extern const char template[], slot[], template_end[];
#ifdef __aarch64__
__asm__("template: ldp x1, x2, [x0]; ldp x3, x4, [x0, 16]; ldr q2, [x0, 16]\n"
        "slot: nop\n"
        "stp x1, x2, [x0]; stp x3, x4, [x0, 16]; ret; template_end:");
#else
__asm__(".option push; .option norvc; .balign 4\n"
        "template: ld a1, 0(a0); ld a2, 8(a0); ld a3, 16(a0); ld a4, 24(a0)\n"
        "slot: nop\n"
        "sd a1, 0(a0); sd a2, 8(a0); sd a3, 16(a0); sd a4, 24(a0); ret; template_end: .option pop");
#endif

int main(void) {
    uint64_t registers[4];
    int anonymous = MAP_PRIVATE | MAP_ANONYMOUS, size = template_end - template;
    char *code = mmap(0, size, PROT_READ | PROT_WRITE | PROT_EXEC, anonymous, -1, 0);
    mmap(ARENA, ARENA_SIZE, PROT_READ | PROT_WRITE, anonymous | MAP_FIXED, -1, 0);
    memcpy(code, template, size);
    while (fread(code + (slot - template), 4, 1, stdin) && fread(registers, 8, 4, stdin) &&
           fread(ARENA, ARENA_SIZE, 1, stdin)) {
        __builtin___clear_cache(code, code + size);
        ((void (*)(uint64_t *))code)(registers);
        fwrite(registers, 8, 4, stdout);
        fwrite(ARENA, ARENA_SIZE, 1, stdout);
    }
}
