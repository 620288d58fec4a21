/* rewriting HOW: generate a function again and again at one address, and call each version. */
#include "../points/points.h"

unsigned char *code;
long version, pass;

static void generate(const char *how) {
    /* nop; mov $version, %eax; ret, with the nop at the other end in odd versions. */
    unsigned char even[] = {0x90, 0xb8, version, 0, 0, 0, 0xc3};
    unsigned char odd[] = {0xb8, version, 0, 0, 0, 0x90, 0xc3};
    if (IS("remap")) CHECK(mmap(code, PAGE, RW, ANONYMOUS | MAP_FIXED, -1, 0) == code);
    if (IS("protect")) mprotect(code, PAGE, RW);
    if (IS("operand") && version) code[2] = version;
    else memcpy(code, version & 1 ? odd : even, sizeof even);
    if (IS("remap") || IS("protect")) mprotect(code, PAGE, RX);
}

int main(int argc, char **argv) {
    code = mmap(NULL, PAGE, RWX, ANONYMOUS, -1, 0);
    generate(argv[1]);
    ready();
    for (; version < 4; version++, generate(argv[1]))
        for (pass = 0; pass < 300; pass++) CHECK(((int (*)(void))code)() == version);
    done();
    printf("RESULT rewritten\n");
}
