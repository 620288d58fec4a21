import random

from stub.targets.tracing.buffer import TraceBuffer
from stub.targets.tracing.frames import Block, Frame, Kind


def test_a_circular_buffer_holds_the_latest_frames_that_fit():
    rng, buffer, kept = random.Random(1), TraceBuffer(), []
    buffer.resize(1000)
    buffer.circular = True
    for pc in range(500):
        blocks = ([Block(Kind.MEMORY, 0, rng.randbytes(rng.randrange(90)))] for _ in range(5))
        batch = [Frame(1, pc, each) for each in blocks][: rng.randint(1, 5)]
        buffer.add(b"".join(frame.encode() for frame in batch), len(batch))
        kept += batch
        while (used := sum(len(frame.encode()) for frame in kept)) > 1000:
            del kept[0]
        if rng.random() < 0.3:
            first = rng.randrange(len(kept) + 2)
            assert list(buffer.frames(first)) == kept[first:]
            assert (len(buffer), buffer.free) == (len(kept), 1000 - used)


def test_a_ring_that_the_program_has_overwritten_can_be_read():
    rng = random.Random(2)
    for _ in range(300):
        buffer = TraceBuffer()
        buffer.add(bytes(rng.choice([0, 0, 0, 0, 0, 3, 40]) for _ in range(300)), 1)
        assert 0 < len([frame.variable(0) for frame in buffer.frames()]) <= 300 // 16


def test_memory_is_read_across_blocks_and_up_to_a_gap():
    pieces = [(14, b"efg"), (10, b"abcde"), (11, b"b"), (18, b"z")]
    frame = Frame(1, 0, [Block(Kind.MEMORY, *piece) for piece in pieces])
    assert [frame.memory(11, 20), frame.memory(12, 2), frame.memory(9, 4)] == [
        b"bcdefg",
        b"cd",
        b"",
    ]
