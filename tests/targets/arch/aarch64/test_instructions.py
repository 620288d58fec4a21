"""Against the assembler's output, with expectations from the CPU manual."""

import random
from functools import partial

import pytest

from stub.targets.arch.aarch64.instructions import Aarch64Instructions
from stub.targets.arch.instructions import LOOKAHEAD, Access, Flow, PlainStore

CPU = Aarch64Instructions("v", lambda: 64)
PC, B, SP = 0x10000000, 0x1000, 0x7000
X0, V0 = bytes(range(1, 9)), bytes(range(16, 32))
REGISTERS = {"x0": int.from_bytes(X0, "little"), "x1": B, "x2": 3, "x3": 0x1_FFFF_FFFE, "sp": SP}
REGISTERS |= {"x4": 0xAB << 56 | B + 70, "v0": int.from_bytes(V0, "little"), "v1": 7}
read = REGISTERS.__getitem__

load = partial(Access, reads=True, writes=False)
store = partial(Access, reads=False, writes=True)
update = partial(Access, reads=True, writes=True)


@pytest.fixture
def assemble(cross_assemble):
    return partial(cross_assemble, "aarch64")


ACCESSES = {
    "ldr x0, [x1, 32760]": load(B + 32760, 8),
    "ldrsw x0, [sp, 4]": load(SP + 4, 4),
    "ldrsb w0, [x4]": load(B + 70, 1),
    "strh w0, [x1, 2]": store(B + 2, 2),
    "str q0, [x1, 32]": store(B + 32, 16),
    "ldr b0, [x1, 1]": load(B + 1, 1),
    "stur d0, [x1, -3]": store(B - 3, 8),
    "sttr w0, [x1, 5]": store(B + 5, 4),
    "str x0, [sp, -16]!": store(SP - 16, 8),
    "ldr x0, [sp], 16": load(SP, 8),
    "ldr x0, [x1, x2, lsl 3]": load(B + 24, 8),
    "str q0, [x1, x2, lsl 4]": store(B + 48, 16),
    "str w0, [x1, w3, sxtw 2]": store(B - 8, 4),
    "ldrh w0, [x1, w3, uxtw]": load(B + 0xFFFF_FFFE, 2),
    "ldrb w0, [x1, xzr]": load(B, 1),
    "stp x29, x30, [sp, -32]!": store(SP - 32, 16),
    "ldp w0, w2, [x1], 8": load(B, 8),
    "ldpsw x0, x2, [x1, 8]": load(B + 8, 8),
    "stnp q0, q1, [x1, -32]": store(B - 32, 32),
    "ldp s0, s1, [x1, 4]": load(B + 4, 8),
    "ldr x0, .-8": load(PC - 8, 8),
    "ldr q0, .+64": load(PC + 64, 16),
    "ldrsw x0, .+4": load(PC + 4, 4),
    "ldaddal w0, w2, [x1]": update(B, 4),
    "stsetb w0, [x1]": update(B, 1),
    "swp x0, x2, [sp]": update(SP, 8),
    "casalh w0, w2, [x1]": update(B, 2),
    "casp x2, x3, x4, x5, [x1]": update(B, 16),
    "ldaxr w0, [x1]": load(B, 4),
    "stlxp w5, x0, x2, [x1]": store(B, 16),
    "ldxp w0, w2, [x1]": load(B, 8),
    "stlrb w0, [x1]": store(B, 1),
    "ldapr x0, [x1]": load(B, 8),
    "stlur w0, [x1, -4]": store(B - 4, 4),
    "ldapursh x0, [x1, 6]": load(B + 6, 2),
    "ld1 {v0.16b-v2.16b}, [x1], 48": load(B, 48),
    "st4 {v0.8b-v3.8b}, [x1], x2": store(B, 32),
    "st2 {v0.d, v1.d}[1], [x1]": store(B, 16),
    "ld3 {v0.h-v2.h}[7], [x1]": load(B, 6),
    "st1 {v0.s}[3], [x1]": store(B, 4),
    "ld4r {v0.4s-v3.4s}, [x1]": load(B, 16),
    "dc zva, x4": store(B + 64, 64),
}


@pytest.mark.parametrize("source", ACCESSES)
def test_accesses(assemble, source):
    assert CPU.accesses(assemble(source), PC, read) == [ACCESSES[source]]


@pytest.mark.parametrize(
    "source",
    ["add x0, x1, x2", "adrp x0, .", "fmov d0, x1", "ret", "dmb ish", "prfm pldl1keep, [x1]"],
)
def test_no_access(assemble, source):
    assert CPU.accesses(assemble(source), PC, read) == []


@pytest.mark.parametrize(
    "source",
    [
        "st1b z0.b, p0, [x1]",
        "ldraa x0, [x1]",
        "stzg x1, [x1]",
        "setp [x1]!, x2!, x0",
        "dc cvau, x1",
    ],
)
def test_unknown_accesses(assemble, source):
    assert CPU.accesses(assemble(source), PC, read) is None


STORES = {
    "strb w0, [x1, x2]": (B + 3, X0[:1]),
    "str xzr, [sp, 8]": (SP + 8, bytes(8)),
    "stur q0, [x1, -1]": (B - 1, V0),
    "stp w0, w2, [x1]": (B, X0[:4] + b"\3\0\0\0"),
    "stp d1, d0, [x1]": (B, b"\7" + bytes(7) + V0[:8]),
    **dict.fromkeys(["str x0, [x1], 8", "stp x0, x2, [sp, -16]!"]),
    "stlr x0, [x1]": (B, X0),
    **dict.fromkeys(["stxr w5, x0, [x1]", "ldr x0, [x1]", "prfum pstl1keep, [x1]", "nop"]),
}


@pytest.mark.parametrize("source", STORES)
def test_plain_stores(assemble, source):
    expected = STORES[source] and PlainStore(*STORES[source], PC + 4)
    assert CPU.plain_store(assemble(source), PC, read) == expected


FLOWS = {
    "nop": Flow(4, True),
    "b .-0x4000000": Flow(4, False, PC - 0x4000000),
    "bl .+0x7fffffc": Flow(4, True, PC + 0x7FFFFFC),
    "b.ne .-8": Flow(4, True, PC - 8),
    "cbnz w0, .+0xffffc": Flow(4, True, PC + 0xFFFFC),
    "tbz x0, 63, .-0x8000": Flow(4, True, PC - 0x8000),
    **dict.fromkeys(["br x1", "ret", "retaa", "braa x1, x2", "udf 1"], Flow(4, False, None, True)),
    **dict.fromkeys(["blr x1", "blraa x1, x2", "svc 0", "brk 1"], Flow(4, True, None, True)),
}


@pytest.mark.parametrize("source", FLOWS)
def test_flow(assemble, source):
    assert CPU.flow(assemble(source), PC) == FLOWS[source]


SEQUENCES = {
    "1: ldxr x0, [x1]; add x0, x0, 1; stxr w2, x0, [x1]; cbnz w2, 1b": [12],
    "1: ldaxr w0, [x1]; cbnz w0, 2f; stlxr w2, w3, [x1]; cbnz w2, 1b; 2: ret": [12, 16],
    "1: ldaxp x0, x2, [x1]; cbnz x0, 1b; stxp w3, x0, x2, [x1]": [12],
    "ldxr w0, [x1]; cbz w0, 1f; clrex; b .-64; 1: stxr w2, w3, [x1]": [8, 20],
    "ldxr w0, [x1]; cbz w0, .-8; cbz w2, .+400; stxr w2, w3, [x1]": [-4, 16, 408],
    "ldxr w0, [x1]; ret; stxr w2, w3, [x1]": None,
    "ldxr w0, [x1]; ldxr w0, [x1]; stxr w2, w3, [x1]": None,
    "ldxr w0, [x1]; .rept 30; nop; .endr; stxr w2, w3, [x1]": None,
    "ldar w0, [x1]; stxr w2, w3, [x1]": None,
    "caspa x2, x3, x4, x5, [x1]; stxr w2, w3, [x1]": None,
    "stxr w2, w3, [x1]": None,
}


@pytest.mark.parametrize("source", SEQUENCES)
def test_an_exclusive_sequence_is_one_step(assemble, source):
    expected = SEQUENCES[source] and [PC + offset for offset in SEQUENCES[source]]
    assert CPU.step_targets(assemble(source)[:LOOKAHEAD], PC, read) == expected


def test_store_exclusives(assemble):
    assert CPU.is_store_exclusive(assemble("stlxrb w2, w0, [x1]"))
    for source in ("stlr w0, [x1]", "ldxr w0, [x1]", "casp x2, x3, x4, x5, [x1]"):
        assert not CPU.is_store_exclusive(assemble(source))


def test_any_plain_store_writes_what_it_accesses():
    generator, stores = random.Random(5), 0
    for _ in range(20000):
        code = generator.randbytes(generator.choice([0, 3, 4, 4, 4, 8]))
        assert (CPU.flow(code, PC) is None) == (len(code) < 4)
        accesses = CPU.accesses(code, PC, hash)
        if plain := CPU.plain_store(code, PC, hash):
            assert accesses == [store(plain.address, len(plain.data))]
            stores += 1
    assert stores > 100
