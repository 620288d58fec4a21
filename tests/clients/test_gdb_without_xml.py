"""gdb 18 from conda-forge."""

import re

import pytest

from tests.rig.tools import GDB_WITHOUT_XML, I386, x86_only


@pytest.fixture
def debug18(debug):
    return lambda *arguments, **how: debug(*arguments, gdb=GDB_WITHOUT_XML, **how)


def test_threads_and_their_storage(debug18, build):
    gdb = debug18(build("crew.c"), until="assembled")
    assert len(gdb.threads()) == 5
    assert re.findall(r"= (\d+)", gdb("thread apply 1-5 print mine")) == ["100", "1", "2", "3", "4"]
    assert "exited normally" in gdb("break work", "ignore 2 1000", "continue")
    assert "already hit 400 times" in gdb("info breakpoints")


def test_thread_names(debug18, build):
    assert "plain" in debug18(build("crew.c"), until="assembled").threads()[1]


def test_calls_steps_and_watchpoints(debug18, build):
    gdb = debug18(build("calls.c"), until="long_line")
    assert (gdb.value("scale(1.5, 3)"), gdb.value("halve(5)")) == ("4.5", "2.5")
    assert "Old value = 300\nNew value = 304" in gdb("next", "watch spins", "continue")


def test_libraries_without_local_files(serve, connect, build):
    server = serve(build("plugin_host.c"), build("plugin.c", "-shared", "-fPIC"))
    gdb = connect(server, gdb=GDB_WITHOUT_XML)
    assert "first_only (value=10)" in gdb("break first_only", "continue")


def test_a_fork_and_an_exec(debug18, build):
    gdb = debug18(build("family.c"), "vfork", "thread", build("counter.c"))
    assert "amount=1" in gdb("set follow-fork-mode child", "break add", "continue")


def test_stepping_in_non_stop_mode_over_the_birth_of_threads(debug18, build):
    gdb = debug18(build("crew.c"), setup=["set non-stop on"])
    assert "assembled ()" in gdb("break assembled", *["next"] * 12)
    assert len(gdb.threads()) == 5


@x86_only
def test_a_32_bit_program(debug18, build):
    gdb = debug18(build("calls.c", "-static", compiler=I386))
    assert gdb.value("scale(1.5, 3)") == "4.5"
    assert "exited normally" in gdb("continue")
