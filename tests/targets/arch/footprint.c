/* Finds the memory that an SVE or RISC-V vector instruction really touches.

   Each request on standard input is an instruction and an image of the registers. Each reply has
   one byte for each byte of the arena: bit 0 says that it was read, and bit 1 that it was written.
   A byte was read if a change to it changes the registers. No stored byte may be zero. */

#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define ARENA ((uint8_t *)0x20000000)
#define ARENA_SIZE 2048
#define IMAGE_SIZE 576

/* A function that loads the registers from its first argument and saves them in its second.
   The labels are hidden because the aarch64 linker gives local ones a single entry in the GOT. */
__attribute__((visibility("hidden"))) extern const char template[], slot[], template_end[];
#ifdef __aarch64__
__asm__(".arch armv8-a+sve\n"
        "template: mov x9, x0; mov x10, x1; ldp x1, x2, [x9], 16; setffr\n"
        ".irp n, 0, 1; ldr p\\n, [x9]; add x9, x9, 8; .endr\n"
        ".irp n, 0, 1, 2, 3, 4; ldr z\\n, [x9, \\n, mul vl]; .endr\n"
        "slot: nop\n"
        "str p0, [x10]; add x10, x10, 8\n"
        ".irp n, 0, 1, 2, 3; str z\\n, [x10, \\n, mul vl]; .endr\n"
        "ret; template_end:");
#else
__asm__(".option push; .option arch, +v; .option norvc; .balign 4\n"
        "template: mv t0, a1; ld a1, 0(a0); ld a2, 8(a0); addi t1, a0, 40\n"
        ".irp n, 0, 8, 16, 24; vl8re8.v v\\n, (t1); addi t1, t1, 128; .endr\n"
        "ld t1, 16(a0); ld t2, 24(a0); vsetvl zero, t1, t2; ld t1, 32(a0); csrw vstart, t1\n"
        "slot: nop\n"
        "csrw vstart, zero; vs8r.v v8, (t0)\n"
        "ret; template_end: .option pop");
#endif

typedef void Run(const uint8_t *before, uint8_t *after);

static void observe(Run *run, const uint8_t *image, uint8_t *reply) {
    static uint8_t plain[IMAGE_SIZE], changed[IMAGE_SIZE];
    int writes = 0;
    memset(ARENA, 0, ARENA_SIZE);
    run(image, plain);
    for (int n = 0; n < ARENA_SIZE; n++)
        writes |= reply[n] = ARENA[n] ? 2 : 0;
    for (int n = 0; n < ARENA_SIZE && !writes; n++) {
        ARENA[n] = 1;
        run(image, changed);
        ARENA[n] = 0;
        reply[n] = memcmp(plain, changed, 256) != 0;
    }
}

int main(void) {
    static _Alignas(16) uint8_t image[IMAGE_SIZE], reply[ARENA_SIZE];
    int anonymous = MAP_PRIVATE | MAP_ANONYMOUS, size = template_end - template;
    char *code = mmap(0, size, PROT_READ | PROT_WRITE | PROT_EXEC, anonymous, -1, 0);
    mmap(ARENA, ARENA_SIZE, PROT_READ | PROT_WRITE, anonymous | MAP_FIXED, -1, 0);
    memcpy(code, template, size);
    while (fread(code + (slot - template), 4, 1, stdin) && fread(image, IMAGE_SIZE, 1, stdin)) {
        __builtin___clear_cache(code, code + size);
        observe((Run *)code, image, reply);
        fwrite(reply, ARENA_SIZE, 1, stdout);
    }
}
