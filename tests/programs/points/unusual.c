/* Does something unusual, named by argv[1], beside watched data. Then touches the data. */
#include "points.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <setjmp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <ucontext.h>

struct { char before[8 * PAGE]; Large watched; char after[8 * PAGE]; } block PAGE_ALIGNED;
Large *watched = &block.watched;
char alternate[16 * PAGE];
sigjmp_buf escape;

void leave(int number) { siglongjmp(escape, 1); }
KEPT int overflow(volatile char *previous) {
    volatile char frame[PAGE] = {0};
    return previous ? overflow(frame) + *previous : 0;
}
void on_other_stack(void) { CHECK(getppid() > 0); }
int in_clone(void *unused) { return block.after[0]++, 0; }

void refuse_mprotect(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}));
}

int main(int argc, char **argv) {
    const char *how = argv[1];
    Large on_stack = {0};
    int status;
    if (IS("overflow") || IS("lazy-binding") || IS("push-flags")) watched = &on_stack;
    if (IS("executable-stack")) watched = memset(alloca(4 * PAGE), 0, 4 * PAGE);
    if (IS("sandboxed")) refuse_mprotect();
    ready();
    if (IS("sandboxed-later")) refuse_mprotect();
    if (IS("lazy-binding")) CHECK(atof(argv[1]) == 0);
#ifdef __x86_64__
    if (IS("push-flags")) __asm__ volatile("pushf; popf; nop");
#endif
    if (IS("large-fill")) memset(block.after, 1, sizeof block.after);
    if (IS("overflow")) {
        sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL);
        sigaction(SIGSEGV, &(struct sigaction){.sa_handler = leave, .sa_flags = SA_ONSTACK}, NULL);
        setrlimit(RLIMIT_STACK, &(struct rlimit){1 << 20, 1 << 20});
        if (!sigsetjmp(escape, 1)) overflow(alternate);
    }
    if (IS("executable-stack")) {
        CHECK(!mprotect((void *)((uintptr_t)argv & -PAGE), PAGE, RWX | PROT_GROWSDOWN));
        CHECK(has_rights(watched, "rwx"));
    }
    if (IS("coroutine")) {
        ucontext_t here, there;
        getcontext(&there);
        there.uc_stack = (stack_t){.ss_sp = block.after, .ss_size = 2000};
        there.uc_link = &here;
        makecontext(&there, on_other_stack, 0);
        CHECK(!swapcontext(&here, &there));
    }
    if (IS("clone-vm")) {
        CHECK(clone(in_clone, alternate + sizeof alternate, CLONE_VM | SIGCHLD, NULL) > 0);
        CHECK(wait(&status) > 0 && status == 0 && block.after[0] == 1);
    }
    block.after[1]++;
    touch(watched);
    done();
    printf("RESULT %d\n", watched->bytes[100]);
}
