/* accesses [fault]: store() begins with a write, once to watched memory and, if asked, to NULL. */
#include "../points/points.h"
#include <setjmp.h>

struct { Large large; char rest[PAGE - sizeof(Large)]; } watched PAGE_ALIGNED;
struct { volatile char byte; char rest[PAGE - 1]; } other PAGE_ALIGNED;
long pass;
static sigjmp_buf recovery;

KEPT void store(volatile char *where) { *where = 7; }

static void on_fault(int number, siginfo_t *info, void *context) {
    CHECK(info->si_addr == NULL);
#ifdef __x86_64__
    CHECK(((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] == (long)store);
#endif
    siglongjmp(recovery, 1);
}

int main(int argc, char **argv) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    ready();
    for (pass = 0; pass < 400; pass++) store(pass == 300 ? &watched.large.bytes[8] : &other.byte);
    if (argc > 1 && !sigsetjmp(recovery, 1)) store(NULL);
    done();
    printf("RESULT %d\n", watched.large.bytes[8]);
}
