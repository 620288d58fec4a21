"""The search for system calls, against objdump on real libraries."""

import platform
import random
import re
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from stub.targets.elf.frames import Functions
from stub.targets.pads.call_sites import find_calls
from tests.targets.pads.cpus import ARCHITECTURES, WITH_PADS, assemble

CALL = re.compile(r"^ +(\w+):\t(?:syscall|int +\$0x80|svc\t#0x0|ecall)\s*$", re.M)
BRANCH = re.compile(r"^ +(\w+):\t(?:j|b|cb|tb).*?\b(\w+) <", re.M)


def libc(name):
    triple = f"{name}-linux-gnu"
    return (
        f"/lib/{triple}/libc.so.6" if name == platform.machine() else f"/usr/{triple}/lib/libc.so.6"
    )


def search(name, path, with_table=True):
    with open(path, "rb") as file:
        segments = {each: each.data() for each in ELFFile(file).iter_segments()}
    loaded = [each for each in segments if each["p_type"] == "PT_LOAD"]
    image = bytearray(max(each["p_vaddr"] + each["p_memsz"] for each in loaded))
    for each in loaded:
        image[each["p_vaddr"] : each["p_vaddr"] + each["p_filesz"]] = segments[each]
    tables = (each["p_vaddr"] for each in segments if each["p_type"] == "PT_GNU_EH_FRAME")
    (code,) = [each for each in loaded if each["p_flags"] & 1]
    addresses = range(code["p_vaddr"], code["p_vaddr"] + code["p_filesz"])
    return in_image(name, bytes(image), addresses, next(tables, None) if with_table else None)


def in_image(name, image, addresses, table=None):
    def read(address, length):
        return image[address : address + length]

    return find_calls(ARCHITECTURES[name], read, addresses, lambda: Functions(read, table), True)


@pytest.mark.parametrize(
    ("name", "path"),
    [*((name, libc(name)) for name in WITH_PADS), (platform.machine(), "/bin/busybox")],
)
def test_every_call_is_found_and_no_branch_gets_past_a_filter(name, path):
    command = [f"{name}-linux-gnu-objdump", "-d", "--no-show-raw-insn", path]
    listing = subprocess.check_output(command, text=True)
    expected = {int(address, 16) for address in CALL.findall(listing)}
    branches = {}
    for source, target in BRANCH.findall(listing):
        branches.setdefault(int(target, 16), set()).add(int(source, 16))
    for with_table in (True, False):
        sites, doubts = search(name, path, with_table)
        assert {site.address for site in sites} <= expected
        assert {site.address for site in sites} | set(doubts) >= expected
        assert not (with_table and doubts)
        for site in (site for site in sites if site.ways):
            covered = {address for way in site.ways for address in range(way.start, way.end)}
            assert branches.get(site.address, set()) <= covered
            assert branches.keys() & covered <= {way.start for way in site.ways}
        assert sum(bool(site.ways) for site in sites) > 0.9 * len(sites)


def test_a_library_with_tables_among_its_code_has_no_calls():
    (path,) = Path("/usr/lib", f"{platform.machine()}-linux-gnu").glob("libcrypto.so.3")
    assert search(platform.machine(), path) == ([], [])


@pytest.mark.parametrize("name", WITH_PADS)
def test_the_bytes_of_a_call_in_noise_are_not_taken_for_one(name):
    rng, call = random.Random(1), ARCHITECTURES[name].syscalls.instructions[0]
    image = b"".join(rng.randbytes(1020) + call.ljust(4) for _ in range(300))
    assert in_image(name, image, range(len(image))).sites == []


@pytest.mark.parametrize(
    ("name", "snippet", "number"),
    [
        ("x86_64", "mov $39, %eax; mov %rbx, %rdi; syscall", 39),
        ("x86_64", "mov $39, %eax; add %ebx, %eax; syscall", None),
        ("x86_64", "mov $39, %eax; mul %ebx; syscall", None),
        ("x86_64", "mov $1, %eax; mov %rbx, %rdi; mov $39, %al; syscall", None),
        ("aarch64", "mov x8, #172; ldr x0, [x1]; svc #0", 172),
        ("aarch64", "mov x8, #172; ldp x0, x8, [x1]; svc #0", None),
        ("aarch64", "mov x8, #172; ldr x0, [x8], #8; svc #0", None),
        ("riscv64", "li a7, 172; mv a0, s0; ecall", 172),
        ("riscv64", "li a7, 172; addi a7, a7, 1; ecall", None),
    ],
)
def test_a_number_is_known_only_if_nothing_can_change_it(name, snippet, number, tmp_path):
    image = bytes(4096) + assemble(name, [snippet], tmp_path)[snippet]
    (site,) = in_image(name, image, range(4096, len(image))).sites
    assert site.number == number
