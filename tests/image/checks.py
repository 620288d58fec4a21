"""Tests of the container image. scripts/test-image builds it and runs them."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.image.engines import Engine, Namespaces
from tests.rig.machine import TIMEOUT
from tests.rig.processes import Gdb

ENGINE = os.environ.get("TRAPLINE_TEST_ENGINE")


@pytest.fixture
def engine(build, tmp_path):
    for name in ("counter", "orphan", "ticker", "contained", "refusing"):
        shutil.copy(build(f"{name}.c", "-static"), tmp_path)
    with ExitStack() as cleanup:
        yield Engine(ENGINE, tmp_path, cleanup) if ENGINE else Namespaces(tmp_path, cleanup)


@pytest.fixture
def session(engine, own):
    """Start trapline in a container, and connect a gdb that has no file of its own."""

    def session(*arguments, **how):
        gdb = own(Gdb())
        gdb.server = engine.trapline(engine.comm, *arguments, **how).wait_until_ready()
        gdb(f"target remote {engine.host}:{gdb.server.port}")
        return gdb

    return session


def test_check_finds_what_seccomp_refuses(engine):
    container = engine.trapline("--check")
    container.expect(r"\nptrace +yes .*\nperf +no .*\nrandomization switch +no .*seccomp")
    container.finish()
    assert container.status == 0


def test_a_launched_program(session):
    gdb = session("/programs/counter")
    assert "add (amount=3)" in gdb("break add if amount == 3", "continue")
    assert "Old value = 3\nNew value = 6" in gdb("watch total", "continue")
    assert "exited normally" in gdb("delete", "continue")
    output = gdb.server.finish()
    assert "cannot disable address space randomization" in output
    assert "RESULT 55" in output
    assert gdb.server.status == 0


def test_a_sidecar_debugs_a_container_that_has_no_shell(engine, session):
    app = engine.alone("/programs/ticker")
    app.expect("ticking")
    gdb = session("--attach", "1", beside=app)
    assert "Breakpoint 1, tick ()" in gdb("break tick", "continue")
    before = int(gdb.value("ticks"))
    assert f"New value = {before + 1}" in gdb("delete", "watch ticks", "continue")
    assert "detached" in gdb("delete", "set var going = 0", "detach")
    app.expect("told to stop")


def test_process_1_reaps_orphans(session):
    gdb = session("/programs/orphan")
    assert "exited normally" in gdb("continue")
    gdb.server.expect("the orphan is gone")


@pytest.mark.parametrize("running", [False, True])
def test_process_1_ends_on_sigterm(engine, session, running):
    if running:
        gdb = session("/programs/ticker")
        gdb.send("continue\n")
        container = gdb.server
        container.expect("ticking")
    else:
        container = engine.trapline(engine.comm, "/programs/ticker").wait_until_ready()
    engine.terminate(container)
    assert "Killing process" in container.finish()
    assert container.status == 128 + signal.SIGTERM


@pytest.mark.skipif(bool(ENGINE), reason="it needs a bridge whose addresses the test chooses")
@pytest.mark.parametrize("comm", [":1234", "0.0.0.0:1234"])
def test_a_neighbouring_container_is_refused(engine, comm):
    container = engine.trapline(comm, "/programs/counter").wait_until_ready()
    address, there = engine.new_network()
    knock = f"import socket; socket.create_connection(('{engine.host}', 1234)).recv(1)"
    subprocess.run([*there, sys.executable, "-c", knock], timeout=TIMEOUT, check=True)
    container.expect(f"refused a connection from host {address};")
