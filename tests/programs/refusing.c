/* refusing CALL,... COMMAND...: run a command under a seccomp filter that refuses those calls.
   Like a container engine's default profile, it still lets personality be read. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define IF(value, then_skip, else_skip) BPF_JUMP(BPF_JMP | BPF_JEQ, value, then_skip, else_skip)
#define ALLOW BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)
#define ANSWER(call, error) \
    BPF_STMT(BPF_RET, strstr(argv[1], call) ? SECCOMP_RET_ERRNO | error : SECCOMP_RET_ALLOW)

int main(int argc, char **argv)
{
    struct sock_filter rules[] = {
        LOAD(nr),
        IF(SYS_ptrace, 0, 1), ANSWER("ptrace", EPERM),
        IF(SYS_perf_event_open, 0, 1), ANSWER("perf", EPERM),
        IF(SYS_personality, 0, 3), LOAD(args[0]), IF(0xffffffff, 1, 0),
        ANSWER("personality", ENOSYS),
        ALLOW,
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        execvp(argv[2], argv + 2);
    perror("refusing");
    return 127;
}
