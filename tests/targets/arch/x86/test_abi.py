import re
import struct
import subprocess

import pytest

from stub.targets.arch.x86 import architecture


def call(tracee, name, *arguments):
    abi = tracee.arch.syscalls
    tracee.set(**{abi.number.name: abi.numbers[name]})
    tracee.set(**{r.name: value for r, value in zip(abi.arguments, arguments, strict=False)})
    tracee.step(abi.instructions[0])
    return tracee.get(abi.result.name)


@pytest.mark.parametrize("word_size", [8, 4])
def test_numbers_agree_with_the_kernel_headers(word_size):
    header = f"#include <asm/unistd_{8 * word_size}.h>"
    macros = subprocess.check_output(["gcc", "-E", "-dM", "-"], input=header, text=True)
    theirs = {name: int(n) for name, n in re.findall(r"__NR_(\w+) (\d+)", macros)}
    ours = architecture(word_size, None).syscalls.numbers
    shared = theirs.keys() & ours.keys()  # the headers may be older or newer
    assert len(shared) > 330
    assert {name: ours[name] for name in shared} == {name: theirs[name] for name in shared}


def test_a_call_with_six_arguments(tracee):
    name = "mmap" if tracee.arch.word_size == 8 else "mmap2"
    private_fixed_anonymous = 0x32
    assert call(tracee, name, 0x300000, 4096, 3, private_fixed_anonymous, 0, 0) == 0x300000
    assert tracee.get(tracee.arch.syscalls.current.name) == tracee.arch.syscalls.numbers[name]


def test_the_thread_pointer(tracee):
    def thread_pointer():
        return tracee.arch.tls.thread_pointer(tracee.regset, lambda r: tracee.get(r.name))

    assert thread_pointer() == 0
    if tracee.arch.word_size == 8:
        arch_set_fs = 0x1002
        assert call(tracee, "arch_prctl", arch_set_fs, 0x123450) == 0
    else:
        entry = struct.pack("<4I", 13, 0x123450, 0xFFFFF, 0x51)
        tracee.write(tracee.DATA.start, entry)
        assert call(tracee, "set_thread_area", tracee.DATA.start) == 0
        tracee.set(gs=13 << 3 | 3)
        assert tracee.get("i386_tls_gdt_1") == int.from_bytes(entry, "little")
    assert thread_pointer() == 0x123450
