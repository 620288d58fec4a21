"""The generated tables, against the kernel headers that come with each compiler."""

import re
import subprocess

import pytest

from tests.rig.tools import skip_unless_x86
from tests.targets.pads.cpus import ARCHITECTURES


def compiled(cpu, source, *options):
    command = [f"{cpu}-linux-gnu-gcc", *options, "-include", "asm/unistd.h", "-xc", "-"]
    return subprocess.check_output(command, input=source, text=True)


@pytest.mark.parametrize("cpu", ARCHITECTURES)
def test_system_calls_have_the_kernels_numbers(cpu):
    """A missing name means that it is time to run scripts/syscall-tables."""
    if "86" in cpu:
        skip_unless_x86()
    numbers = ARCHITECTURES[cpu].syscalls.numbers
    names = set(re.findall(r"define __NR_(\w+)", compiled(cpu, "", "-E", "-dM")))
    names -= {"syscalls", "arch_specific_syscall"}
    assert len(names) > 300
    assert names <= numbers.keys()
    checks = "".join(f'_Static_assert(__NR_{n} == {numbers[n]}, "{n}");' for n in names)
    compiled(cpu, checks, "-fsyntax-only")


@pytest.mark.parametrize("cpu", ARCHITECTURES)
def test_the_tables_have_recent_calls_and_one_name_for_each_number(cpu):
    abi = ARCHITECTURES[cpu].syscalls
    assert abi.names[469] == "file_setattr"
    assert len(abi.names) == len(abi.numbers)
