"""Run machine code on each CPU: the host's own natively, and the others, but x86, under qemu."""

import platform
import signal
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from stub.targets import TargetError
from stub.targets.arch import aarch64, riscv64, x86
from tests.rig.tools import skip_unless_x86

PAGE = 4096
ARCHITECTURES = {
    "x86_64": x86.architecture(8, None),
    "i686": x86.architecture(4, None),
    "aarch64": aarch64.architecture_for(None),
    "riscv64": riscv64.architecture_for(None),
}
WITH_PADS = ["x86_64", "aarch64", "riscv64"]
# The flags that a program can set and that a pad must keep.
FLAGS = {"eflags": 0xCD5, "cpsr": 0xF << 28}
SINGLE_STEP = 0x100


def context_order(name):
    """The registers, as a signal handler's context has them."""
    if name == "x86_64":
        return [
            *(f"r{n}" for n in range(8, 16)),
            *_x86("r", "di si bp bx dx ax cx sp ip"),
            "eflags",
        ]
    if name == "i686":
        return [*_x86("e", "di si bp sp bx dx cx ax"), "trapno", "err", "eip", "cs", "eflags"]
    names = [register.name for register in ARCHITECTURES[name].register_file.registers]
    return names[:34] if name == "aarch64" else ["pc", *names[1:32]]


def _x86(prefix, names):
    return [prefix + name for name in names.split()]


def gcc(name, *arguments, source=None):
    if "86" in name:
        skip_unless_x86()
    subprocess.run([f"{name}-linux-gnu-gcc", *arguments], input=source, text=True, check=True)


def assemble(name, snippets, directory):
    """64 bytes for each: its instructions, and then traps."""
    fill = f"{len(trap := ARCHITECTURES[name].trap)}, {int.from_bytes(trap, 'little')}"
    lines = (f"9: {snippet}\n.fill (64 - (. - 9b)) / {len(trap)}, {fill}\n" for snippet in snippets)
    source = ".globl _start\n_start:\n" + "".join(lines)
    output = directory / "snippets"
    relax = ["-mno-relax"] if name == "riscv64" else []
    gcc(name, *relax, "-nostdlib", "-static", "-xassembler", "-", "-o", output, source=source)
    with output.open("rb") as file:
        text = ELFFile(file).get_section_by_name(".text").data()
    assert len(text) == 64 * len(snippets)
    return {snippet: text[64 * n :][:64] for n, snippet in enumerate(snippets)}


class Stop(NamedTuple):
    signal: int
    registers: dict


class Cpu:
    def __init__(self, name, directory):
        self.name = name
        self.arch = ARCHITECTURES[name]
        self.is_x86 = "86" in name
        self.pc, self.sp = self.arch.pc.name, self.arch.sp.name
        base = 0x20_0000_0000 if self.arch.word_size == 8 else 0x6000_0000
        self.site = base + 0x1_0FF8  # near the end of a page, which matters to adrp
        self.data = base + 0x2_0000  # one page, between unmapped ones
        self.stack = range(base + 0x3_0000, base + 0x3_0400)
        self.above = range(base + 0x4_0000, base + 0x8000_0000)
        self.below = range(max(base - 0x8000_0000, 0x5000_0000), base)
        self._order = context_order(name)
        self._pages = set()
        runner = directory / "runner"
        source = Path(__file__).with_name("runner.c")
        gcc(name, "-O1", "-static", "-fno-stack-protector", "-Wl,--no-relax", "-o", runner, source)
        emulator = [] if self.is_x86 or name == platform.machine() else [f"qemu-{name}-static"]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([*emulator, runner], stdin=pipe, stdout=pipe)

    def write(self, address, data):
        for page in range(address & -PAGE, address + len(data), PAGE):
            if page not in self._pages:
                self._pages.add(page)
                self._send("m", page, PAGE)
        self._send("w", address, len(data), data)

    def read(self, address, length):
        if not {address & -PAGE, address + length - 1 & -PAGE} <= self._pages:
            raise TargetError("unmapped")
        self._send("r", address, length)
        return self._receive(length)

    def load(self, address):
        return int.from_bytes(self.read(address, 8), "little")

    def traps(self, length):
        return self.arch.trap * (length // len(self.arch.trap))

    def run(self, registers, extra_flags=0):
        """Until a signal. After a trap instruction, the PC is that of the trap."""
        given = {"cs": 0x23, "trapno": 0, "err": 0, **registers}
        given["eflags"] = given.get("eflags", 0) | extra_flags
        word = "Q" if self.arch.word_size == 8 else "I"
        block = struct.pack(f"<{len(self._order)}{word}", *(given[n] for n in self._order))
        self._send("x", 0, len(block), block)
        answer = self._receive(len(block) + self.arch.word_size)
        *values, number = struct.unpack(f"<{len(self._order) + 1}{word}", answer)
        found = dict(zip(self._order, values, strict=True))
        after = {name: found[name] & FLAGS.get(name, -1) for name in registers}
        if number == signal.SIGTRAP and not extra_flags:
            after[self.pc] -= self.arch.trap_abi.pc_advance
        return Stop(number, after)

    def step(self, registers, region):
        """One instruction of `region`. Wherever else it can lead must hold traps."""
        if self.is_x86:
            return self.run(registers, SINGLE_STEP)
        pc, code = registers[self.pc], self.read(region.start, len(region))
        instruction = code[pc - region.start :][:4]
        if self.name == "riscv64" and instruction[0] & 3 != 3:
            instruction = instruction[:2]
        self.write(region.start, self.traps(len(region)))
        self.write(pc, instruction)
        stop = self.run(registers)
        self.write(region.start, code)
        return stop

    def random_registers(self, rng):
        bits = 8 * self.arch.word_size
        names = (name for name in self._order if name not in ("cs", "trapno", "err"))
        registers = {name: rng.getrandbits(bits) & FLAGS.get(name, -1) for name in names}
        misalignment = rng.randrange(16) if self.is_x86 else 0
        return {**registers, self.pc: self.site, self.sp: self.stack.stop - 64 - misalignment}

    def program_stack(self, registers):
        """The part that a pad must leave alone."""
        start = registers[self.sp] - (128 if self.name == "x86_64" else 0)
        return self.read(start, self.stack.stop - start)

    def place(self, site, rng):
        """Build and write the pad, at one of the addresses that it accepts."""
        choices = [next(site.addresses(free), None) for free in (self.above, self.below)]
        pad = site.build(rng.choice([address for address in choices if address is not None]))
        self.write(pad.address, pad.code)
        self.write(self.site, pad.patch)
        return pad

    def roll_back(self, pad, registers):
        origin = pad.origins[registers[self.pc]]
        pc, sp = self.arch.pc, self.arch.sp
        return {**registers, **origin.registers(pc, sp, registers.__getitem__, self.load)}

    def _send(self, verb, address, length, data=b""):
        self.process.stdin.write(struct.pack("<3Q", ord(verb), address, length) + data)

    def _receive(self, length):
        self.process.stdin.flush()
        data = self.process.stdout.read(length)
        assert len(data) == length, f"the runner ended with status {self.process.wait()}"
        return data
