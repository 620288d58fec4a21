"""A real assembler, and a real process under ptrace that runs one instruction at a time."""

import ctypes
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

from stub.targets.arch.host import architecture_for
from stub.targets.arch.registers import NT_PRSTATUS
from tests.rig.tools import skip_unless_x86

TRACEME, PEEKUSER, POKEUSER, SINGLESTEP, GETREGSET, SETREGSET = 0, 3, 6, 9, 0x4204, 0x4205

libc = ctypes.CDLL(None, use_errno=True)
libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
libc.ptrace.restype = ctypes.c_long


def ptrace(request, pid=0, address=0, data=0):
    ctypes.set_errno(0)
    result = libc.ptrace(request, pid, address, data)
    if number := ctypes.get_errno():
        raise OSError(number, os.strerror(number))
    return result


@cache
def assembled(source, bits=64):
    with tempfile.TemporaryDirectory() as directory:
        text = f".intel_syntax noprefix\n{source}\n"
        subprocess.run(
            ["as", f"--{bits}", "-o", "o"], input=text.encode(), cwd=directory, check=True
        )
        subprocess.run(["objcopy", "-Obinary", "-j.text", "o"], cwd=directory, check=True)
        return Path(directory, "o").read_bytes()


class Tracee:
    CODE = 0x100000
    DATA = range(0x200000, 0x204000)

    def __init__(self, program):
        self.process = subprocess.Popen([program], preexec_fn=lambda: ptrace(TRACEME))
        self.pid = self.process.pid
        os.waitpid(self.pid, 0)
        self.memory = os.open(f"/proc/{self.pid}/mem", os.O_RDWR)
        self.arch = architecture_for(lambda note: self.regset(note, 1024))
        self.registers = self.arch.register_file.by_name
        self.pokes = 0
        self._initial = self.regset(*self.arch.pc.regset)

    def close(self):
        os.close(self.memory)
        self.process.kill()
        self.process.wait()

    def regset(self, note, size):
        block = bytearray(size)
        return block[: self._transfer(GETREGSET, note, block)]

    def _transfer(self, request, note, block):
        address = ctypes.addressof(ctypes.c_char.from_buffer(block))
        vector = (ctypes.c_size_t * 2)(address, len(block))
        ptrace(request, self.pid, note, vector)
        return vector[1]

    def reset(self):
        self._transfer(SETREGSET, NT_PRSTATUS, self._initial)

    def get(self, name):
        register = self.registers[name]
        return int.from_bytes(register.read(self.regset(*register.regset)), "little")

    def set(self, **values):
        for name, value in values.items():
            register = self.registers[name]
            block = self.regset(*register.regset)
            register.write(block, value.to_bytes(register.size, "little"))
            self._transfer(SETREGSET, register.regset.note, block)

    def read(self, address, length):
        return os.pread(self.memory, length, address)

    def write(self, address, data):
        os.pwrite(self.memory, data, address)

    def peek_user(self, offset):
        return ptrace(PEEKUSER, self.pid, offset)

    def poke_user(self, offset, value):
        self.pokes += 1
        ptrace(POKEUSER, self.pid, offset, value)

    def step(self, code):
        """Run the first instruction of `code`, and return the signal that stops it."""
        self.write(self.CODE, code)
        self.set(**{self.arch.pc.name: self.CODE})
        ptrace(SINGLESTEP, self.pid)
        return os.WSTOPSIG(os.waitpid(self.pid, 0)[1])

    def assemble(self, source):
        return assembled(source, 8 * self.arch.word_size)

    def run(self, source):
        return self.step(self.assemble(source))


@pytest.fixture(scope="session")
def assemble():
    skip_unless_x86()
    return assembled


@pytest.fixture(scope="session", params=[64, 32])
def blank_program(request, tmp_path_factory):
    skip_unless_x86()
    directory = tmp_path_factory.mktemp("blank")
    source = f".globl _start\n_start: .skip 4096\n.data\n.skip {len(Tracee.DATA)}\n"
    emulation = "elf_x86_64" if request.param == 64 else "elf_i386"
    places = [f"-Ttext={Tracee.CODE:x}", f"-Tdata={Tracee.DATA.start:x}"]
    subprocess.run(["as", f"--{request.param}"], input=source.encode(), cwd=directory, check=True)
    subprocess.run(
        ["ld", "-m", emulation, *places, "-o", "blank", "a.out"], cwd=directory, check=True
    )
    return directory / "blank"


@pytest.fixture
def tracee(blank_program):
    process = Tracee(blank_program)
    process.run("nop")  # so that it is outside execve
    yield process
    process.close()
