"""How gdb is to show aarch64's registers."""

from stub.targets.arch.registers import FlagsType, UnionType, VectorType

_Declarations = tuple[VectorType | UnionType, ...]

_LANE_SIZES = {"q": 16, "d": 8, "s": 4, "h": 2, "b": 1}
_FLOATS = {8: "ieee_double", 4: "ieee_single", 2: "ieee_half"}


def _flags(name: str, **bits: int) -> FlagsType:
    return FlagsType(name, 4, tuple(bits.items()))


CPSR = _flags(
    "cpsr_flags", SP=0, nRW=4, F=6, I=7, A=8, D=9, SSBS=12, IL=20, SS=21, PAN=22, UAO=23, DIT=24,
    TCO=25, V=28, C=29, Z=30, N=31,
)  # fmt: skip
FPSR = _flags("fpsr_flags", IOC=0, DZC=1, OFC=2, UFC=3, IXC=4, IDC=7, QC=27, V=28, C=29, Z=30, N=31)
FPCR = _flags(
    "fpcr_flags", FIZ=0, AH=1, NEP=2, IOE=8, DZE=9, OFE=10, UFE=11, IXE=12, EBF=13, IDE=15, FZ16=19,
    RP=22, RM=23, FZ=24, DN=25, AHP=26,
)  # fmt: skip


def vector(name: str, size: int, lanes: str) -> _Declarations:
    """A union that is used as in `$v0.d.f[1]`, after the types that it is made of."""
    declarations: list[VectorType | UnionType] = []
    for lane in lanes:
        width = _LANE_SIZES[lane]
        views = {"f": _FLOATS.get(width), "u": f"uint{8 * width}", "s": f"int{8 * width}"}
        rows = {v: VectorType(name + lane + v, e, size // width) for v, e in views.items() if e}
        declarations += rows.values()
        declarations.append(UnionType(name + lane, tuple((v, row.id) for v, row in rows.items())))
    return (*declarations, UnionType(name, tuple((lane, name + lane) for lane in lanes)))
