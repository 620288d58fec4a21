"""Against the assembler's output, with expectations from the CPU manuals."""

import random

import pytest

from stub.targets.arch.instructions import Access, PlainStore
from stub.targets.arch.x86 import architecture
from stub.targets.arch.x86.xsave import Area, XsaveLayout

LAYOUT = XsaveLayout(1152, {2: Area(576, 256), 5: Area(1088, 64)})
AMD64, I386 = (architecture(size, LAYOUT).instructions for size in (8, 4))
PC = 0x400000
A, B, C, SI, DI, BP, SP = 0x1122334455667726, 0x1000, 3, 0x2000, 0x3000, 0x7100, 0x7000
REGISTERS = {"rax": A, "rbx": B, "rcx": C, "rdx": 2**64 - 33, "rsi": SI, "rdi": DI, "rbp": BP}
REGISTERS |= {"rsp": SP, "r8": 0x1_0000_5000, "r9": 0xABCD, "eflags": 0x202}
REGISTERS |= {"fs_base": 0x9000, "gs_base": 0xA000, "k1": 0b1101, "k2": 0, "k3": 1 << 63}
REGISTERS |= {"xmm1": 1 << 63, "ymm1h": 1 << 127}
# As indices, these are -1, 2, 3, 4 and so on in 32 bits, or 2**33 + 2**32 - 1 and so on in 64.
REGISTERS |= {"xmm20": 4 << 96 | 3 << 64 | 2 << 32 | 2**32 - 1, "ymm20h": 5, "zmm20h": 9 << 224}
REGISTERS |= {"xmm4": 7 << 32, "ymm4h": 2**128 - 1, "k4": 1 << 15 | 1 << 4}
REGISTERS_32 = {"eax": 0x55667788, "ebx": B, "ecx": C, "esi": SI, "edi": DI, "esp": SP}
REGISTERS_32 |= {"gs": 13 << 3 | 3, "fs": 13 << 3 | 7}  # fs selects from the LDT
REGISTERS_32 |= {f"i386_tls_gdt_{n}": 0x51 << 96 | 0x9000 * n << 32 | 12 + n for n in range(3)}


def load(address, length):
    return Access(address, length, True, False)


def store(address, length):
    return Access(address, length, False, True)


def update(address, length):
    return Access(address, length, True, True)


ACCESSES = {
    "mov eax, [rbx+rcx*4-8]": [load(B + 4, 4)],
    "mov [rip+16], eax": [store(PC + 6 + 16, 4)],
    "mov byte ptr [rip-16], 1": [store(PC + 7 - 16, 1)],
    "mov rax, fs:[-8]": [load(0x8FF8, 8)],
    "mov gs:[rbx], cx": [store(0xB000, 2)],
    "mov al, [r8d]": [load(0x5000, 1)],
    "movabs [0x8877665544332211], al": [store(0x8877665544332211, 1)],
    "lock cmpxchg16b [rbx]": [update(B, 16)],
    "xchg eax, [rbx]": [update(B, 4)],
    "test eax, [rbx]": [load(B, 4)],
    "sete [rbx]": [store(B, 1)],
    "fstp tbyte ptr [rbx]": [store(B, 10)],
    "comisd xmm0, [rbx]": [load(B, 8)],
    "bts [rbx], edx": [update(B - 8, 4)],
    "xlatb": [load(B + 0x26, 1)],
    "lea rax, [rbx]": [],
    "nop dword ptr [rax]": [],
    "prefetcht0 [rbx]": [],
    "add rax, rbx": [],
    "push ax": [store(SP - 2, 2)],
    "push fs": [store(SP - 8, 8)],
    "push [rsp+8]": [load(SP + 8, 8), store(SP - 8, 8)],
    "pop [rsp+8]": [store(SP + 16, 8), load(SP, 8)],
    "pushfq": [store(SP - 8, 8)],
    "popcnt eax, ebx": [],
    "call [rbx]": [load(B, 8), store(SP - 8, 8)],
    ".byte 0x66, 0x66, 0x48; call .": [store(SP - 8, 8)],  # as compilers call __tls_get_addr
    "notrack jmp [rbx]": [load(B, 8)],
    "ret 16": [load(SP, 8)],
    "rep ret": [load(SP, 8)],
    "leave": [load(BP, 8)],
    "enter 32, 0": [store(SP - 8, 8)],
    "enter 32, 3": [load(BP - 16, 16), store(SP - 32, 32)],
    "rep movsd": [store(DI, 4), load(SI, 4)],
    "movsd xmm0, [rbx]": [load(B, 8)],
    "repe cmpsb": [load(SI, 1), load(DI, 1)],
    "stosq": [store(DI, 8)],
    "fxsave [rbx]": [store(B, 512)],
    "xsave [rbx]": [store(B, 1152)],
    "xsavec [rbx]": [store(B, 896)],
    "xrstor [rbx]": [load(B, 1152)],
    "vmovdqu8 [rbx+64]{k1}, zmm16": [store(B + 64, 1), store(B + 66, 2)],
    "vmovdqu8 [rbx]{k3}, zmm0": [store(B + 63, 1)],
    "vmovdqu8 [rbx]{k3}, ymm0": [],
    "vmovups zmm0{k1}{z}, [rbx]": [load(B, 4), load(B + 8, 8)],
    "vmovdqu64 [rbx]{k2}, zmm0": [],
    "vpcmpneqb k0{k1}, ymm17, [rbx+rcx]": [load(B + 3, 1), load(B + 5, 2)],
    "vpcmpeqd k0{k1}, zmm1, [rbx+4]{1to16}": [load(B + 4, 4)],
    "vpcompressd [rbx+4]{k1}, zmm0": [store(B + 4, 12)],
    "vmovq [rbx+8], xmm16": [store(B + 8, 8)],
    "vmaskmovps [rbx], ymm1, ymm0": [store(B + 4, 4), store(B + 28, 4)],
    "maskmovdqu xmm0, xmm1": [store(DI + 7, 1)],
    "vpgatherdd ymm0, [rbx+ymm4*4], ymm1": [load(B + 28, 4), load(B - 4, 4)],
    "vpgatherdq xmm0, fs:[xmm4*2+8], xmm1": [load(0x9008, 8)],
    "vpscatterdd [rbx+zmm20*4+8]{k1}, zmm0": [store(B + n, 4) for n in (4, 20, 24)],
    "vgatherdps zmm0{k4}, [rbx+zmm20]": [load(B + 5, 4), load(B + 9, 4)],
    "vgatherdps ymm0{k4}, [rbx+ymm20]": [load(B + 5, 4)],
    "vscatterdpd [rbx+xmm20*8-16]{k1}, xmm0": [store(B - 24, 8)],
    "vpscatterqd [rbx+xmm20]{k1}, xmm0": [store(B + 3 * 2**32 - 1, 4)],
    "vpgatherqq xmm0{k1}, [ebx+xmm20]": [load(B - 1, 8)],
    "vpscatterqq [rbx+zmm20]{k2}, zmm0": [],
    "vgatherpf0dps [rbx+zmm20]{k1}": [],
    "movdir64b rdi, fs:[rbx]": [load(0x9000 + B, 64), store(DI, 64)],
    "clzero": [store(A & -64, 64)],
    "rdsspq rax": [],
    "call fword ptr [rbx]": None,
    ".byte 0x0f, 0x04": None,
    ".byte 0x48": None,
}


@pytest.mark.parametrize("source", ACCESSES)
def test_accesses(assemble, source):
    assert AMD64.accesses(assemble(source), PC, REGISTERS.__getitem__) == ACCESSES[source]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("mov [0xf0000000], eax", [store(0xF0000000, 4)]),
        ("mov al, [ebx-0x1001]", [load(0xFFFFFFFF, 1)]),
        ("mov ax, [bx+si]", [load(B + SI, 2)]),
        ("mov eax, gs:[20]", [load(0x9014, 4)]),
        ("mov gs:[-4], eax", [store(0x8FFC, 4)]),
        ("call gs:[16]", [load(0x9010, 4), store(SP - 4, 4)]),
        ("mov eax, fs:[20]", None),
        ("call .", [store(SP - 4, 4)]),
        ("pushad", [store(SP - 32, 32)]),
        ("rep stosd", [store(DI, 4)]),
        ("inc eax; push eax", []),
    ],
)
def test_accesses_in_32_bit_mode(assemble, source, expected):
    assert I386.accesses(assemble(source, 32), PC, REGISTERS_32.__getitem__) == expected


def test_a_plain_store_needs_the_base_of_its_segment(assemble):
    known, unknown = (assemble(f"mov {segment}:[4], al", 32) for segment in ("gs", "fs"))
    read = REGISTERS_32.__getitem__
    assert I386.plain_store(known, PC, read) == PlainStore(0x9004, b"\x88", PC + len(known))
    assert I386.plain_store(unknown, PC, read) is None


def test_a_finished_repeat_touches_nothing(assemble):
    assert AMD64.accesses(assemble("rep stosb"), PC, (REGISTERS | {"rcx": 0}).__getitem__) == []


@pytest.mark.parametrize(
    ("source", "data"),
    [
        ("mov [rbx], rax", "2677665544332211"),
        ("mov [rbx], ah", "77"),
        ("mov [rbx], r9b", "cd"),
        ("mov [rbx], sil", "00"),
        ("mov [rbx], r9w", "cdab"),
        ("mov qword ptr [rbx], -2", "feffffffffffffff"),
        ("mov byte ptr [rbx], 200", "c8"),
        ("movabs [0x1000], eax", "26776655"),
        ("mov eax, [rbx]", None),
        ("mov eax, ebx", None),
        ("mov [rbx], ds", None),
        ("add [rbx], eax", None),
        ("stosb", None),
        (".byte 0xf0; mov [rbx], eax", None),
    ],
)
def test_plain_store(assemble, source, data):
    code = assemble(source)
    expected = data and PlainStore(B, bytes.fromhex(data), PC + len(code))
    assert AMD64.plain_store(code + b"\x90" * 20, PC, REGISTERS.__getitem__) == expected


@pytest.mark.parametrize(
    ("source", "watched", "expected"),
    [
        ("mov [rbx], rax", B, store(B, 8)),
        ("mov [rbx], rax", B + 8, None),
        ("mov rax, [rbx]", B, None),
        ("add [rbx], eax", B, update(B, 4)),
        ("mov [rip+8], eax", PC + 8, store(PC + 8, 4)),
        # The tails of these two decode as `adc [rbx]`.
        ("movups [rbx], xmm0", B, store(B, 16)),
        ("movups xmm0, [rbx]", B, None),
        # With the byte before them, these two decode as `movaps` and as a 64-bit store.
        ("and eax, 15; sub [rbx], eax", B, update(B, 4)),
        ("mov eax, [rbp+0x48]; mov [rbx], eax", B, store(B, 4)),
        ("push rax", SP, store(SP, 8)),
        ("pop rax", SP - 8, None),
        ("call .", SP, None),  # the thread has come back by `ret`
        ("rep stosd", DI - 1, store(DI - 4, 4)),
        ("movsq", DI - 8, store(DI - 8, 8)),
        ("movsq", SI - 8, None),
        # These two have emptied their masks.
        ("vpscatterdd [rbx+zmm20*4]{k2}, zmm0", B + 8, store(B + 8, 4)),
        ("vpgatherdd ymm0, [rbx+ymm4], ymm1", B, None),
    ],
)
def test_past_write(assemble, source, watched, expected):
    code = assemble(f"push rbp; mov rbp, rsp; sub rsp, 32; xor eax, eax; {source}")[-15:]
    after = REGISTERS | {"rcx": 0}
    assert AMD64.past_write(code, PC, after.__getitem__, range(watched, watched + 1)) == expected


def test_past_write_follows_the_direction_flag(assemble):
    after = REGISTERS | {"eflags": 0x602}
    found = AMD64.past_write(assemble("stosd"), PC, after.__getitem__, range(DI, DI + 8))
    assert found == store(DI + 4, 4)


@pytest.mark.parametrize("components", [(), (2,), (2, 5, 6, 7)])
@pytest.mark.parametrize("word_size", [8, 4])
def test_any_bytes_get_an_answer_from_registers_that_exist(word_size, components):
    generator = random.Random(word_size)
    arch = architecture(word_size, XsaveLayout(2688, {n: Area(0, 0) for n in components}))
    values = {r.name: generator.getrandbits(8 * r.size) for r in arch.register_file.registers}
    starts = [
        b"",
        b"\x0f",
        b"\x66",
        b"\x67",
        b"\xf3",
        b"\x64",
        b"\xc4\xe2",
        b"\x62\xf1",
        b"\x67\x62\xf2",
        b"\xc4\xe2\x6d\x91",
        b"\x62\xf2\x7d\x41\xa0",
        b"\x67\x62\xb2\xfd\x29\x92",
        b"\x0f\xf7",
        b"\x66\x0f\x38\xf8",
    ]
    for _ in range(4000):
        code = generator.choice(starts) + generator.randbytes(generator.randrange(15))
        found = arch.instructions.accesses(code, PC, values.__getitem__)
        assert all(access.length > 0 for access in found or ()), code.hex()
        arch.instructions.past_write(code[:8], PC, values.__getitem__, range(1))
        if plain := arch.instructions.plain_store(code, PC, values.__getitem__):
            assert found == [store(plain.address, len(plain.data))]
