"""The registers of aarch64, and which of the optional ones a thread has."""

from functools import partial
from typing import NamedTuple

from stub.targets.arch import registers as generic
from stub.targets.arch.aarch64 import register_types as types
from stub.targets.arch.aarch64 import sve
from stub.targets.arch.registers import Feature, Probe, Register, RegisterFile, Regset, VectorType

NT_ARM_TLS = 0x401
NT_ARM_SYSTEM_CALL = 0x404
NT_ARM_PAC_MASK = 0x406

GENERAL = Regset(generic.NT_PRSTATUS, 34 * 8)
_FPSIMD = Regset(generic.NT_PRFPREG, 33 * 16)
# The number of the current system call. gdb does not know this register.
SYSTEM_CALL = Register("syscallno", 4, "int", Regset(NT_ARM_SYSTEM_CALL, 4), 0)

_PREFIX = "org.gnu.gdb.aarch64."


class Extensions(NamedTuple):
    fpsimd: bool = True
    sve: "sve.Lengths | None" = None
    pointer_authentication: bool = False
    tpidr2: bool = False


def probe_extensions(probe: Probe) -> Extensions:
    scalable = probe(sve.NT_ARM_SVE)
    return Extensions(
        fpsimd=bool(probe(generic.NT_PRFPREG)),
        sve=sve.lengths(scalable) if scalable else None,
        pointer_authentication=bool(probe(NT_ARM_PAC_MASK)),
        tpidr2=len(probe(NT_ARM_TLS) or b"") > 8,
    )


def register_file(extensions: Extensions) -> RegisterFile:
    assumed = [_core()]
    others = []
    if extensions.sve:
        others.append(_sve(extensions.sve))
    elif extensions.fpsimd:
        assumed.append(_fpsimd())
    if extensions.pointer_authentication:
        # gdb 13.1 does not know the newer name, pauth_v2.
        others.append(_words("pauth", NT_ARM_PAC_MASK, ["pauth_dmask", "pauth_cmask"], "int"))
    names = ["tpidr", "tpidr2"] if extensions.tpidr2 else ["tpidr"]
    others.append(_words("tls", NT_ARM_TLS, names, "data_ptr"))
    return RegisterFile((*assumed, *others), len(assumed))


def _core() -> Feature:
    registers = (
        *(Register(f"x{n}", 8, "int", GENERAL, 8 * n) for n in range(31)),
        Register("sp", 8, "data_ptr", GENERAL, 8 * 31),
        Register("pc", 8, "code_ptr", GENERAL, 8 * 32),
        Register("cpsr", 4, types.CPSR.id, GENERAL, 8 * 33),
    )
    return Feature(_PREFIX + "core", registers, (types.CPSR,))


def _fpsimd() -> Feature:
    vector = types.vector("aarch64v", 16, "dshbq")
    registers = (
        *(Register(f"v{n}", 16, vector[-1].id, _FPSIMD, 16 * n) for n in range(32)),
        Register("fpsr", 4, types.FPSR.id, _FPSIMD, 16 * 32),
        Register("fpcr", 4, types.FPCR.id, _FPSIMD, 16 * 32 + 4),
    )
    return Feature(_PREFIX + "fpu", registers, (*vector, types.FPSR, types.FPCR))


def _sve(lengths: sve.Lengths) -> Feature:
    vector = types.vector("svev", lengths.current, "qdshb")
    predicate = VectorType("svep", "uint8", lengths.current // 8)
    register = partial(sve.register, lengths)
    registers = (
        *(register(n, f"z{n}", vector[-1].id) for n in range(32)),
        register(sve.FPSR, "fpsr", types.FPSR.id),
        register(sve.FPCR, "fpcr", types.FPCR.id),
        *(register(sve.FIRST_PREDICATE + n, f"p{n}", predicate.id) for n in range(16)),
        register(sve.FFR, "ffr", predicate.id),
        sve.granule_count(lengths),
    )
    return Feature(_PREFIX + "sve", registers, (*vector, predicate, types.FPSR, types.FPCR))


def _words(feature: str, note: int, names: list[str], type_id: str) -> Feature:
    regset = Regset(note, 8 * len(names))
    registers = (Register(name, 8, type_id, regset, 8 * n) for n, name in enumerate(names))
    return Feature(_PREFIX + feature, tuple(registers))
