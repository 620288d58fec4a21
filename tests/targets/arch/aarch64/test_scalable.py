"""SVE's loads and stores, as the assembler encodes them and as an emulator runs them."""

import random
import re
import struct
import subprocess
from collections import defaultdict
from itertools import product

import pytest

from stub.targets.arch.aarch64.instructions import Aarch64Instructions
from stub.targets.arch.instructions import Access
from tests.targets.arch.footprints import MIDDLE, Case, mismatches, nonzero, packed

CPU = Aarch64Instructions("z", lambda: 64)
EXTENSIONS = ".arch armv9-a+sve2+f64mm+sme\n"
SIZES, LANES = "bhwd", "bhsd"


def widenings():
    """The suffix of each load, the scale in memory, and the kind of lane."""
    for scale, lane in product(range(4), range(4)):
        if lane >= scale:
            yield SIZES[scale], scale, LANES[lane]
        if lane > scale:
            yield "s" + SIZES[scale], scale, LANES[lane]


def transfers(loads, stores, suffix, registers, addresses):
    names = [(name, "p1/z") for name in loads.split()]
    names += [(name, "p1") for name in stores.split() if not suffix.startswith("s")]
    for (name, predicate), address in product(names, addresses):
        yield f"{name}{suffix} {{{registers}}}, {predicate}, [{address}]"


def contiguous_forms():
    for suffix, scale, lane in widenings():
        indexed, counted = f"x1, x2, lsl {scale}", "x1, -3, mul vl"
        yield from transfers("ld1", "st1", suffix, f"z0.{lane}", [indexed, counted])
        yield from transfers("ldff1", "", suffix, f"z0.{lane}", [indexed, "x1"])
        yield from transfers("ldnf1", "", suffix, f"z0.{lane}", ["x1, 7, mul vl"])
        yield from transfers("ld1r", "", suffix, f"z0.{lane}", [f"x1, {45 << scale}"])
    for scale, (suffix, lane) in enumerate(zip(SIZES, LANES, strict=True)):
        indexed = f"x1, x2, lsl {scale}"
        for count, name in enumerate(["nt1", "2", "3", "4"], 1):
            registers = ", ".join(f"z{n}.{lane}" for n in range(count))
            addresses = [indexed, f"x1, {-2 * count}, mul vl"]
            yield from transfers(f"ld{name}", f"st{name}", suffix, registers, addresses)
        yield from transfers("ld1rq ld1ro", "", suffix, f"z0.{lane}", [indexed, "x1, -96"])
    for name, register, count in product(["ldr", "str"], ["z0", "p0"], [-11, 13]):
        yield f"{name} {register}, [x1, {count}, mul vl]"


def gathering_forms():
    for suffix, scale, lane in widenings():
        if lane in "sd":
            extensions = ["uxtw", "sxtw", "lsl"][: 3 if lane == "d" else 2]
            addresses = [f"x1, z4.{lane}, {e} {s}" for e in extensions for s in sorted({0, scale})]
            addresses.append(f"z4.{lane}, {21 << scale}")
            yield from transfers("ld1 ldff1", "st1", suffix, f"z0.{lane}", addresses)
            yield from transfers("ldnt1", "stnt1", suffix, f"z0.{lane}", [f"z4.{lane}, x2"])


def random_registers(generator, source, length):
    values = {f"z{n}": nonzero(generator, length) for n in range(5)}
    values |= {"x1": MIDDLE, "x2": generator.randrange(-20, 20) % 2**64, "vg": length // 8}
    values |= {"p0": nonzero(generator, length // 8), "p1": generator.getrandbits(length)}
    if source.startswith(("ldff", "ldnf")):
        values["p1"] |= 1  # QEMU 7.2 misreads their predicate if its first byte selects nothing
    if "z4" in source:
        size = 4 if "z4.s" in source else 8
        start = MIDDLE if "[z4" in source else 0 if "uxtw" in source else -50
        lanes = [start + generator.randrange(100) for _ in range(length // size)]
        if "xtw" in source:
            lanes = [lane % 2**32 | generator.getrandbits(32) << 32 for lane in lanes]
        values["z4"] = packed(lanes, size)
    return values


def image(values, length):
    words = struct.pack("<4Q", *(values[name] for name in ("x1", "x2", "p0", "p1")))
    return words + b"".join(values[f"z{n}"].to_bytes(length, "little") for n in range(5))


@pytest.mark.parametrize("length", [16, 48])
def test_predictions_match_the_emulator(cross_assemble, tmp_path, length):
    generator, cases = random.Random(length), []
    forms = [*contiguous_forms(), *gathering_forms()]
    code = cross_assemble("aarch64", EXTENSIONS + "\n".join(forms))
    for source, (word,) in zip(forms, struct.iter_unpack("4s", code), strict=True):
        if length >= 32 or not source.startswith("ld1ro"):
            values = random_registers(generator, source, length)
            predicted = CPU.accesses(word, 0, values.__getitem__)
            cases.append(Case(source, word, image(values, length), predicted))
    assert mismatches("aarch64", f"max,sve-default-vector-length={length}", cases, tmp_path) == []


def test_only_what_the_disassembler_shows_with_an_address_touches_memory(tmp_path):
    generator = random.Random(1)
    groups = generator.choices([0x04000000, 0x84000000, 0x80000000], k=20000)
    words = [generator.getrandbits(32) & 0x61FFFFFF | group for group in groups]
    (tmp_path / "code").write_bytes(struct.pack(f"<{len(words)}I", *words))
    command = ["aarch64-linux-gnu-objdump", "-D", "-bbinary", "-maarch64", tmp_path / "code"]
    listing = re.findall(r":\t(\w{8}) \t(.*)", subprocess.check_output(command, text=True))
    assert len(listing) == len(words)
    values = defaultdict(lambda: 2**128 - 1, vg=2)
    for word, text in listing:
        found = CPU.accesses(bytes.fromhex(word)[::-1], 0, values.__getitem__)
        if text.startswith(".inst"):
            continue
        if not text.startswith(("ld", "st")):
            assert found == [], text
        elif found is None:
            assert int(word, 16) >> 25 & 15 == 0 or ".q" in text or "-z" in text or "pn" in text
        else:
            assert {access.writes for access in found} == {text.startswith("st")}, text


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("ld1b z0.b, p0/z, [x1]", [Access(0x1000, 5, True, False)]),
        ("st1b z0.b, p0, [sp, 1, mul vl]", [Access(0x7020, 5, False, True)]),
        ("st1b z0.b, p1, [x1]", []),
        ("ld1rw z0.s, p1/z, [x1]", []),
        ("ld1b {za0h.b[w12, 0]}, p0/z, [x1]", None),
        ("str za[w12, 0], [x1]", None),
    ],
)
def test_accesses(cross_assemble, source, expected):
    values = defaultdict(int, x1=0xAB << 56 | 0x1000, sp=0x7000, vg=4, p0=0b11111)
    code = cross_assemble("aarch64", EXTENSIONS + source)
    assert CPU.accesses(code, 0, values.__getitem__) == expected


def test_nothing_is_known_while_streaming_mode_hides_the_vectors(cross_assemble):
    values = defaultdict(int, x1=0x1000, vg=4)
    code = cross_assemble("aarch64", "st1b z0.b, p0, [x1]")
    assert CPU.accesses(code, 0, values.__getitem__) is None
