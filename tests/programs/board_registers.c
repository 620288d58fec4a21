/* On aarch64 and riscv64: load `in` into a register, pass a label, and store it in `out`. */
#include <sys/auxv.h>

#define AROUND(label, load, store) \
    asm volatile(load "\n.globl " label "\n" label ": " store ::"r"(in), "r"(out) : "memory")

unsigned char in[256] __attribute__((aligned(16))), out[256] __attribute__((aligned(16)));
int has_vectors, signs_pointers;
void *thread_pointer;

void done(void) {}

#ifdef __aarch64__
void use_float(void) { AROUND("at_float", "ldr q3, [%0]", "str q3, [%1]"); }
void use_vector(void) { AROUND("at_vector", ".arch armv8-a+sve; ldr z3, [%0]", "str z3, [%1]"); }

static void look_at_cpu(void) {
    has_vectors = !!(getauxval(AT_HWCAP) & HWCAP_SVE);
    signs_pointers = !!(getauxval(AT_HWCAP) & HWCAP_PACA);
}
#else
void use_float(void) { AROUND("at_float", "fld ft3, (%0)", "fsd ft3, (%1)"); }
void use_vector(void) {
    AROUND("at_vector", ".option arch, +v; vsetvli zero, zero, e8, m1, ta, ma; vl1re8.v v3, (%0)",
           "vs1r.v v3, (%1)");
}

static void look_at_cpu(void) { has_vectors = !!(getauxval(AT_HWCAP) & 1 << ('v' - 'a')); }
#endif

void use_registers(void) {
    use_float();
    done();
    if (has_vectors)
        use_vector();
    done();
}

int main(void) {
    for (int i = 0; i < 256; i++)
        in[i] = i;
    thread_pointer = __builtin_thread_pointer();
    look_at_cpu();
    use_registers();
    return 0;
}
