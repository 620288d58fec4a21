import pytest

from stub.targets.arch.instructions import Flow
from stub.targets.arch.x86 import architecture

SETS = {8 * size: architecture(size, None).instructions for size in (8, 4)}
PC = 0x400000

# Whether it falls through, the distance to its target, and whether it is opaque.
FLOWS = {
    "add eax, 1": (True, None, False),
    "rep movsb": (True, None, False),
    "jmp .-20": (False, -20, False),
    "jmp .+0x1000": (False, 0x1000, False),
    "bnd jmp .-0x1000": (False, -0x1000, False),
    "jne .-0x12345": (True, -0x12345, False),
    "jecxz .+9": (True, 9, False),
    "loopne .-9": (True, -9, False),
    "xbegin .+64": (True, 64, False),
    "call .-64": (True, -64, False),
    "call [eax]": (True, None, True),
    "notrack jmp [eax]": (False, None, True),
    "jmp fword ptr [eax]": (False, None, True),
    "rep ret": (False, None, True),
    "ret 8": (False, None, True),
    "syscall": (True, None, True),
    "int 0x80": (True, None, True),
    "int3": (True, None, True),
    "ud2": (False, None, True),
}


@pytest.mark.parametrize("bits", SETS)
@pytest.mark.parametrize("source", FLOWS)
def test_flow(assemble, source, bits):
    code, (falls_through, distance, opaque) = assemble(source, bits), FLOWS[source]
    expected = Flow(len(code), falls_through, distance and PC + distance, opaque)
    assert SETS[bits].flow(code + bytes(20), PC) == expected


def test_the_padded_call_of_a_tls_lookup_is_a_call():
    assert SETS[64].flow(bytes.fromhex("666648e8 10000000"), PC) == Flow(8, True, PC + 24)


@pytest.mark.parametrize("code", [b"", b"\xe9\0", b"\x06", b"\x66\xe9\0\0\0\0"])
def test_an_unknown_length_has_no_flow(code):
    assert SETS[64].flow(code, PC) is None
