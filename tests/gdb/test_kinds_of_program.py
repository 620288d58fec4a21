"""Static, position-independent, stripped, musl and 32-bit programs."""

import re

import pytest

from tests.rig.tools import I386, MUSL, x86_only

I386_LIBRARIES = "/usr/i686-linux-gnu/lib"
I386_DYNAMIC = [f"-Wl,--dynamic-linker={I386_LIBRARIES}/ld-linux.so.2,-rpath={I386_LIBRARIES}"]
KINDS = [
    pytest.param(["-static"], {}, id="static", marks=pytest.mark.board),
    pytest.param(["-no-pie"], {}, id="fixed", marks=pytest.mark.board),
    pytest.param(["-fPIE", "-static-pie"], {}, id="static PIE", marks=x86_only),
    pytest.param([], {"compiler": MUSL}, id="musl"),
    pytest.param(["-static"], {"compiler": MUSL}, id="static musl"),
    pytest.param(["-static"], {"compiler": I386}, id="static i386", marks=x86_only),
    pytest.param(I386_DYNAMIC, {"compiler": I386}, id="i386", marks=x86_only),
]


@pytest.mark.parametrize(("flags", "how"), KINDS)
def test_threads_storage_points_and_calls(debug, build, flags, how):
    gdb = debug(build("crew.c", *flags, **how), until="assembled")
    assert len(gdb.threads()) == 5
    assert "id=2, round=7" in gdb("tbreak work if id == 2 && round == 7", "continue")
    assert gdb.value("mine") == "3"
    gdb("tbreak joined", "continue", "call work(0, 200)")
    assert "Value = 20000" in gdb("rwatch total", "continue")
    assert "exited normally" in gdb("delete", "continue")
    gdb.server.expect("RESULT 20000 100\n")


@pytest.mark.board
def test_a_stripped_program(debug, build):
    gdb = debug(build("crew.c", "-s"), until="pthread_join")
    assert "libc" in gdb("info sharedlibrary", "stepi")
    assert "exited normally" in gdb("continue")


def test_musls_libraries(debug, build):
    library = build("plugin.c", "-shared", "-fPIC", compiler=MUSL)
    gdb = debug(build("plugin_host.c", compiler=MUSL), library)
    assert "first_only (value=10)" in gdb("break first_only", "continue")
    assert gdb.value("calls") == "5"


@x86_only
def test_siginfo_and_system_calls_of_a_32_bit_program(debug, build):
    gdb = debug(build("handlers.c", "-static", compiler=I386), 10)
    gdb("continue")
    assert gdb.number("$_siginfo._sifields._rt.si_pid") == gdb.server.program_pid
    gdb("set $_siginfo._sifields._rt.si_sigval.sival_int = 5", "catch syscall write")
    assert "call to syscall write" in gdb("continue")
    gdb("delete", "continue")
    gdb.server.expect("RESULT 1 10 5\n")


@x86_only
@pytest.mark.parametrize("where", ["main", "thread"])
def test_exec_from_64_bits_to_32_and_back(debug, build, where):
    narrow = build("family.c", "-static", compiler=I386)
    gdb = debug(build("family.c"), "exec", where, narrow, "exec", where, build("counter.c"))
    gdb("break main")
    for size in (4, 8):
        assert re.search(r"Breakpoint 2, main \(", gdb("continue"))
        assert gdb.number("sizeof $pc") == size
    assert "New value = 1" in gdb("watch total", "continue")
    assert "exited normally" in gdb("delete", "continue")
