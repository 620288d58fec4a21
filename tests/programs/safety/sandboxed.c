/* Its own seccomp filter kills it for mapping or protecting memory. It works after a line of input. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FORBID(name) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)

volatile long stores[64], zero, laps;

__attribute__((noipa)) void lap(void) { laps++; }

int main(void) {
    char byte;
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        FORBID(mmap), FORBID(mprotect), FORBID(munmap),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* for kernels with Yama */
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){8, filter}))
        return 1;
    write(1, "READY\n", 6);
    read(0, &byte, 1);
    while (laps < 150)
        lap();
    stores[40] = 1;
    write(1, "FINISHED\n", 9);
    _exit(0);
}
