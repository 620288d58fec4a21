"""The registers of riscv64, under their ABI names."""

from dataclasses import replace

from stub.targets.arch import registers as generic
from stub.targets.arch.registers import Feature, Register, Regset, UnionType, VectorType

NT_RISCV_VECTOR = 0x901

GENERAL = Regset(generic.NT_PRSTATUS, 32 * 8)
_FLOATING = Regset(generic.NT_PRFPREG, 33 * 8)
_FCSR_OFFSET = 32 * 8


def _series(prefix: str, start: int, stop: int) -> list[str]:
    return [f"{prefix}{n}" for n in range(start, stop)]


# Each name's index is the number that instructions use for the register.
INTEGER_NAMES = (
    "zero", "ra", "sp", "gp", "tp", *_series("t", 0, 3), "fp", "s1", *_series("a", 0, 8),
    *_series("s", 2, 12), *_series("t", 3, 7),
)  # fmt: skip
FLOAT_NAMES = (
    *_series("ft", 0, 8), *_series("fs", 0, 2), *_series("fa", 0, 8), *_series("fs", 2, 12),
    *_series("ft", 8, 12),
)  # fmt: skip

_POINTER_TYPES = {"ra": "code_ptr"} | dict.fromkeys(("sp", "gp", "tp", "fp"), "data_ptr")
_DOUBLE = UnionType("riscv_double", (("float", "ieee_single"), ("double", "ieee_double")))
_LANE_SIZES = {"b": 1, "s": 2, "w": 4, "l": 8, "q": 16}
# The words that open the vector regset.
_VECTOR_CONTROLS = ("vstart", "vl", "vtype", "vcsr", "vlenb")

_PREFIX = "org.gnu.gdb.riscv."


def register_file(floating_point: bool, vector_size: int) -> generic.RegisterFile:
    features = [_cpu()]
    if floating_point:
        features.append(_fpu())
    if vector_size:
        features += _vector(vector_size)
    dormant = frozenset({NT_RISCV_VECTOR} if vector_size else ())
    return generic.RegisterFile(tuple(features), 1, dormant_notes=dormant)


def _cpu() -> Feature:
    """The kernel keeps the PC where `zero` would be."""
    zero = Register("zero", 8, "int", GENERAL, 0, None, lambda _: bytes(8), lambda _, __: None)
    others = (
        Register(name, 8, _POINTER_TYPES.get(name, "int"), GENERAL, 8 * n)
        for n, name in enumerate(INTEGER_NAMES[1:], 1)
    )
    return Feature(_PREFIX + "cpu", (zero, *others, Register("pc", 8, "code_ptr", GENERAL, 0)))


def _fpu() -> Feature:
    registers = (
        *(Register(name, 8, _DOUBLE.id, _FLOATING, 8 * n) for n, name in enumerate(FLOAT_NAMES)),
        _part_of_fcsr("fflags", shift=0, mask=0b11111),
        _part_of_fcsr("frm", shift=5, mask=0b111),
        Register("fcsr", 4, "int", _FLOATING, _FCSR_OFFSET),
    )
    return Feature(_PREFIX + "fpu", registers, (_DOUBLE,))


def _part_of_fcsr(name: str, shift: int, mask: int) -> Register:
    def load(block: bytearray) -> bytes:
        return (block[_FCSR_OFFSET] >> shift & mask).to_bytes(4, "little")

    def store(block: bytearray, value: bytes) -> None:
        block[_FCSR_OFFSET] = block[_FCSR_OFFSET] & ~(mask << shift) | (value[0] & mask) << shift

    return Register(name, 4, "int", _FLOATING, _FCSR_OFFSET, None, load, store)


def _vector(size: int) -> tuple[Feature, Feature]:
    start = 8 * len(_VECTOR_CONTROLS)
    regset = Regset(NT_RISCV_VECTOR, start + 32 * size)
    *changing, vlenb = (
        Register(name, 8, "int", regset, 8 * n, "vector") for n, name in enumerate(_VECTOR_CONTROLS)
    )
    # gdb needs vlenb to unwind, and it would read as 0 until the thread has used a vector.
    vlenb = replace(vlenb, load=lambda _: size.to_bytes(8, "little"))
    rows = {
        lane: VectorType(f"riscv_vector_{lane}", f"uint{8 * width}", size // width)
        for lane, width in _LANE_SIZES.items()
    }
    union = UnionType("riscv_vector", tuple((lane, row.id) for lane, row in rows.items()))
    vectors = tuple(Register(f"v{n}", size, union.id, regset, start + n * size) for n in range(32))
    return (
        Feature(_PREFIX + "csr", (*changing, vlenb)),
        Feature(_PREFIX + "vector", vectors, (*rows.values(), union)),
    )
