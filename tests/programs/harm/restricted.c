/* restricted FACT [afterwards]: makes a guard unsafe, before `ready` or between two touches. */
#include "harm.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <sys/personality.h>

/* Older headers lack these. */
enum { SET_MDWE = 65, REFUSE_EXEC_GAIN = 1, SET_DISPATCH = 59, MSEAL = 462 };

static struct rlimit limit;
static volatile int signals_seen;

static void count_signal(int number) { signals_seen++; }

static void install_filter(struct sock_filter *code, int length) {
    struct sock_fprog program = {length, code};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    NEED(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0, "seccomp filters");
}

static void forbid_call(void) {
    int call = HAS("mprotect") ? SYS_mprotect : HAS("mmap") ? SYS_mmap : SYS_rt_sigaction;
    unsigned action = HAS("kill")   ? SECCOMP_RET_KILL_PROCESS
                      : HAS("trap") ? SECCOMP_RET_TRAP
                      : HAS("lie")  ? SECCOMP_RET_ERRNO /* The call is skipped, and returns 0. */
                                    : SECCOMP_RET_ERRNO | EPERM;
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    install_filter(code, 4);
}

/* The loader needs mprotect, so this filter forbids it for one page, which exec does not move. */
static void wrap(char *program) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uintptr_t)page, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    install_filter(code, 6);
    CHECK(execl(program, program, HAS("attached") ? "attached" : NULL, NULL) == 0);
}

static void seal(void *address) {
    NEED(syscall(MSEAL, (uintptr_t)address & -PAGE, PAGE, 0) == 0, "mseal");
}

static void impose(void) {
    if (HAS("mdwe")) NEED(prctl(SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0) == 0, "PR_SET_MDWE");
    if (HAS("seccomp")) forbid_call();
    if (HAS("implies-exec")) NEED(personality(READ_IMPLIES_EXEC) != -1, "READ_IMPLIES_EXEC");
    if (HAS("seal-data")) seal(page);
    if (HAS("seal-code")) seal(touch);
    if (HAS("data-limit")) {
        limit.rlim_cur = PAGE;
        if (HAS("hard")) limit.rlim_max = PAGE;
        CHECK(setrlimit(RLIMIT_DATA, &limit) == 0);
    }
    if (HAS("dispatch")) {
        /* The kernel reads the selector at every call. While it is 1, a call raises SIGSYS. */
        NEED(prctl(SET_DISPATCH, 1, 0, 0, &page->word) == 0, "syscall user dispatch");
        page->word = 1;
    }
}

/* The filter may forbid asking with sigaction. */
static int has_signal(const char *field, int number) {
    char text[4096] = "";
    CHECK(read(open("/proc/thread-self/status", O_RDONLY), text, sizeof text - 1) > 0);
    return strtoull(strstr(text, field) + strlen(field), NULL, 16) >> (number - 1) & 1;
}

static void *work(void *unused) {
    int afterwards = HAS("afterwards");
    /* A fault now resets the handler, which only a call of rt_sigaction can put back. */
    sigset_t faults;
    sigemptyset(&faults);
    sigaddset(&faults, SIGSEGV);
    signal(SIGSEGV, count_signal);
    signal(SIGSYS, count_signal);
    pthread_sigmask(SIG_BLOCK, &faults, NULL);

    if (!afterwards) impose();
    meet();
    touch(watched);
    if (afterwards) impose();
    CHECK(pass_by(1) == 4);
    touch(watched);
    done();

    page->word = 0;
    touch(watched);
    struct rlimit now;
    CHECK(getrlimit(RLIMIT_DATA, &now) == 0 && memcmp(&now, &limit, sizeof now) == 0);
    CHECK(watched->bytes[100] == 3 && signals_seen == 0);
    CHECK(has_signal("SigCgt:", SIGSEGV) && has_signal("SigBlk:", SIGSEGV));
    CHECK(has_rights(page, HAS("rwx") ? "rwx" : "rw-") && has_rights(touch, "r-x"));
    return NULL;
}

static pthread_barrier_t meeting;
static volatile pid_t joiner;
static int go_ahead[2];

static void *work_under_filter(void *unused) {
    install_filter(&(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW), 1);
    pthread_barrier_wait(&meeting);
    CHECK(read(go_ahead[0], &(char){0}, 1) == 1);
    wait_until_asleep(&joiner);
    read_through_pipe(page->beside);
    page->word++;
    touch(watched);
    return NULL;
}

/* The thread that could close a guard is asleep by the time the filtered one needs it opened. */
static void join_filtered_thread(void) {
    joiner = gettid();
    CHECK(pipe(go_ahead) == 0);
    pthread_barrier_init(&meeting, NULL, 2);
    pthread_t thread = start(work_under_filter, NULL);
    pthread_barrier_wait(&meeting);
    meet();
    CHECK(write(go_ahead[1], "x", 1) == 1);
    pthread_join(thread, NULL);
    done();
    CHECK(page->word == 1 && watched->bytes[100] == 1);
}

static int store_when_told(void *pipe_ends) {
    int *ends = pipe_ends;
    char byte;
    close(ends[1]);
    page->word = read(ends[0], &byte, 1);
    return 0;
}

/* The child is no thread of this process, so an attach leaves it untraced. */
static void share_memory(void) {
    static char stack[16 * PAGE] PAGE_ALIGNED;
    int ends[2], status;
    CHECK(pipe(ends) == 0);
    CHECK(clone(store_when_told, stack + sizeof stack, CLONE_VM | SIGCHLD, ends) > 0);
    meet();
    CHECK(write(ends[1], "x", 1) == 1);
    CHECK(wait(&status) > 0 && status == 0 && page->word == 1);
    touch(watched);
    done();
}

int main(int count, char **words) {
    begin(count, words);
    CHECK(getrlimit(RLIMIT_DATA, &limit) == 0);
    if (HAS("rwx")) use_page(map(PAGE, RWX, ANONYMOUS, -1));
    if (HAS("wrapper")) wrap(words[0]);
    if (HAS("worker")) {
        int status;
        if (fork()) {
            CHECK(wait(&status) > 0 && status == 0);
            return passed();
        }
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
        prctl(PR_SET_NAME, "worker");
        work(NULL);
        return 0;
    }
    if (HAS("filtered-thread"))
        join_filtered_thread();
    else if (HAS("shared-memory"))
        share_memory();
    else if (HAS("one-thread"))
        pthread_join(start(work, NULL), NULL);
    else
        work(NULL);
    return passed();
}
