"""The client or the server is killed at a random moment, with every mechanism in use."""

import re
import signal
import socket
import struct
import threading
from collections import Counter
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from random import Random

from tests.rig.driver import Driver, quiet_points, stopping_points
from tests.rig.machine import THERE
from tests.rig.processes import Gdb
from tests.rig.protocol import HungUp
from tests.rig.subject import SLOWNESS, SOURCE, Subject, send_signal

from .run import Run, read_output

_SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
_SHARE_OF_GDB, _SHARE_OF_PATCHES = 0.05, 0.1


def stress(run: Run) -> str:
    server, fix = run.serve(), run.build("safety/fix.c", "-shared", "-fPIC")
    subject, tally = run.own(Subject(run.build(*SOURCE))), Counter[str]()
    mechanisms = _mechanisms_in_use(server, subject, fix)
    for random in run.rounds():
        server = server or run.serve()
        number = random.choice(_SIGNALS) if random.random() < 0.5 else None
        with_gdb = random.random() < _SHARE_OF_GDB
        patches = not with_gdb and random.random() < _SHARE_OF_PATCHES
        if with_gdb:
            _debug_with_gdb(server, subject, number, random)
        else:
            _debug(server, subject, number, random, fix if patches else None)
        if number:
            assert "Traceback" not in server.finish() and "cannot leave" not in server.output
            server.close()
            server = None
        if patches:
            server = server or run.serve()
            _revert_patch(server, subject)
        elif server:
            _take_over(server, subject, random)
        subject.check()
        tally.update([f"server by {number.name}" if number else "client", *["with gdb"] * with_gdb])
    kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(tally.items()))
    return f"{run.count} kills ({kinds}) over {mechanisms}: 0 processes harmed"


def _mechanisms_in_use(server, subject: Subject, fix: Path) -> str:
    """Show that the points of the rounds do call on them all."""
    with closing(Driver(server.port)) as driver:
        driver.greet().attach(subject.pid)
        driver.insert(stopping_points(subject.symbols))
        driver.start_tracing(subject.symbols)
        driver.keep_going(Random(0), stops=300 // SLOWNESS)
        report = driver.monitor("points")
        assert re.match("T1;.*tframes:[^0]", driver("qTStatus"))
        while "Patched" not in (text := driver.monitor(f"patch apply {fix} patched")):
            assert "thread" in text, text  # one is in the function
            driver.keep_going(Random(0), stops=3)
        driver.detach()
    _revert_patch(server, subject)
    found = [name for name in ("trigger", "trap", "pad", "guard") if f" {name} " in report]
    assert len(found) == 4 or (THERE and "guard" in found), report  # CPUs differ in triggers
    subject.check()
    return ", ".join([*found, "tracepoint", "live patch"])


def _revert_patch(server, subject: Subject) -> None:
    """A patch is meant to outlast the debugger, and its library stays for good."""
    with closing(Driver(server.port)) as driver:
        driver.greet().detach()
        driver.attach(subject.pid)
        while "No patch" not in driver.monitor("patch list"):
            driver.monitor("patch revert patched")
            driver.detach()
            driver.attach(subject.pid)
        driver.detach()
    subject.accept_mappings()
    read_output(server)


@contextmanager
def _after_a_while(action, random: Random, longest: float):
    """Short delays are the likelier, so that setting up is cut short too."""
    timer = threading.Timer(longest * SLOWNESS * random.random() ** 2, action)
    timer.start()
    try:
        yield
    finally:
        timer.join()


def _killer(server, number: int, random: Random):
    """Of the process, or of its job as a shell would."""
    target = server.pid if THERE or random.random() < 0.5 else -server.pid
    return lambda: send_signal(target, number)


def _debug(server, subject: Subject, number: int | None, random: Random, fix: Path | None) -> None:
    points = random.choice([quiet_points, stopping_points, stopping_points])(subject.symbols)
    with closing(Driver(server.port, *(random.random() < 0.5 for _ in range(3)))) as driver:
        driver.greet()
        if random.random() < 0.5:  # end with a reset, as when a reply was left unread
            driver.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

        def hang_up() -> None:
            driver.socket.shutdown(socket.SHUT_RDWR)

        kill = _killer(server, number, random) if number else hang_up
        traces = random.random() < 0.5
        with _after_a_while(kill, random, 0.6), suppress(HungUp, ConnectionError):
            driver.attach(subject.pid)
            driver.insert(points)
            if traces:
                driver.start_tracing(subject.symbols)
            if fix:
                driver.monitor(f"patch apply {fix} patched")
            ending = driver.keep_going(random)
            raise AssertionError(f"the program has ended: {ending}")


def _debug_with_gdb(server, subject: Subject, number: int | None, random: Random) -> None:
    with closing(Gdb(subject.program)) as gdb:
        gdb(*["set sysroot /"] * (not THERE), f"target extended-remote 127.0.0.1:{server.port}")
        gdb(f"attach {subject.pid}", "handle all nostop noprint pass")
        gdb("break *hot if untouched_word", "watch word if untouched_word")
        gdb("watch page.written if untouched_word")
        for stage in range(6):
            assert "Will ignore" in gdb(f"break *stage{stage}", "ignore $bpnum 1000000")
        gdb.send("continue\n")
        gdb.expect("Continuing")
        kill = _killer(server, number, random) if number else gdb.process.kill
        with _after_a_while(kill, random, 0.5):
            pass
        if number:
            server.finish()
        gdb.process.kill()


def _take_over(server, subject: Subject, random: Random) -> None:
    """The next client can run the process, which the caller will then find clean."""
    with closing(Driver(server.port)) as driver:
        stop = driver.greet()("?")
        if stop != "W00" and random.random() < 0.5:
            driver.select(subject.pid)
            driver.run_until(subject.check, stop)
        driver.detach()
    read_output(server)
