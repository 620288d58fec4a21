"""Against the assembler's output, with expectations from the CPU manual."""

import random
from functools import partial

import pytest

from stub.targets.arch.instructions import Access, Flow, PlainStore
from stub.targets.arch.riscv64.instructions import RiscvInstructions
from stub.targets.arch.riscv64.registers import FLOAT_NAMES, INTEGER_NAMES

CPU = RiscvInstructions()
PC, B, SP = 0x10000000, 0x8000, 0x7000
A0, FA0 = bytes(range(1, 9)), bytes(range(11, 19))
REGISTERS = {"zero": 0, "ra": 0x5001, "sp": SP, "a1": B, "a2": 2**64 - 1}
REGISTERS |= {"a0": int.from_bytes(A0, "little"), "fa0": int.from_bytes(FA0, "little")}
read = REGISTERS.__getitem__


@pytest.fixture
def assemble(cross_assemble):
    return partial(cross_assemble, "riscv64")


def pieces(code):
    while code:
        size = CPU.flow(code, PC).length
        yield code[:size]
        code = code[size:]


WIDE = [-2048, *(1 << n for n in range(11))]
# The size, and offsets that try each bit.
TRANSFERS = {
    **{f"{op} a0, {{}}(a1)": (1, WIDE) for op in ("lb", "lbu", "sb")},
    **{f"{op} a0, {{}}(a1)": (2, WIDE) for op in ("lh", "lhu", "sh")},
    **{f"{op}a0, {{}}(a1)": (4, WIDE) for op in ("lw ", "lwu ", "sw ", "flw f", "fsw f")},
    **{f"{op}a0, {{}}(a1)": (8, WIDE) for op in ("ld ", "sd ", "fld f", "fsd f")},
    **{f"c.{op} a0, {{}}(a1)": (4, WIDE[3:8]) for op in ("lw", "sw")},
    **{f"c.{op}a0, {{}}(a1)": (8, WIDE[4:9]) for op in ("ld ", "sd ", "fld f", "fsd f")},
    **{f"c.{op} a0, {{}}(sp)": (4, WIDE[3:9]) for op in ("lwsp", "swsp")},
    **{f"c.{op}a0, {{}}(sp)": (8, WIDE[4:10]) for op in ("ldsp ", "sdsp ", "fldsp f", "fsdsp f")},
}


@pytest.mark.parametrize("form", TRANSFERS)
def test_loads_and_stores(assemble, form):
    size, offsets = TRANSFERS[form]
    stores = form.removeprefix("c.").startswith(("s", "fs"))
    base, data = SP if "(sp)" in form else B, FA0 if "fa0" in form else A0
    compression = "rvc" if form.startswith("c.") else "norvc"
    source = f".option {compression}\n" + "\n".join(map(form.format, offsets))
    for offset, code in zip(offsets, pieces(assemble(source)), strict=True):
        assert CPU.accesses(code, PC, read) == [Access(base + offset, size, not stores, stores)]
        plain = PlainStore(base + offset, data[:size], PC + len(code))
        assert CPU.plain_store(code, PC, read) == (plain if stores else None)


def test_registers_are_numbered_as_the_assembler_does(assemble):
    names = [*INTEGER_NAMES, *FLOAT_NAMES]
    lines = [f"{'fsd' if name in FLOAT_NAMES else 'sd'} {name}, 1(zero)" for name in names]
    stores = [CPU.plain_store(code, PC, names.index) for code in pieces(assemble("\n".join(lines)))]
    assert [store.data[0] for store in stores] == list(range(64))


OTHERS = {
    "amoadd.w.aq a0, a2, (a1)": [Access(B, 4, True, True)],
    "lr.d a0, (a1)": [Access(B, 8, True, False)],
    "sc.w a0, a2, (a1)": [Access(B, 4, False, True)],
    ".half 0x81c8": [Access(B + 1, 1, True, False)],  # c.lbu a0, 1(a1)
    ".half 0x85e8": [Access(B + 2, 2, True, False)],  # c.lh a0, 2(a1)
    ".half 0x8da8": [Access(B + 2, 2, False, True)],  # c.sh a0, 2(a1)
    **{
        source: [] for source in ("sh1add a0, a1, a2", "vadd.vv v1, v2, v3", "fence", "c.mv a0, a1")
    },
    **{source: [] for source in ("c.addi4spn a0, sp, 8", "c.addiw a0, 1", "c.add a0, a1")},
    **dict.fromkeys(["vse8.v v1, (a1)", "vle64.v v1, (a1)", "cbo.zero (a1)", ".word 0x0b"]),
    ".half 0x1f, 0, 0": None,
}


@pytest.mark.parametrize("source", OTHERS)
def test_other_instructions_go_straight_on(assemble, source):
    code = assemble(source)
    assert CPU.accesses(code, PC, read) == OTHERS[source]
    assert CPU.step_targets(code, PC, read) == [PC + len(code)]
    assert CPU.flow(code, PC) == Flow(len(code), True)
    assert CPU.is_store_exclusive(code) == source.startswith("sc.")


@pytest.mark.parametrize(
    ("form", "bits", "falls_through"),
    [
        ("jal zero,", 20, False),
        ("jal ra,", 20, True),
        ("bne a0, a1,", 12, True),
        ("c.j", 11, False),
        ("c.bnez a0,", 8, True),
    ],
)
def test_every_bit_of_a_distance(assemble, form, bits, falls_through):
    distances = [-(1 << bits), *(1 << n for n in range(1, bits))]
    source = "\n".join(f"{form} .{distance:+}" for distance in distances)
    for distance, code in zip(distances, pieces(assemble(source)), strict=True):
        assert CPU.flow(code, PC) == Flow(len(code), falls_through, PC + distance)
        assert CPU.step_targets(code, PC, read) == [PC + distance]


@pytest.mark.parametrize(
    ("source", "taken"),
    {
        "beq a1, a1": True,
        "bne a1, a1": False,
        "blt a2, a1": True,
        "bge a2, a1": False,
        "bltu a2, a1": False,
        "bgeu a2, a1": True,
        "c.beqz a1": False,
    }.items(),
)
def test_registers_decide_a_branch(assemble, source, taken):
    code = assemble(f"{source}, .+64")
    assert CPU.step_targets(code, PC, read) == [PC + (64 if taken else len(code))]


@pytest.mark.parametrize(
    ("source", "target", "falls_through"),
    [
        ("ret", 0x5000, False),
        ("c.jalr a1", B, True),
        ("jalr a1, -8(a1)", B - 8, True),
        ("ecall", PC + 4, True),
        ("c.ebreak", PC + 2, True),
        ("unimp", PC + 2, False),
    ],
)
def test_opaque_instructions(assemble, source, target, falls_through):
    code = assemble(source)
    assert CPU.flow(code, PC) == Flow(len(code), falls_through, None, True)
    assert CPU.step_targets(code, PC, read) == [target]


SEQUENCES = {
    "1: lr.w a0, (a1); c.bnez a0, 2f; sc.w a3, a2, (a1); c.bnez a3, 1b; 2: ret": [10, 12],
    "lr.d a0, (a1); andn a0, a0, a2; c.addi a0, 1; sc.d a3, a0, (a1)": [14],
    "lr.d a0, (a1); ret; sc.d a3, a0, (a1)": [4],
}


@pytest.mark.parametrize("source", SEQUENCES)
def test_a_reserved_sequence_is_one_step(assemble, source):
    assert CPU.step_targets(assemble(source), PC, read) == [PC + n for n in SEQUENCES[source]]


def test_any_step_agrees_with_the_flow():
    generator = random.Random(5)
    for _ in range(10000):
        code = generator.randbytes(generator.randrange(7))
        flow, targets = CPU.flow(code, PC), CPU.step_targets(code, PC, len)
        if flow is None:
            assert (targets, CPU.accesses(code, PC, len)) == ([], None)
        elif not flow.opaque:
            assert targets in ([flow.target], [PC + flow.length])
