"""trapline is signalled, or meets a bug of its own."""

import sys
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGKILL, SIGTERM

import pytest

from tests.rig.driver import stopping_points
from tests.rig.processes import Server
from tests.rig.protocol import HungUp
from tests.rig.subject import SOURCE, send_signal
from tests.rig.tools import addresses, children, eventually, is_gone, status

every_signal = pytest.mark.parametrize(
    ("number", "to_group"),
    [(SIGTERM, False), (SIGHUP, True), (SIGINT, True), (SIGKILL, False), (SIGKILL, True)],
)


@every_signal
def test_an_attached_process_is_left_running(serve, drive, subject, random, number, to_group):
    server = serve(options=["--multi"])
    driver = drive(server, subject)
    driver.insert(stopping_points(subject.symbols))
    driver.start_tracing(subject.symbols)
    driver.keep_going(random, stops=30)
    driver.resume()
    send_signal(-server.pid if to_group else server.pid, number)
    server.finish()
    assert status(subject.pid, "TracerPid") == "0"
    subject.check()


@every_signal
def test_a_launched_program_leaves_no_orphan(serve, drive, build, random, number, to_group):
    program = build(*SOURCE)
    server = serve(program)
    driver = drive(server)
    driver.select(server.program_pid)
    driver.insert(stopping_points(addresses(program)))
    driver.keep_going(random, stops=10)
    (worker,) = children(server.pid)
    send_signal(-server.pid if to_group else server.pid, number)
    server.finish()
    assert is_gone(server.program_pid)
    eventually(lambda: is_gone(worker))


@pytest.mark.parametrize(
    "bug",
    [
        "stub.rsp.session Session _answer 60",
        "stub.targets.linux.control.scheduler Scheduler _handle 150",
        "stub.targets.linux.control.scheduler Scheduler resume_ready 80",
        "stub.targets.linux.points.accesses AccessTracker is_guard_fault 2",
        "stub.targets.linux.points.installer Installer update 40",
        "stub.targets.linux.points.code.patches Patches make 8",
        "stub.targets.linux.inject.remote RemoteSyscalls call 12",
    ],
    ids=lambda bug: bug.split()[2],
)
def test_a_bug_of_its_own(own, drive, subject, random, bug):
    wrapper = [sys.executable, Path(__file__).with_name("faulty_server.py"), *bug.split()]
    server = own(Server(options=["--multi"], prefix=wrapper))
    server.wait_until_ready()
    driver = drive(server, subject)
    with pytest.raises((HungUp, ConnectionError)):
        driver.insert(stopping_points(subject.symbols))
        driver.keep_going(random)
    assert "a planted bug" in server.finish()
    assert server.status != 0
    subject.check()
