import re
import subprocess
from xml.etree import ElementTree

import pytest

from stub.rsp.description import describe
from stub.targets.arch.x86 import architecture
from stub.targets.arch.x86.xsave import Area, XsaveLayout

AVX = XsaveLayout(832, {2: Area(576, 256)})
EVERYTHING = XsaveLayout(
    2440,
    {2: Area(576, 256), 5: Area(832, 64), 6: Area(896, 512), 7: Area(1408, 1024), 9: Area(2432, 8)},
)


def gdb(*commands):
    arguments = [word for command in commands for word in ("-ex", command)]
    command = ["gdb-multiarch", "-batch", "-nx", *arguments]  # it knows x86 on any machine
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stderr == ""
    return result.stdout


def remote_layout(*commands):
    """Each register's name and size as gdb has them, in the order of their remote numbers."""
    table = gdb(*commands, "maint print remote-registers")
    rows = re.findall(r"^ ?(\w+) +\d+ +\d+ +\d+ +(\d+) +\S+ +(\d+) +\d+ *$", table, re.MULTILINE)
    return [(name, int(size)) for name, size, _ in sorted(rows, key=lambda row: int(row[2]))]


def loading(arch, tmp_path):
    path = tmp_path / "target.xml"
    path.write_bytes(describe(arch, with_registers=True))
    return f"set tdesc filename {path}"


def test_without_registers_it_is_a_fixed_string():
    assert describe(architecture(8, AVX), with_registers=False) == (
        b"<target><architecture>i386:x86-64</architecture><osabi>GNU/Linux</osabi></target>"
    )


@pytest.mark.parametrize("layout", [None, AVX, EVERYTHING])
@pytest.mark.parametrize("word_size", [8, 4])
def test_gdb_numbers_the_registers_as_we_do(word_size, layout, tmp_path):
    arch = architecture(word_size, layout)
    ours = [(register.name, register.size) for register in arch.register_file.registers]
    # gdb hides the names of the registers that it shows as parts of wider ones.
    theirs = dict(remote_layout(loading(arch, tmp_path)))
    assert list(theirs.items()) == [(name, size) for name, size in ours if name in theirs]
    assert all(re.fullmatch(r"[yz]mm\d+h|xmm\d\d", name) for name, _ in ours if name not in theirs)


@pytest.mark.parametrize("word_size", [8, 4])
def test_gdbs_default_layout_is_a_prefix_of_ours(word_size):
    arch = architecture(word_size, EVERYTHING)
    theirs = remote_layout("set osabi GNU/Linux", f"set architecture {arch.gdb_name}")
    ours = [(register.name, register.size) for register in arch.register_file.registers]
    assert len(theirs) >= len(arch.register_file.assumed_registers)
    assert theirs == ours[: len(theirs)]


def test_gdb_builds_the_usual_types(tmp_path):
    commands = ("ptype $xmm31", "ptype $eflags", "ptype $zmm0", "whatis $rip")
    types = gdb(loading(architecture(8, EVERYTHING), tmp_path), *commands)
    for expected in ("v4f v4_float;", "bool ZF @6;", "v16_float", "void (*)()"):
        assert expected in types


def test_a_feature_in_two_parts_is_described_once():
    target = ElementTree.fromstring(describe(architecture(4, None), with_registers=True))
    (linux,) = target.findall("feature[@name='org.gnu.gdb.i386.linux']")
    assert [reg.get("name") for reg in linux.iter("reg")][:2] == ["orig_eax", "i386_tls_gdt_0"]
