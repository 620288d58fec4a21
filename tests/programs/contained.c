/* contained ROOT PROGRAMS default|SYS_PTRACE COMMAND...: give a command the mounts, the
   environment and the capabilities that a container engine would. */
#define _GNU_SOURCE
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define DOCKER_CAPABILITIES 0xa80425fbULL
#define MUST(call) ((call) < 0 ? perror(#call), exit(127) : (void)0)

static void place(const char *source, const char *directory, const char *type, int flags)
{
    mkdir(directory, 0755);
    MUST(mount(source, directory, type, flags, NULL));
}

int main(int argc, char **argv)
{
    MUST(unshare(CLONE_NEWNS));
    place(NULL, "/", NULL, MS_REC | MS_PRIVATE);
    place(argv[1], argv[1], NULL, MS_BIND);
    MUST(chdir(argv[1]));
    place("proc", "proc", "proc", 0);
    place("/dev", "dev", NULL, MS_BIND | MS_REC);
    place(argv[2], "programs", NULL, MS_BIND);
    MUST(syscall(SYS_pivot_root, ".", "."));
    MUST(umount2(".", MNT_DETACH));

    unsigned long long kept = DOCKER_CAPABILITIES;
    if (strcmp(argv[3], "SYS_PTRACE") == 0)
        kept |= 1 << CAP_SYS_PTRACE;
    for (int capability = 0; capability < 64; capability++)
        if (!(kept >> capability & 1))
            prctl(PR_CAPBSET_DROP, capability);
    MUST(execve(argv[4], argv + 4, (char *[]){"PATH=/usr/bin", NULL}));
}
