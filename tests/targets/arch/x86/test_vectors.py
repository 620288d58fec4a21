"""Against the CPU: gathers, and the stores whose address is in no memory operand."""

import random
import signal
from itertools import product

import pytest

from stub.targets.arch.instructions import Access
from tests.targets.arch.footprints import nonzero, packed

SIZES = {"d": 4, "q": 8, "ps": 4, "pd": 8}


def predict(tracee, code):
    return tracee.arch.instructions.accesses(code, tracee.CODE, tracee.get)


def set_vector(tracee, number, value):
    tracee.set(**{f"xmm{number}": value % 2**128, f"ymm{number}h": value >> 128})


def run_or_skip(tracee, code):
    stop = tracee.step(code)
    if stop == signal.SIGILL:
        pytest.skip("this CPU lacks the instruction")
    assert stop == signal.SIGTRAP


@pytest.mark.parametrize(("index", "element", "size"), [*product("dq", SIZES, [16, 32])])
def test_a_gather_loads_from_the_predicted_addresses(tracee, index, element, size):
    if "ymm0h" not in tracee.registers:
        pytest.skip("this CPU has no AVX")
    generator = random.Random(f"{index} {element} {size}")
    width, lanes = SIZES[element], size // max(SIZES[index], SIZES[element])
    indices, mask = (12, 9) if tracee.arch.word_size == 8 else (4, 7)
    data_kind, index_kind = ("ymm" if lanes * n == 32 else "xmm" for n in (width, SIZES[index]))
    name = f"v{'p' * (len(element) == 1)}gather{index}{element}"
    address = f"[ebx+{index_kind}{indices}*{generator.choice([1, 2, 4, 8])}-24]"
    code = tracee.assemble(f"{name} {data_kind}0, {address}, {data_kind}{mask}")
    tracee.write(tracee.DATA.start, nonzero(generator, 4096).to_bytes(4096, "little"))
    tracee.set(**{tracee.arch.sp.name[0] + "bx": tracee.DATA.start + 2048})
    for _ in range(4):
        set_vector(tracee, 0, 0)
        set_vector(tracee, mask, generator.getrandbits(256))
        offsets = generator.sample(range(-200, 200), 32 // SIZES[index])
        set_vector(tracee, indices, packed(offsets, SIZES[index]))
        predicted = predict(tracee, code)
        run_or_skip(tracee, code)
        loaded = (tracee.get("xmm0") | tracee.get("ymm0h") << 128).to_bytes(32, "little")
        assert loaded.replace(b"\0", b"") == b"".join(tracee.read(*a[:2]) for a in predicted)
        assert predict(tracee, code) == []


@pytest.mark.parametrize("source", ["maskmovq mm2, mm5", "clzero", "movdir64b edi, [esi]"])
def test_an_implicit_store_changes_exactly_the_predicted_bytes(tracee, source):
    start, prefix = tracee.DATA.start, tracee.arch.sp.name[0]
    tracee.set(**{f"{prefix}ax": start + 77, f"{prefix}di": start + 64, f"{prefix}si": start + 512})
    tracee.set(st5=0x80_00_80_80_00_00_80_00)
    tracee.run("fdecstp")  # so that mm5 is no longer st5
    tracee.write(start, b"\xff" * 192)
    code = tracee.assemble(source)
    stores = [access for access in predict(tracee, code) if access.writes]
    run_or_skip(tracee, code)
    zeroed = [start + n for n, byte in enumerate(tracee.read(start, 192)) if not byte]
    assert zeroed
    assert zeroed == [at + n for at, length, _, _ in stores for n in range(length)]


def test_a_segment_has_the_base_that_the_kernel_gave_it(tracee):
    abi, base = tracee.arch.syscalls, tracee.DATA.start + 256
    if tracee.arch.word_size == 8:
        tracee.set(gs_base=base)
    else:
        tracee.write(base, packed([13, base, 0xFFFFF, 0x51], 4).to_bytes(16, "little"))
        tracee.set(eax=abi.numbers["set_thread_area"], ebx=base)
        tracee.step(abi.instructions[0])
        tracee.set(gs=13 << 3 | 3)
    code = tracee.assemble("mov dword ptr gs:[-8], 0x64636261")
    assert predict(tracee, code) == [Access(base - 8, 4, False, True)]
    run_or_skip(tracee, code)
    assert tracee.read(base - 8, 4) == b"abcd"
