"""Emulation against the real CPU, from the same random registers and memory."""

import random
from signal import SIGTRAP

from stub.targets.arch.instructions import NotEmulated

STATUS_AND_DIRECTION, DIRECTION, RESUME = 0xCD5, 0x400, 0x10000
ROUNDS = 20_000
EDGES = (0, 1, 0xF, 0x7F, 0x80, 0xFF, 0x7FFF, 0x8000, 1 << 31, (1 << 31) - 1, 1 << 63, -1)
CONDITIONS = [no + c for c in ("o", "b", "e", "be", "s", "p", "l", "le") for no in ("", "n")]
UPDATES = ["add", "sub", "adc", "sbb", "and", "or", "xor"]
SIZES = {"byte": "ah", "word": "dx", "dword": "ecx", "qword": "r9"}

# The memory is at M, or aligned at A. W is a register of a word's size.
SIZED = [
    *(f"{op} {{m}}, {{r}}" for op in (*UPDATES, "cmp", "test", "mov", "xchg", "xadd", "cmpxchg")),
    *(f"{op} {{m}}, -3" for op in (*UPDATES, "cmp", "test", "mov")),
    *(f"{op} {{r}}, {{m}}" for op in (*UPDATES, "cmp", "mov")),
    *(f"{op} {{r}}, 100" for op in ("add", "cmp", "mov")),
    *(f"{op} {{{place}}}" for op in ("inc", "dec", "neg", "not") for place in "mr"),
    *(f"lock {op} {{m}}, {{r}}" for op in ("add", "sub", "or", "xadd", "cmpxchg")),
]
OTHERS = [
    *(f"set{condition} M" for condition in CONDITIONS),
    *(f"j{condition} .+{distance}" for condition in CONDITIONS for distance in (20, 300)),
    *(f"mov{kind}x ecx, {size} ptr M" for kind in "sz" for size in ("byte", "word")),
    *(f"{rep}{op}{size}" for rep in ("", "rep ") for op in ("stos", "movs") for size in "bwd"),
    *(f"mov{form} M, xmm3" for form in ("ups", "upd", "dqu", "ss", "sd", "d", "q")),
    *(f"mov{half}p{kind} M, xmm3" for half in "lh" for kind in "sd"),
    *("push W", "push -5", "push 70000", "pop W", "push M", "call .+99", "jmp .-9", "jmp .+999"),
    *("lea ecx, M", "lea W, [W+W*4-7]", "movnti M, ecx", "nop", "nop dword ptr M", "xor ecx, ecx"),
]
LONG_MODE = ["movsxd rcx, dword ptr M", "rep stosq", "rep movsq", "movabs rcx, 1 << 60", "push rsp"]
VECTORS = {
    "xmm3": ["movaps A, xmm3", "movdqa A, xmm3", "movntdq A, xmm3"],
    "ymm3h": ["vmovdqu M, ymm3", "vmovaps A, ymm3", "vmovq M, xmm3", "vmovhpd M, xmm3"],
    "zmm3h": ["vmovdqu64 M, zmm3", "vmovdqa32 A, zmm3", "vmovdqu32 M{k1}, ymm3"],
    "xmm16": ["vmovdqu64 M, ymm16", "vmovups M, zmm16", "vmovntdq A, xmm16"],
}


class Trial:
    """Runs instructions both ways, in a window of memory that the pointers lead to."""

    def __init__(self, tracee):
        self.tracee, self.generator = tracee, random.Random(3)
        self.size, self.arch = tracee.arch.word_size, tracee.arch
        self.general = [each.name for each in self.arch.expedited if each.name != "eflags"]
        self.general.remove(self.arch.pc.name)
        self.middle = tracee.DATA.start + len(tracee.DATA) // 2
        vectors = [name for name in tracee.registers if name[1:3] == "mm"]
        sizes = {name: 8 * tracee.registers[name].size for name in vectors}
        self.vectors = {name: self.generator.getrandbits(bits) for name, bits in sizes.items()}
        self.vectors |= {f"k{n}": 0b111100 for n in range(8) if "k0" in tracee.registers}
        tracee.set(**self.vectors)

    def name(self, stem):
        return ("r" if self.size == 8 else "e") + stem

    def number(self):
        choose = self.generator.choice
        return choose([choose(EDGES), self.generator.getrandbits(64)]) % (1 << 8 * self.size)

    def shuffle(self, pointers, **fixed):
        generator = self.generator
        values = {name: self.number() for name in self.general}
        values |= {name: self.middle + generator.randrange(-40, 40) for name in pointers}
        values["eflags"] = generator.getrandbits(12) & STATUS_AND_DIRECTION | 0x202
        self.before = values | fixed
        pattern = generator.choice([self.number().to_bytes(8, "little"), generator.randbytes(512)])
        self.memory = pattern * (len(self.tracee.DATA) // len(pattern))
        self.tracee.write(self.tracee.DATA.start, self.memory)
        self.tracee.set(**self.before)

    def emulate(self, code, most):
        registers, memory = dict(self.before), bytearray(self.memory)

        def read(name):
            return registers[name] if name in registers else self.tracee.get(name)

        def place(address, length):
            if address not in self.tracee.DATA or address + length > self.tracee.DATA.stop:
                raise NotEmulated
            return slice(start := address - self.tracee.DATA.start, start + length)

        while True:
            load = lambda *where: bytes(memory[place(*where)])  # noqa: E731
            effect = self.arch.instructions.effect(code, self.tracee.CODE, read, load, most)
            if effect.data:
                memory[place(effect.accesses[-1].address, len(effect.data))] = effect.data
            registers |= effect.registers
            if not effect.repeats or effect.next_pc != self.tracee.CODE:
                return registers | {self.arch.pc.name: effect.next_pc}, memory, effect

    def check(self, code, label):
        tracee, pc = self.tracee, self.arch.pc.name
        registers, memory, effect = self.emulate(code, self.generator.choice([0, 5, 16, 4096]))
        assert tracee.step(code) == SIGTRAP, label
        while effect.repeats and tracee.get(pc) == tracee.CODE:
            assert tracee.step(code) == SIGTRAP, label
        block = tracee.regset(*self.arch.pc.regset)
        real = {n: int.from_bytes(tracee.registers[n].read(block), "little") for n in registers}
        real["eflags"] &= ~RESUME
        assert registers == real, (label, self.before)
        assert memory == tracee.read(tracee.DATA.start, len(memory)), (label, self.before)


def sources(trial):
    sizes = {size: r for size, r in SIZES.items() if trial.size == 8 or size != "qword"}
    found = [form.format(m=f"{size} ptr M", r=r) for form in SIZED for size, r in sizes.items()]
    found += OTHERS + (LONG_MODE if trial.size == 8 else [])
    found += [each for name in VECTORS if name in trial.vectors for each in VECTORS[name]]
    places = {"M": f"[{trial.name('bx')}+8]", "A": f"[{trial.middle}]", "W": trial.name("dx")}
    return [each.translate(str.maketrans(places)) for each in found]


def test_the_common_instructions_are_emulated_exactly(tracee):
    trial = Trial(tracee)
    lines = sources(trial)
    code = tracee.assemble("\n".join(f"{line}\n.balign 16, 0xcc" for line in lines))
    pointers = [trial.name(stem) for stem in ("bx", "si", "di", "sp")]
    for index, line in enumerate(lines):
        for _ in range(40 if "rep" in line else 12):
            count = {trial.name("cx"): trial.generator.randrange(12)} if "rep" in line else {}
            trial.shuffle(pointers, **count)
            trial.check(code[16 * index : 16 * index + 16], line)


def test_a_comparison_that_succeeds_exchanges(tracee):
    trial = Trial(tracee)
    trial.shuffle([], **{trial.name("bx"): trial.middle})
    old = tracee.read(trial.middle, trial.size)
    tracee.set(**(equal := {trial.name("ax"): int.from_bytes(old, "little")}))
    trial.before |= equal
    trial.check(tracee.assemble(f"lock cmpxchg [{trial.name('bx')}], ecx"), "cmpxchg")


def test_whatever_bytes_are_emulated_are_emulated_exactly(tracee):
    trial, emulated = Trial(tracee), 0
    generator = trial.generator
    prefixes = [b"", b"", b"", *(bytes([each]) for each in b"\x66\xf0\xf2\xf3\x67\x64\x48\x41\x4c")]
    maps = [b"", b"", b"\x0f", b"\xc5\xf9", b"\xc5\xfe", b"\xc4\xe1\xf9", b"\x62\xf1\x7e\x49"]
    opcodes = b"\x11\x13\x17\x29\x2b\x7e\x7f\xd6\xe7\xb0\xb1\xc0\xc1\xc3\x1e\x1f\xff\xa4\xab"
    for _ in range(ROUNDS):
        start = b"".join([*generator.choices(prefixes, k=2), generator.choice(maps)])
        opcode = generator.choice([generator.choice(opcodes), generator.randrange(256)])
        code = start + bytes([opcode]) + generator.randbytes(10)
        try:
            repeats = trial.arch.instructions.effect(code, 0, lambda _: 0, lambda *_: b"").repeats
        except NotEmulated:
            continue
        trial.shuffle(trial.general, **({trial.name("cx"): 3} if repeats else {}))
        try:
            trial.check(code, code.hex())
            emulated += 1
        except NotEmulated:
            pass
    assert emulated > ROUNDS // 50


def test_a_thread_that_steps_itself_or_checks_alignment_is_not_emulated(tracee):
    def can_emulate(flags):
        read = lambda name: tracee.get(name) | (flags if name == "eflags" else 0)  # noqa: E731
        return tracee.arch.instructions.can_emulate(read)

    assert [can_emulate(flags) for flags in (DIRECTION, 1 << 8, 1 << 18)] == [True, False, False]
