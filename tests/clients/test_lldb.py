import re

import pytest

from tests.rig.processes import Child
from tests.rig.tools import LLDB


@pytest.fixture
def lldb(serve, own):
    def lldb(program, commands, arguments=()):
        server = serve(program, *arguments)
        steps = [f"gdb-remote 127.0.0.1:{server.port}", *commands]
        words = [word for step in steps for word in ("-o", step)]
        command = [LLDB, "--no-lldbinit", "--batch", "-k", "kill", "-k", "quit", program]
        return own(Child([*command, *words])).finish()

    return lldb


def test_threads(lldb, build):
    commands = ["b assembled", "c", "thread list", "bt all", "b work", "c", "br del -f", "c"]
    printed = lldb(build("crew.c"), commands)
    assert len(set(re.findall(r"thread #(\d): tid", printed))) == 5
    assert printed.count("crew`worker(") >= 4
    assert "stop reason = breakpoint 2.1" in printed
    assert "exited with status = 0" in printed


def test_thread_names(lldb, build):
    assert "name = 'plain'" in lldb(build("crew.c"), ["b assembled", "c", "thread list", "kill"])


def test_libraries(lldb, build):
    library = build("plugin.c", "-shared", "-fPIC")
    printed = lldb(build("plugin_host.c"), ["b first_only", "c", "image list", "c"], [library])
    assert re.search(r"frame #0: .*plugin`first_only", printed)
    assert "libc.so.6" in printed
    assert "exited with status = 0" in printed


def test_watchpoints(lldb, build):
    commands = ["b main", "c", "watchpoint set variable total", "c", "c", "watch del -f", "c"]
    printed = lldb(build("counter.c"), commands)
    assert re.search(r"old value: 1\s+new value: 3", printed)
    assert "exited with status = 0" in printed


def test_expressions_and_steps(lldb, build):
    commands = ["b long_line", "c", "next", "p spins", "p scale(1.5, 3)", 'p measure("seven!!")']
    printed = lldb(build("calls.c"), [*commands, "c"])
    assert re.search(r"long\) 300\n.*\(double\) 4.5\n.*\(int\) 7\n", printed, re.S)
    assert "exited with status = 0" in printed


def test_memory_is_not_shifted(lldb, build):
    printed = lldb(build("specimen.c"), ["b ready", "c", "x -s1 -fx -c4 &pattern[35]", "kill"])
    assert "0x23 0x24 0x25 0x26" in printed
    assert "exited with status = 9" in printed


def test_a_signal_has_its_name(lldb, build):
    assert "stop reason = signal SIGUSR1" in lldb(build("handlers.c"), ["c"], [10])
