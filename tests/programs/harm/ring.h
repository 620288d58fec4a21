/* Just enough of io_uring for one request at a time. */
#include <linux/io_uring.h>

static struct {
    int file;
    struct io_uring_params layout;
    char *queues;
    struct io_uring_sqe *requests;
} ring;

#define RING_FIELD(offset) ((unsigned *)(ring.queues + ring.layout.offset))

static inline void open_ring(unsigned flags) {
    ring.layout.flags = flags;
    ring.file = syscall(SYS_io_uring_setup, 1, &ring.layout);
    NEED(ring.file >= 0 && ring.layout.features & IORING_FEAT_FAST_POLL, "io_uring");
    ring.queues = map(PAGE, RW, MAP_SHARED, ring.file);
    ring.requests = mmap(NULL, PAGE, RW, MAP_SHARED, ring.file, IORING_OFF_SQES);
    CHECK(ring.requests != MAP_FAILED);
}

static inline void submit(int operation, int flags, int file, volatile void *buffer, int size) {
    ring.requests[0] = (struct io_uring_sqe){
        .opcode = operation, .flags = flags, .fd = file, .addr = (uintptr_t)buffer, .len = size};
    __atomic_fetch_add(RING_FIELD(sq_off.tail), 1, __ATOMIC_SEQ_CST);
    CHECK(syscall(SYS_io_uring_enter, ring.file, 1, 0, IORING_ENTER_SQ_WAKEUP, NULL, 0) == 1);
}

static inline int completion(void) {
    unsigned *head = RING_FIELD(cq_off.head);
    while (*head == __atomic_load_n(RING_FIELD(cq_off.tail), __ATOMIC_ACQUIRE))
        CHECK(syscall(SYS_io_uring_enter, ring.file, 0, 1, IORING_ENTER_GETEVENTS, NULL, 0) >= 0);
    struct io_uring_cqe *results = (void *)RING_FIELD(cq_off.cqes);
    int result = results[*head & *RING_FIELD(cq_off.ring_mask)].res;
    __atomic_fetch_add(head, 1, __ATOMIC_SEQ_CST);
    return result;
}
