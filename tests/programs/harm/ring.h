/* Just enough of io_uring for one request at a time. */
#include <linux/io_uring.h>

/* Older headers lack these. */
enum { NO_MMAP = 1 << 14, NO_DESCRIPTOR = 1 << 15, ENTER_BY_INDEX = 1 << 4 };

static struct {
    int file;
    unsigned enter_flags;
    struct io_uring_params layout;
    char *queues;
    struct io_uring_sqe *requests;
} ring;

#define RING_FIELD(offset) ((unsigned *)(ring.queues + ring.layout.offset))

/* The address is the last member of the offsets, whose name differs between headers. */
static inline void *lend_page(void *end_of_offsets) {
    void *memory = map(PAGE, RW, ANONYMOUS, -1);
    memcpy((uint64_t *)end_of_offsets - 1, &(uint64_t){(uintptr_t)memory}, sizeof(uint64_t));
    return memory;
}

static inline void open_ring(unsigned flags) {
    ring.layout.flags = flags;
    if (flags & NO_MMAP) {
        ring.requests = lend_page(&ring.layout.sq_off + 1);
        ring.queues = lend_page(&ring.layout.cq_off + 1);
        ring.enter_flags = flags & NO_DESCRIPTOR ? ENTER_BY_INDEX : 0;
        ring.file = syscall(SYS_io_uring_setup, 1, &ring.layout);
        NEED(ring.file >= 0, "io_uring with IORING_SETUP_NO_MMAP");
        return;
    }
    ring.file = syscall(SYS_io_uring_setup, 1, &ring.layout);
    NEED(ring.file >= 0 && ring.layout.features & IORING_FEAT_FAST_POLL, "io_uring");
    ring.queues = map(PAGE, RW, MAP_SHARED, ring.file);
    ring.requests = mmap(NULL, PAGE, RW, MAP_SHARED, ring.file, IORING_OFF_SQES);
    CHECK(ring.requests != MAP_FAILED);
}

static inline int enter_ring(int submitted, int awaited, unsigned flags) {
    flags |= ring.enter_flags;
    return syscall(SYS_io_uring_enter, ring.file, submitted, awaited, flags, NULL, 0);
}

static inline void submit(int operation, int flags, int file, volatile void *buffer, int size) {
    ring.requests[0] = (struct io_uring_sqe){
        .opcode = operation, .flags = flags, .fd = file, .addr = (uintptr_t)buffer, .len = size};
    __atomic_fetch_add(RING_FIELD(sq_off.tail), 1, __ATOMIC_SEQ_CST);
    CHECK(enter_ring(1, 0, IORING_ENTER_SQ_WAKEUP) == 1);
}

static inline int completion(void) {
    unsigned *head = RING_FIELD(cq_off.head);
    while (*head == __atomic_load_n(RING_FIELD(cq_off.tail), __ATOMIC_ACQUIRE))
        CHECK(enter_ring(0, 1, IORING_ENTER_GETEVENTS) >= 0);
    struct io_uring_cqe *results = (void *)RING_FIELD(cq_off.cqes);
    int result = results[*head & *RING_FIELD(cq_off.ring_mask)].res;
    __atomic_fetch_add(head, 1, __ATOMIC_SEQ_CST);
    return result;
}
