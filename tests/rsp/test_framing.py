import random

import pytest

from stub.rsp.framing import PACKET_SIZE, Decoder, Mark, checksum, compress, escape, frame, unescape
from tests.rig.protocol import escaped, expanded, packet

seeds = pytest.mark.parametrize("seed", range(10))


def awkward_bytes(chance):
    """Runs, near every length that matters, of the bytes that mean something."""
    lengths = [1, 1, 1, 2, 3, 7, 8, 11, 12, 13, 24, 97, 98, 99, 110, 196, 600]
    values = b"\0\0\xff00ff#$*}+-\x03~(]\n" + chance.randbytes(4)
    runs = range(chance.randrange(30))
    return b"".join(bytes([chance.choice(values)]) * chance.choice(lengths) for _ in runs)


def decode(stream, piece):
    decoder, items = Decoder(), []
    for start in range(0, len(stream), piece):
        decoder.feed(stream[start : start + piece])
        items += iter(decoder.next, None)
    return items


@seeds
def test_escaping(seed):
    chance = random.Random(seed)
    for data in [bytes(range(256)), *(awkward_bytes(chance) for _ in range(30))]:
        assert escape(data) == escaped(data)
        assert unescape(escaped(data)) == data


def test_any_byte_may_arrive_escaped():
    assert unescape(b"".join(bytes([0x7D, n ^ 0x20]) for n in range(256))) == bytes(range(256))


@seeds
def test_a_frame_expands_to_its_payload(seed):
    chance = random.Random(seed)
    for _ in range(50):
        payload = escape(awkward_bytes(chance))
        framed = frame(payload)
        body = framed[1:-3]
        assert framed == packet(body)
        assert not set(body) & set(b"$#")
        assert expanded(body) == expanded(compress(payload)) == payload


@pytest.mark.parametrize("fill", [b"0", b"\0"])
def test_runs_shrink(fill):
    assert len(frame(fill * 10000)) < 500


@pytest.mark.parametrize("length", [0, 1, 255, 256, 257, 258, 512, 513, 70000])
def test_checksum(length):
    for data in (b"\xff" * length, random.Random(length).randbytes(length)):
        assert checksum(data) == sum(data) % 256


@seeds
def test_a_stream_decodes_alike_however_it_is_cut(seed):
    chance = random.Random(seed)
    stream, expected = b"", []
    for _ in range(20):
        payload = escaped(awkward_bytes(chance))
        data, items = chance.choice(
            [
                (packet(payload), [payload]),
                (packet(payload), [payload]),
                (b"$%b#%02x" % (payload, (sum(payload) + 1) % 256), [Mark.CORRUPT]),
                (b"$cut off" + packet(payload), [payload]),
                (b"+-\x03", [Mark.ACK, Mark.NAK, Mark.INTERRUPT]),
                (b"noise#\r\n", []),
            ]
        )
        stream += data
        expected += items
    for piece in (len(stream), 1, 2, 3, 1000):
        assert decode(stream, piece) == expected


@seeds
def test_noise_decodes_alike_however_it_is_cut(seed):
    noise = bytes(random.Random(seed).choices(b"$$##+-\x03}0a", k=3000))
    assert decode(noise, 1) == decode(noise, len(noise))


def test_the_checksum_may_be_in_capitals():
    assert decode(b"$?#3F", 1) == [b"?"]


@pytest.mark.parametrize("piece", [4096, PACKET_SIZE + 1, PACKET_SIZE + 2, 4 * PACKET_SIZE])
@pytest.mark.parametrize("excess", [0, 1, PACKET_SIZE])
def test_the_size_limit_is_exact(piece, excess):
    payload = b"a" * (PACKET_SIZE + excess)
    first = Mark.OVERSIZED if excess else payload
    assert decode(packet(payload) + packet(b"?"), piece) == [first, b"?"]
