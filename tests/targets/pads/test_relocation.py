"""Pads and detours against the code that they replace, one instruction at a time."""

import random
import signal
from functools import cache
from itertools import islice, product

import pytest

from stub.targets.bytecode.opcodes import Op
from stub.targets.pads import examine, examine_detour
from tests.targets.pads.cpus import PAGE, WITH_PADS, assemble
from tests.targets.pads.expressions import constant, op, program

# `.+0x2000` is code, and `.+0xf008` is the page of data, whose words point to that code.
# The first of a CPU's POINTERS holds the address of the data, the second that of the code,
# and the third a number that is often 0 or 1.
POINTERS = {
    "x86_64": ("rbx", "rax", "rcx"),
    "i686": ("ebx", "eax", "ecx"),
    "aarch64": ("x1", "x2", "x3"),
    "riscv64": ("a1", "a2", "a3"),
}
BOTH_X86 = [
    "call .+0x2000",
    "nop; call .+0x2000",
    "call .+5",
    "jmp .+0x2000",
    "jmp .+40; nop; nop; nop",
    "jle .+0x2000",
    "jo .+40; js .+40; nop",
    "jb 1f; cmc; 1: cmc; cmc",
    "loop .+40; nop; nop; nop",
    "loopne 1f; cmc; 1: cmc; cmc",
    "jecxz .+40; nop; nop",
    "ret; nop; nop; nop; nop",
    "addr32 call .+0x2000",
]
SNIPPETS = {
    "x86_64": [
        *BOTH_X86,
        "push %rbp; mov %rsp, %rbp; sub $32, %rsi",
        "push %r15; push %rbx; push %rbp; pop %rdx",
        "adc -128(%rsp), %rdx",
        "lea .+0x2000(%rip), %rdi",
        "nop; mov .+0xf008(%rip), %r9",
        "cmpw $0x1234, .+0xf008(%rip)",
        "imul $1000, .+0xf008(%rip), %edx",
        "pextrw $1, %xmm0, .+0xf010(%rip); movdqu .+0xf030(%rip), %xmm1; movq %xmm1, %rdx",
        "lock xadd %ecx, .+0xf008(%rip)",
        "je 1f; lock; 1: incl (%rbx)",
        "mov .+0x1f008(%rip), %eax",
        "jmp *.+0xf008(%rip)",
        "call *.+0xf008(%rip)",
        "call *.+0x1f008(%rip)",
        "mov %ecx, %edi; nop; call *%rax",
        "nop; nop; call *8(%rbx)",
        "nop; nop; call *(%rsp)",
        "push %rax; call *8(%rsp)",
        "nop; notrack call *0(%rsp,%rcx,8)",
        ".byte 0x66, 0x66, 0x48; call .+0x2000",
        "endbr64; push %rbp",
    ],
    "i686": [*BOTH_X86[:-1], "push %ebp", "call *%eax", "call *4(%ebx)", "call *(%esp)"],
    "aarch64": [
        "stp x29, x30, [sp, -32]!",
        "adcs x16, x17, x15",
        "mrs x0, nzcv",
        *(f"{branch} .+0x2000" for branch in ("b", "bl", "b.lt", "cbz x3,", "tbnz x3, 0,")),
        *(f"{branch} .-0x40" for branch in ("b", "bl", "b.hi", "cbnz w3,", "tbz x4, 40,")),
        "br x2",
        "ret x2",
        "blr x2",
        "adr x0, .-3",
        "adr x30, .+0xfffff",
        ".inst 0xb0000005",  # adrp x5, the next page
        ".inst 0xf0ffffe5",  # and the one before
        *(f"{load} .+0xf008" for load in ("ldr x0,", "ldr w1,", "ldrsw x9,", "prfm pldl1keep,")),
        "ldr x0, .+0x1f008",
        "ldr s0, .+0xf008; fmov x4, d0",
        "ldr d1, .+0xf008; fmov x4, d1",
        "ldr q2, .+0xf008; mov x4, v2.d[1]",
    ],
    "riscv64": [
        "add t0, t6, t5",
        "c.addi16sp sp, -32; c.sdsp ra, 8(sp)",
        "c.mv a0, a1; ld t1, 8(a1)",
        "amoadd.d a0, a3, (a1)",
        *(f"auipc {operands}" for operands in ("a0, 0", "t0, 0x12345", "ra, 0xfffff", "x0, 1")),
        "c.nop; auipc gp, 1",
        *(f"jal {rd}, .+0x2000" for rd in ("x0", "ra", "t0")),
        "c.nop; jal .-0x40",
        "jalr ra, 8(a2)",
        "jalr x0, -8(a2)",
        "c.nop; c.jalr a2",
        "c.jr a2; c.nop",
        *(f"c.j .+{distance}; c.nop" for distance in (2, 0x2AA, 0x554, -0x556)),
        *(f"c.beqz a3, .+{distance}; c.li a0, 1" for distance in (2, 0xAA, 0x54, -0x56)),
        "c.li a0, 1; c.bnez a3, .+40",
        *(f"{branch} a4, a5, .+0xaaa" for branch in ("beq", "bne", "blt")),
        *(f"{branch} a4, a5, .-0xaac" for branch in ("bge", "bltu", "bgeu")),
    ],
}
# Never true, and it changes the flags and several registers.
BUSY = program(
    *(op(Op.REG, 1), op(Op.REG, 2), constant(3), op(Op.DIV_SIGNED), op(Op.LESS_SIGNED)),
    *(constant(2), op(Op.EQUAL)),
)


@pytest.fixture(scope="module")
def assembled(tmp_path_factory):
    directory = tmp_path_factory.mktemp("snippets")
    return cache(lambda name: assemble(name, SNIPPETS[name], directory))


def prepare(cpu, code, seed):
    rng, target = random.Random(seed), cpu.site + 0x2000
    pointer = target.to_bytes(cpu.arch.word_size, "little")
    cpu.write(cpu.site - PAGE, cpu.traps(4 * PAGE))
    cpu.write(cpu.site, code)
    cpu.write(cpu.data, pointer * (PAGE // len(pointer)))
    registers = cpu.random_registers(rng)
    cpu.write(cpu.stack.start, rng.randbytes(len(cpu.stack)))
    cpu.write(registers[cpu.sp], pointer * 4)
    return registers | dict(zip(POINTERS[cpu.name], (cpu.data, target, seed % 3), strict=True))


def state(cpu, registers):
    """Leave out the stack that the program has grown into but not written."""
    start = registers[cpu.sp] if cpu.is_x86 else cpu.stack.stop - 64
    return registers, cpu.read(start, cpu.stack.stop - start), cpu.read(cpu.data, 8)


def walk(cpu, registers, region):
    """Every stop on the way through `region`, and the first beyond it."""
    number = signal.SIGTRAP
    yield registers
    while registers[cpu.pc] in region and number == signal.SIGTRAP:
        number, registers = cpu.step(registers, region)
        yield registers


def instructions(pad):
    """Of the pad, without its literals. The last is a jump."""
    return range(pad.address, max(pad.origins) + 4)


def cases():
    for name, snippets in SNIPPETS.items():
        kinds = ["detour", "pad"] if name in WITH_PADS else ["detour"]
        yield from product([name], kinds, snippets)


def examined(cpu, kind, code):
    if kind == "pad":
        return examine(cpu.arch, cpu.site, code, [BUSY])
    return examine_detour(cpu.arch, cpu.site, code)


@pytest.mark.parametrize(("name", "kind", "snippet"), list(cases()))
def test_the_copy_does_what_the_original_does(cpu, assembled, kind, snippet):
    code = assembled(cpu.name)[snippet]
    for seed in range(8):
        expected, after = cpu.run(prepare(cpu, code, seed))
        original = state(cpu, after)
        registers = prepare(cpu, code, seed)
        pad = cpu.place(examined(cpu, kind, code), random.Random(seed))
        number, after = cpu.run(registers if pad.patch else {**registers, cpu.pc: pad.address})
        if number == signal.SIGSEGV:
            after = cpu.roll_back(pad, after)
        assert (number, state(cpu, after)) == (expected, original)


@pytest.mark.parametrize(("name", "kind", "snippet"), list(cases()))
def test_every_step_rolls_back_to_a_state_of_the_program(cpu, assembled, kind, snippet):
    code = assembled(cpu.name)[snippet]
    site = examined(cpu, kind, code)
    for seed in range(3):
        alone = code[: len(site.covered)]
        states = [state(cpu, at) for at in walk(cpu, prepare(cpu, alone, seed), site.covered)]
        registers = prepare(cpu, alone, seed)
        pad = cpu.place(site, random.Random(seed))
        reached = 0
        for at in walk(cpu, {**registers, cpu.pc: pad.address}, instructions(pad)):
            inside = at[cpu.pc] in instructions(pad)
            now = state(cpu, cpu.roll_back(pad, at) if inside else at)
            assert now in states[reached:]
            reached = states.index(now, reached)
            if inside and at[cpu.pc] <= pad.copies[cpu.site]:
                assert reached == 0
                assert pad.origins[at[cpu.pc]].testing == (at[cpu.pc] < pad.copies[cpu.site])
        assert now == states[-1]


@pytest.mark.parametrize("name", WITH_PADS)
def test_every_step_to_the_stop_rolls_back_to_the_site(cpu, assembled):
    code = assembled(cpu.name)[SNIPPETS[cpu.name][0]]
    registers = prepare(cpu, code, 0)
    start = state(cpu, registers)
    pad = cpu.place(
        examine(cpu.arch, cpu.site, code, [BUSY, program(constant(1))]), random.Random(0)
    )
    for at in walk(cpu, {**registers, cpu.pc: pad.address}, range(pad.address, pad.stop)):
        assert pad.origins[at[cpu.pc]].testing
        assert state(cpu, cpu.roll_back(pad, at)) == start
    assert at == {**registers, cpu.pc: pad.stop}
    reported = {**at, cpu.pc: pad.stop + cpu.arch.trap_abi.pc_advance}
    assert cpu.roll_back(pad, reported) == registers


@pytest.mark.parametrize(
    ("name", "code"),
    [("x86_64", "9090909090"), ("x86_64", "90 6690 90 90"), ("riscv64", "0100 0100")],
)
def test_a_landing_on_a_covered_instruction_traps(cpu, code):
    registers = prepare(cpu, b"", 0)
    site = examine(cpu.arch, cpu.site, bytes.fromhex(code), [])
    addresses = list(islice(site.addresses(range(cpu.below.start, cpu.above.stop)), 60_000))
    seen = set()
    for address in random.Random(0).sample(addresses, 800):
        pad = site.build(address)
        cpu.write(cpu.site, pad.patch)
        for landing in pad.copies.keys() - {cpu.site}:
            number, after = cpu.run({**registers, cpu.pc: landing})
            assert after == {**registers, cpu.pc: landing}, pad.patch.hex()
            seen.add(number)
    assert signal.SIGILL in seen
    assert seen <= {signal.SIGTRAP, signal.SIGILL}
