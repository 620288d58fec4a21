import sys

import pytest

from stub.targets.loader.hooks import is_debugger_hook
from stub.targets.loader.libraries import namespaces
from stub.targets.loader.memory import Memory


def flavours(*names):
    return pytest.mark.parametrize("host", names, indirect=True)


def is_hook(host, address):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "elftools.elf.hash", None)  # importing it is too slow here
        return is_debugger_hook(host, address, host.regions())


@flavours(
    *("pie", "by-loader", "i386", "musl", "musl-by-loader"),
    *("static", "static-i386", "static-pie", "static-pie-stripped"),
)
def test_the_loaders_hook_but_not_ordinary_code(host):
    assert is_hook(host, next(namespaces(Memory(host))).breakpoint)
    for address in (host.ask("obey"), host.ask("puts"), host.ask("local"), 8):
        assert not is_hook(host, address)


@flavours("pie", "i386", "musl", "static", "static-pie", "static-musl")
def test_longjmp(host):
    assert is_hook(host, host.ask("longjmp"))


def test_past_the_prologue_of_longjmp(host):
    assert is_hook(host, host.ask("longjmp") + 8)


def test_terminate_but_not_throw(host):
    host.ask("open libstdc++.so.6")
    assert is_hook(host, host.ask("symbol _ZSt9terminatev"))
    assert not is_hook(host, host.ask("symbol __cxa_throw"))


@flavours("pie", "i386")
def test_the_unwinders_hook_and_probe(host):
    host.ask(f"open {host.plugin('libgcc_s.so.1', source='probes.c')}")
    assert is_hook(host, host.ask("call hook_address"))
    assert is_hook(host, host.ask("symbol unwind_probe"))
    assert not is_hook(host, host.ask("symbol throw_probe"))


def test_a_library_with_ruined_sections(host, tmp_path):
    data = bytearray(host.plugin("libgcc_s.so.1", source="probes.c").read_bytes())
    data[-1000:] = b"\xff" * 1000
    (tmp_path / "libgcc_s.so.1").write_bytes(data)
    host.ask(f"open {tmp_path}/libgcc_s.so.1")
    assert not is_hook(host, host.ask("call hook_address"))
