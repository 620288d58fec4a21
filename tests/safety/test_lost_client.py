"""The client dies, goes silent or stops reading."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.rig.driver import never, quiet_points, stopping_points
from tests.rig.machine import ROOT
from tests.rig.processes import Child
from tests.rig.protocol import packet
from tests.rig.subject import SOURCE
from tests.rig.tools import children, eventually, status

REOPENED = "will reopen the connection"


def resident_megabytes(server):
    return int(status(*children(server.pid), "VmRSS")) / 1024


@pytest.mark.parametrize("non_stop", [False, True])
def test_a_running_process_runs_on_clean(serve, drive, subject, non_stop):
    server = serve(options=["--multi"])
    driver = drive(server, subject, non_stop=non_stop)
    driver.insert(quiet_points(subject.symbols))
    driver.start_tracing(subject.symbols)
    driver.resume()
    eventually(lambda: "r--p" in maps_of_page(subject))
    driver.close()
    server.expect(REOPENED)
    subject.check()
    assert drive(server)("?").startswith("T")


def test_guards_come_out_though_every_thread_is_asleep(serve, drive, ready):
    child, server = ready("blocked.c"), serve(options=["--multi"])
    driver = drive(server, child)
    data = f"{child.symbols['unused'] & -4096:08x}-"
    driver.insert([f"2,{child.symbols['unused']:x},200"])
    driver.resume()
    threads = [task.name for task in Path(f"/proc/{child.pid}/task").iterdir()]
    eventually(lambda: all(status(thread, "State") == "S" for thread in threads))
    driver.close()
    server.expect(REOPENED)
    assert re.search(f"^{data}\\w+ rw-p", maps(child), re.M)
    child.send("\n")
    assert child.finish().count("returned") == 8


def maps(child):
    return Path(f"/proc/{child.pid}/maps").read_text()


def maps_of_page(subject):
    start = f"{subject.symbols['page']:08x}-"
    return "".join(line for line in maps(subject).splitlines() if line.startswith(start))


def test_a_stopped_process_waits_for_the_next_client(serve, drive, subject, random):
    server = serve(options=["--multi"])
    driver = drive(server, subject)
    driver.insert(stopping_points(subject.symbols))
    driver.keep_going(random, stops=20)
    driver.close()
    server.expect(REOPENED)
    threads = Path(f"/proc/{subject.pid}/task").iterdir()
    assert {status(thread.name, "State") for thread in threads} <= {"t", "D"}
    assert "r--p" not in maps_of_page(subject)
    drive(server).detach()
    subject.check()


@pytest.mark.parametrize("running", [False, True])
def test_under_once_an_attached_process_is_let_go(serve, drive, subject, random, running):
    server = serve(subject.pid, options=["--once", "--attach"])
    driver = drive(server)
    driver.select(subject.pid)
    driver.insert(stopping_points(subject.symbols))
    driver.keep_going(random, stops=20)
    if running:
        driver.resume()
    driver.close()
    server.finish()
    assert status(subject.pid, "TracerPid") == "0"
    subject.check()


@pytest.mark.parametrize("name", ["silent_link.py", "unheard_stop.py"])
def test_a_link_that_goes_silent(own, build, name):
    """It takes the half minute of the keepalive, but no CPU time."""
    script = Path(__file__).with_name(name)
    isolated = ["unshare", "--user", "--map-root-user", "--net"]
    child = own(Child([*isolated, sys.executable, script, build(*SOURCE)], env=with_rig()))
    assert "SURVIVED" in child.finish(timeout=110), child.output


def with_rig():
    return {**os.environ, "PYTHONPATH": str(ROOT)}


def test_a_client_that_stops_reading_costs_no_memory(serve, drive, subject):
    server = serve(options=["--multi"])
    driver = drive(server, subject, non_stop=True)
    driver.resume()
    requests = packet(b"m%x,100000" % subject.symbols["stacks"]) * 1000
    requests += packet(b"qXfer:features:read:target.xml:0,ffff") * 1000
    before, sent = resident_megabytes(server), 0
    driver.socket.setblocking(False)
    with pytest.raises(BlockingIOError):
        while sent < 1 << 30:
            sent += driver.socket.send(requests)
    subject.check()  # it is not held up either
    assert resident_megabytes(server) < before + 20
    driver.close()
    server.expect(REOPENED)
    subject.check()


def test_ptrace_triggers_leave_masks_and_handlers_alone(serve, drive, subject):
    """Each false test of the condition forces a SIGTRAP, in threads that block it too."""
    server = serve(options=["--multi", "--disable", "perf"])
    driver = drive(server, subject)
    driver.insert([f"0,{subject.symbols['hot']:x},1{never(subject.symbols['untouched_word'])}"])
    driver.resume()
    (worker,) = children(server.pid)
    counts = Path(f"/proc/{worker}/io")
    eventually(lambda: int(re.search(r"syscr: (\d+)", counts.read_text())[1]) > 6000)
    driver.close()
    server.expect(REOPENED)
    subject.check()
