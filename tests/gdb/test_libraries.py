import re
import shutil

import pytest

from tests.rig.machine import run_there

pytestmark = pytest.mark.board


@pytest.fixture
def plugins(build):
    return build("plugin.c", "-shared", "-fPIC"), build("plugin.c", "-shared", "-fPIC", "-DOTHER")


def test_loading_and_unloading(debug, build, plugins):
    gdb = debug(build("plugin_host.c"), plugins[0])
    assert "first_only (value=10)" in gdb("break first_only", "break unloaded", "continue")
    assert str(plugins[0]) in gdb("info sharedlibrary")
    gdb("finish")
    assert gdb.number("calls") == 6
    assert "unloaded ()" in gdb("continue")
    assert str(plugins[0]) not in gdb("info sharedlibrary")


@pytest.mark.parametrize("inserted", ["off", "on"])
@pytest.mark.parametrize("options", [[], ["--disable", "hardware"]], ids=["default", "traps"])
def test_another_library_at_the_same_address(debug, build, plugins, options, inserted):
    host, order = build("plugin_host.c"), [*plugins, plugins[0]]
    gdb = debug(host, *order, options=options)
    gdb(f"set breakpoint always-inserted {inserted}", "break first_only")
    assert "first_only (value=10)" in gdb("continue")
    assert "first_only (value=10)" in gdb("continue")
    assert "exited normally" in gdb("continue")
    calls = re.findall(r"CALLED (\w+) (\d+)", gdb.server.finish())
    assert len({int(address, 16) >> 12 for address, _ in calls}) == 1
    assert [result for _, result in calls] == re.findall(r" (\d+)\n", run_there(host, *order))


def test_a_library_with_an_awkward_name(debug, build, plugins, tmp_path):
    library = shutil.copy(plugins[0], tmp_path / "a <b>&\"c'#$}*é.so")
    gdb = debug(build("plugin_host.c"), library)
    assert "first_only (value=10)" in gdb("break first_only", "continue")


@pytest.mark.smoke
def test_gdb_needs_no_local_files(serve, connect, build, plugins):
    program = build("plugin_host.c")
    gdb = connect(serve(program, plugins[0]))
    assert f"Reading symbols from target:{program}" in gdb.greeting
    assert "first_only (value=10)" in gdb("break first_only", "continue")
    assert re.search(r"Yes .*target:/.*libc\.so", gdb("info sharedlibrary"))
    assert " main (" in gdb("backtrace")
    assert "AT_ENTRY" in gdb("info auxv")
