/* ring_workers worker|poller [afterwards]: has a thread of io_uring's, which runs no user code. */
#include "harm.h"
#include "ring.h"

static void use_ring(void) {
    if (!ring.queues) open_ring(HAS("poller") ? IORING_SETUP_SQPOLL : 0);
    submit(IORING_OP_NOP, HAS("poller") ? 0 : IOSQE_ASYNC, -1, NULL, 0);
    CHECK(completion() == 0);
}

int main(int count, char **words) {
    begin(count, words);
    if (!HAS("afterwards")) use_ring();
    meet();
    use_ring();
    touch(watched);
    done();
    hold();
    touch(watched);
    use_ring();
    CHECK(watched->bytes[100] == 2 && has_rights(page, "rw-"));
    return passed();
}
