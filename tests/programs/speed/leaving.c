/* leaving HOW: make hot() hot, and then look for traces of a pad in a child or in this process. */
#include "../points/points.h"

long pass;
static char pristine[16];

KEPT long hot(long i) { return i + 1; }

static void run(void) {
    for (pass = 0; pass < 500; pass++) CHECK(hot(pass) == pass + 1);
}

static int has_anonymous_code(void) {
    char line[512], rights[5], name[256];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (sscanf(line, "%*s %4s %*s %*s %*s %255s", rights, name) == 1 && rights[2] == 'x')
            return 1;
    return 0;
}

static void check_clean(void) {
    CHECK(memcmp(pristine, hot, sizeof pristine) == 0 && !has_anonymous_code());
    run();
}

int main(int argc, char **argv) {
    const char *how = argv[1];
    int status = 0;
    memcpy(pristine, hot, sizeof pristine);
    if (IS("clean")) return check_clean(), printf("RESULT clean\n"), 0;
    ready();
    run();
    CHECK(has_anonymous_code());
    if (IS("exec")) execl(argv[0], argv[0], "clean", NULL);
    if (IS("fork") && !fork()) check_clean(), _exit(0);
    if (IS("followed") && !fork()) run(), _exit(0);
    if (IS("vfork") && !vfork()) run(), execl(argv[0], argv[0], "clean", NULL);
    wait(&status);
    CHECK(status == 0);
    run();
    done();
    if (IS("detach")) check_clean();
    printf("RESULT left\n");
}
