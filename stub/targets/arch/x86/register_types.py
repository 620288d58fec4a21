"""How gdb shows x86 flags and vectors. Users' scripts rely on these names."""

from stub.targets.arch.registers import FlagsType, UnionType, VectorType


def _flags(name: str, bits: str) -> FlagsType:
    """A 32-bit type from the names of its bits, lowest first, with `-` for a gap."""
    return FlagsType(name, 4, tuple((bit, n) for n, bit in enumerate(bits.split()) if bit != "-"))


EFLAGS = _flags("i386_eflags", "CF - PF - AF - ZF SF TF IF DF OF - - NT - RF VM AC VIF VIP ID")
MXCSR = _flags("i386_mxcsr", "IE DE ZE OE UE PE DAZ IM DM ZM OM UM PM - - FZ")

_VIEWS = {
    "v8_bfloat16": VectorType("v8bf16", "bfloat16", 8),
    "v8_half": VectorType("v8h", "ieee_half", 8),
    "v4_float": VectorType("v4f", "ieee_single", 4),
    "v2_double": VectorType("v2d", "ieee_double", 2),
    "v16_int8": VectorType("v16i8", "int8", 16),
    "v8_int16": VectorType("v8i16", "int16", 8),
    "v4_int32": VectorType("v4i32", "int32", 4),
    "v2_int64": VectorType("v2i64", "int64", 2),
}
XMM = UnionType("vec128", (*((name, v.id) for name, v in _VIEWS.items()), ("uint128", "uint128")))
# A type is known only inside the feature that declares it, and after the types it is made of.
XMM_DECLARATIONS: tuple[VectorType | UnionType, ...] = (*_VIEWS.values(), XMM)

ZMM_HIGH = VectorType("v2ui128", "uint128", 2)
TLS_ENTRY = VectorType("i386_tls_gdt_reg", "uint32", 4)
