"""`monitor heap block`, output for scripts, and what the heap commands refuse."""

import json
import os

import pytest

from tests.heap.libraries import EVERY_LIBC
from tests.rig.machine import TRAPLINE, run_there
from tests.rig.tools import MUSL

COMMANDS = ["monitor heap verify", "monitor heap leaks", "monitor heap block 1000"]


@pytest.mark.parametrize("libc", EVERY_LIBC)
def test_block_tells_the_state(planted, libc):
    gdb = planted("shapes.c", "states", libc=libc)

    def block(expression):
        return gdb(f'eval "monitor heap block %p", {expression}')

    used = gdb.number("(unsigned long) used")
    assert f"the start of block {used:#x} of 10" in block("used")
    assert f"99 bytes into block {used:#x}" in block("used + 99")
    assert f"in the header of block {used:#x}" in block("used - 1")
    assert "in use (in the main arena)" in block("used")
    assert "free (in thread " in block("cached")
    assert "free (in the fast bin" in block("fast")
    assert "free (in the unsorted bin)" in block("binned + 1000")
    assert "in use (a mapping of its own)" in block("large + 1000000")
    assert "free (the unused end of the main arena)" in block("used + 50000")
    assert "is in no block" in block("&used")
    for typed in (f"HEAP  Block  {used:X} ", f"heap block 0X{used:016x}"):
        assert gdb(f"monitor {typed}") == block("used")


def test_bad_addresses(planted):
    gdb = planted("shapes.c", "states", until="main")
    assert "needs an address" in gdb("monitor heap block")
    assert "'used' is not an address" in gdb("monitor heap block used")
    assert "not a 64-bit address" in gdb("monitor heap block -1")
    assert "not a 64-bit address" in gdb("monitor heap block 1" + "0" * 16)
    assert "is in no block" in gdb("monitor heap block " + "f" * 16)
    assert "0x0 is in no block" in gdb('eval "monitor heap block %p", 0')
    assert "'heap verify', 'heap leaks' or 'heap block'" in gdb("monitor heap")


@pytest.mark.parametrize("libc", EVERY_LIBC)
def test_a_heap_that_was_never_used(planted, libc):
    gdb = planted("leaks.c", "none", libc=libc, until="main")
    assert gdb("monitor heap verify") == "no corruption\n"
    assert " 0 blocks, 0 bytes" in gdb("monitor heap leaks")


def test_before_libc_is_loaded(planted):
    assert "not loaded yet" in planted("leaks.c", "none", until=None)("monitor heap verify")


def test_a_preloaded_allocator_is_named(heap_program, serve, connect):
    program, library = heap_program("leaks.c"), heap_program("bump.c", flags=["-shared", "-fPIC"])
    gdb = connect(serve("/usr/bin/env", f"LD_PRELOAD={library}", program, "three"))
    gdb("break ready", "continue")
    for command in COMMANDS:
        assert f"malloc comes from {library}; only glibc's" in gdb(command)


@pytest.mark.parametrize(
    ("flags", "message"), [((), "malloc comes from /lib/ld-musl"), (("-static",), "another alloc")]
)
def test_musl_is_refused(build, debug, flags, message):
    source = os.path.join(os.path.dirname(__file__), "programs/leaks.c")
    gdb = debug(build(source, "-w", *flags, compiler=MUSL), "three", until="ready")
    assert message in gdb("monitor heap verify")


def test_running_threads_are_refused(heap_program, debug):
    gdb = debug(heap_program("leaks.c"), "threads", until="ready", setup=["set non-stop on"])
    assert "Stop every thread first" in gdb("monitor heap leaks")


def test_json_without_gdb(spawn, heap_program):
    child = spawn(heap_program("churn.cc", flags=["-lstdc++"]))
    child.expect("started")
    verify, leaks = (
        json.loads(run_there(TRAPLINE, "--json", "--monitor", command, "--attach", child.pid))
        for command in ("heap verify", "heap leaks")
    )
    assert verify["damage"] == []
    assert (leaks["blocks"], leaks["groups"]) == (0, [])
