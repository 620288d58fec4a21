"""Vector loads and stores, as the assembler encodes them and as an emulator runs them."""

import random
import struct
from itertools import product

from stub.targets.arch.instructions import Access
from stub.targets.arch.riscv64 import architecture
from tests.targets.arch.footprints import MIDDLE, Case, mismatches, nonzero, packed

CPU = architecture(True, 16).instructions
VLENB = 16
CONTROLS = ("a1", "a2", "vl", "vtype", "vstart")


def forms():
    """Each instruction, with the width in its name and the number of fields in a segment."""
    for width, way, fields, mask in product([1, 2, 4, 8], "ls", [1, 2, 3, 8], ["", ", v0.t"]):
        bits, segment = 8 * width, f"seg{fields}" if fields > 1 else ""
        names = [f"v{way}{segment}e{bits}.v v8, (a1)", f"v{way}s{segment}e{bits}.v v8, (a1), a2"]
        names += [f"v{way}{order}x{segment}ei{bits}.v v8, (a1), v16" for order in "uo"]
        names += [f"vl{segment}e{bits}ff.v v8, (a1)"] * (way == "l")
        yield from ((name + mask, width, fields) for name in names)
    for width, count in product([1, 2, 4, 8], [1, 2, 4, 8]):
        yield f"vl{count}re{8 * width}.v v8, (a1)", width, 1
        yield f"vs{count}r.v v8, (a1)", 1, 1
        yield f"v{'ls'[count > 2]}m.v v8, (a1)", 1, 1


def random_registers(generator, source, width, fields):
    indexed = source.partition(", v0")[0].endswith("v16")
    element = generator.choice([1, 2, 4, 8]) if indexed else width
    # No group of registers, for data or for offsets, may have more than eight members.
    groups = [n for n in range(4) if max(fields, width // element) << n <= 8]
    group = generator.choice(groups)
    count = generator.randint(1, min(32, (VLENB << group) // element))
    values = {f"v{n}": nonzero(generator, VLENB) for n in range(32)}
    offsets = [generator.randrange(-256 if width == 8 else 0, 256) for _ in range(count)]
    for n in range(8):
        values[f"v{16 + n}"] = packed(offsets, width) >> 128 * n & 2**128 - 1
    values |= {"a1": MIDDLE, "a2": generator.randint(-24, 24) % 2**64, "vlenb": VLENB, "vl": count}
    values["vtype"] = element.bit_length() - 1 << 3 | group
    return values | {"vstart": generator.choice([0, 0, 1])}


def image(values):
    controls = struct.pack("<5Q", *(values[name] for name in CONTROLS))
    return controls + b"".join(values[f"v{n}"].to_bytes(VLENB, "little") for n in range(32))


def test_predictions_match_the_emulator(cross_assemble, tmp_path):
    generator, cases, listed = random.Random(1), [], list(forms())
    code = cross_assemble("riscv64", "\n".join(source for source, _, _ in listed))
    for form, (word,) in zip(listed, struct.iter_unpack("4s", code), strict=True):
        values = random_registers(generator, *form)
        cases.append(Case(form[0], word, image(values), CPU.accesses(word, 0, values.__getitem__)))
    assert mismatches("riscv64", "rv64,v=true,vlen=128,vext_spec=v1.0", cases, tmp_path) == []


def test_adjacent_elements_make_one_access(cross_assemble):
    values = {"a1": 0x1000, "vlenb": VLENB, "vstart": 0, "vl": 4, "v0": 0b111101}
    found = CPU.accesses(cross_assemble("riscv64", "vse32.v v8, (a1), v0.t"), 0, values.__getitem__)
    assert found == [Access(0x1000, 4, False, True), Access(0x1008, 8, False, True)]


def test_any_encoding_gets_an_answer_whatever_the_registers_hold():
    generator = random.Random(2)
    registers = architecture(True, VLENB).register_file.registers
    values = {r.name: generator.getrandbits(8 * r.size) for r in registers} | {"vlenb": VLENB}
    for _ in range(2000):
        values |= {"vstart": generator.randrange(4), "vl": generator.choice([0, 5, 100, 2**63])}
        code = struct.pack("<I", generator.getrandbits(32) & ~0x5F | 0x07)
        assert all(access.length > 0 for access in CPU.accesses(code, 0, values.__getitem__) or ())
