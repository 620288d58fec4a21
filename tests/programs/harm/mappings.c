/* mappings HOW: memory that is shared, that must stay in one piece, that is scarce, or that the
   program wants for itself. */
#include "harm.h"
#include <alloca.h>
#include <sys/shm.h>

static void read_and_touch(void) {
    page->beside[0] = 0;
    read_through_pipe(page->beside);
    CHECK(memcmp(page->beside, "hello", 5) == 0 && pass_by(1) == 4);
    touch(watched);
}

static int file_of(size_t size) {
    int file = memfd_create("backing", 0);
    CHECK(ftruncate(file, size) == 0);
    return file;
}

static void shared(void) {
    if (HAS("system-v")) {
        int segment = shmget(IPC_PRIVATE, PAGE, 0600);
        NEED(segment >= 0, "System V shared memory");
        use_page(shmat(segment, NULL, 0));
        shmctl(segment, IPC_RMID, NULL);
    } else if (HAS("file")) {
        use_page(map(PAGE, RW, MAP_SHARED, file_of(PAGE)));
    } else {
        use_page(map(PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1));
    }
    become_threaded();
    meet();
    read_and_touch();
    done();
}

/* Pieces that are first written while they are apart are the ones that the kernel cannot join. */
static void whole(void) {
    enum { SIZE = 9 * PAGE };
    int file = HAS("file") ? file_of(SIZE) : -1;
    char *fence = map(SIZE + 2 * PAGE, PROT_NONE, ANONYMOUS, -1), *memory = fence + PAGE;
    int flags = MAP_FIXED | (file < 0 ? ANONYMOUS : MAP_PRIVATE);
    CHECK(mmap(memory, SIZE, RW, flags, file, 0) == memory);
    if (HAS("written")) memset(memory, 0, SIZE);
    use_page(memory + 4 * PAGE);
    meet();
    if (HAS("replaced")) CHECK(mmap(memory, SIZE, RW, flags, file, 0) == memory);
    memory[0] = memory[SIZE - 1] = 1;
    touch(watched);
    done();
    /* A mapping can grow only if it is in one piece. */
    CHECK(mremap(memory, SIZE, 2 * SIZE, MREMAP_MAYMOVE) != MAP_FAILED);
}

/* A private page follows its file only until something writes to the page. */
static void private_file(void) {
    int file = file_of(PAGE);
    use_page(map(PAGE, RW, MAP_PRIVATE, file));
    meet();
    CHECK(pwrite(file, "x", 1, page->beside - (char *)page) == 1 && page->beside[0] == 'x');
    touch(watched);
    done();
}

/* The C library reads this from /proc/self/maps, where a guard would cut the stack in pieces. */
static size_t stack_size(void) {
    pthread_attr_t attributes;
    size_t size;
    CHECK(pthread_getattr_np(pthread_self(), &attributes) == 0);
    CHECK(pthread_attr_getstacksize(&attributes, &size) == 0);
    return size;
}

/* The watched page is well away from the frames that are in use. */
static void on_stack(void) {
    char *room = memset(alloca(5 * PAGE), 0, 5 * PAGE);
    use_page((void *)((uintptr_t)(room + 2 * PAGE) & -PAGE));
    size_t before = stack_size();
    meet();
    CHECK(stack_size() == before);
    touch(watched);
    done();
}

static void scarce(void) {
    int afterwards = HAS("afterwards");
    struct rlimit none = {PAGE, PAGE};
    become_threaded();
    if (!afterwards) CHECK(setrlimit(RLIMIT_AS, &none) == 0);
    meet();
    if (afterwards) CHECK(setrlimit(RLIMIT_AS, &none) == 0);
    read_and_touch();
    done();
}

/* The test fills this in with the mappings that trapline has added. */
struct { char *start; size_t size; } places[16] = {{(char *)0x2000000000, PAGE}};

KEPT void choose_places(void) {}

static void overlaid(void) {
    int flags = ANONYMOUS | (HAS("no-replace") ? MAP_FIXED_NOREPLACE : MAP_FIXED);
    become_threaded();
    meet();
    read_and_touch();
    choose_places();
    for (int index = 0; places[index].size; index++) {
        char *wanted = places[index].start;
        CHECK(mmap(wanted, places[index].size, RW, flags, -1, 0) == wanted);
        memset(wanted, 'p', places[index].size);
    }
    read_and_touch();
    done();
    for (int index = 0; places[index].size; index++)
        CHECK(is_filled(places[index].start, 'p', places[index].size));
}

/* aarch64 ignores the top byte of an address. */
Large *tagged;

static void with_tags(void) {
#ifdef __aarch64__
    NEED(prctl(PR_SET_TAGGED_ADDR_CTRL, PR_TAGGED_ADDR_ENABLE, 0, 0, 0) == 0, "tagged addresses");
    use_page((void *)((uintptr_t)page | 0x5aUL << 56));
    tagged = watched;
    become_threaded();
    meet();
    read_and_touch();
    done();
#else
    NEED(0, "aarch64");
#endif
}

int main(int count, char **words) {
    begin(count, words);
    if (HAS("shared")) shared();
    else if (HAS("whole")) whole();
    else if (HAS("private-file")) private_file();
    else if (HAS("stack")) on_stack();
    else if (HAS("scarce")) scarce();
    else if (HAS("overlaid")) overlaid();
    else with_tags();
    return passed();
}
